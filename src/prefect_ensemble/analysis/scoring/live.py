"""Scores of a run that is still going, from its finished members and its checkpoints."""

import time
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from prefect_ensemble.analysis.scoring.comparison import Comparison, compare
from prefect_ensemble.analysis.scoring.metrics import Goal, goal_of, ranking
from prefect_ensemble.store.catalog import Catalog, read_catalog
from prefect_ensemble.store.checkpoints import CheckpointIndex
from prefect_ensemble.store.derived import read_derived
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.reader import Mask, read_member_progress
from prefect_ensemble.store.status import NO_RESULT, PENDING, Statuses, is_whole, read_status
from prefect_ensemble.study.observations.matched import Floats, Positions
from prefect_ensemble.study.observations.sections import COUNT, ScoreName
from prefect_ensemble.study.study import Study


class Standing(NamedTuple):
    """One score, over the members that have got furthest through the observations."""

    name: ScoreName
    best: float
    median: float
    members: int
    observations: int

    def __str__(self) -> str:
        return (
            f"{self.name}: best {self.best:.5g}, median {self.median:.5g} "
            f"({self.members:,} members, {self.observations:,} observations)"
        )


@dataclass(frozen=True)
class Reading:
    steps: int
    """Summed over the members, as far as the store has them. A resumed run counts on from here."""
    standings: list[Standing]


class LiveScores:
    """Reads a block again only when it has moved on. Nothing is written."""

    def __init__(
        self, place: Place, catalog: Catalog, study: Study, among: Mask | bool = True
    ) -> None:
        """`among` marks the members of the run, which alone are scored."""
        self._place, self._catalog, self._among = place, catalog, among
        self._comparisons: list[Comparison] = []
        self._sites: list[tuple[Comparison, Positions]] = []
        for spec in (each for each in study.validation if each.rerun is None):
            for comparison in compare(place, catalog, spec, study.folder):
                self._comparisons.append(comparison)
                for site, members in comparison.by_site(np.arange(catalog.members)):
                    thinned = site.observations.thinned(spec.live_observations)
                    self._sites.append((replace(site, observations=thinned), members))
        self._scores = {
            comparison.name(metric): np.full(catalog.members, np.nan)
            for comparison in self._comparisons
            for metric in (*comparison.metrics, COUNT)
        }
        self._scored_to = np.full(catalog.members, NO_RESULT)
        self._checkpoints: dict[int, tuple[int, Positions]] = {}

    def read(self, seconds: float = np.inf) -> Reading | None:
        """None if nothing is new. Blocks that `seconds` leaves no time for wait for the next."""
        place, catalog, deadline = self._place, self._catalog, time.monotonic() + seconds
        status = read_status(place, catalog)
        whole, saved = is_whole(status) & self._among, self._saved_steps(status)
        # A member that is under way cannot be compared with one that has seen every observation.
        reached = np.where(whole, catalog.clock.steps, NO_RESULT if whole.any() else saved - 1)
        moved = np.flatnonzero((reached > self._scored_to) & self._among)
        if not moved.size:
            return None
        for block in np.unique(moved // catalog.block).tolist():
            members = moved[moved // catalog.block == block]
            self._score(members, status[members], reached[members])
            if time.monotonic() > deadline:
                break
        standings = [
            standing
            for each in self._comparisons
            for metric in each.metrics
            for standing in _standing(
                each.name(metric),
                each.goal(metric),
                self._scores[each.name(metric)],
                self._scores[each.name(COUNT)],
            )
        ]
        steps = finished_steps(status, catalog) + int(saved.sum())
        return Reading(steps, standings) if standings else None

    def _score(self, members: Positions, status: Statuses, reached: Positions) -> None:
        reach = read_member_progress(self._place, self._catalog, members, status)
        # While its run goes on, a member's checkpoint vouches for the snapshots before it.
        reach = replace(reach, last_step=np.where(is_whole(status), reach.last_step, reached))
        for site, its_members in self._sites:
            if (rows := np.flatnonzero(np.isin(members, its_members))).size:
                for metric, values in site.score_so_far([reach[rows]]).items():
                    self._scores[site.name(metric)][members[rows]] = values
        self._scored_to[members] = reached

    def _saved_steps(self, status: Statuses) -> Positions:
        """How many steps each pending member's checkpoint is after."""
        catalog, checkpoints = self._catalog, CheckpointIndex(self._place, self._catalog)
        saved = np.zeros(catalog.members, np.intp)
        for block in catalog.blocks_with(status == PENDING):
            if files := checkpoints.files(block):
                members = catalog.members_of(block)
                if self._checkpoints.get(block, (0,))[0] != files[0].number:
                    self._checkpoints[block] = (
                        files[0].number,
                        _steps_in(checkpoints, block, members),
                    )
                saved[members.start : members.stop] = self._checkpoints[block][1]
        return np.where(status == PENDING, saved, 0)


def _steps_in(checkpoints: CheckpointIndex, block: int, members: range) -> Positions:
    steps = np.zeros(len(members), np.intp)
    for group in checkpoints.latest(block).groups:
        steps[np.array(group.members) - members.start] = group.step
        for member, step in group.stops:
            steps[member - members.start] = min(step + 1, group.step)
    return steps


def finished_steps(status: Statuses, catalog: Catalog) -> int:
    return int(is_whole(status).sum()) * max(catalog.clock.steps, 1)


def final_reading(place: Place, study: Study) -> Reading:
    """From the scores in the store, which use every observation."""
    catalog = read_catalog(place)
    scores = read_derived(place, catalog)
    standings = []
    for spec in study.validation:
        for name in spec.member_scores:
            if str(name) in scores:
                counts = scores[str(name._replace(metric=COUNT))].values
                values, attributes = scores[str(name)]
                standings += _standing(name, goal_of(name.metric, attributes), values, counts)
    return Reading(finished_steps(read_status(place, catalog), catalog), standings)


def _standing(name: ScoreName, goal: Goal, scores: Floats, counts: Floats) -> list[Standing]:
    """Empty if no member has a score."""
    furthest = np.nan_to_num(counts).max()
    scores = scores[counts == furthest]
    ranked = scores[ranking(goal, scores)]
    if not ranked.size:
        return []
    return [Standing(name, float(ranked[0]), float(np.median(ranked)), len(ranked), int(furthest))]
