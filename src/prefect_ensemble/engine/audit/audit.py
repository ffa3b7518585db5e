"""The audit of a store: which members are replayed, from where, and what a difference means.

It runs before a store is served or extended, and again before new members are reported as done.
"""

import contextlib
import functools
import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.audit.examination import Examiner, Finding
from prefect_ensemble.engine.audit.replay import Replay, Replayer, among_companions
from prefect_ensemble.engine.audit.trace import Trace, stored_trace
from prefect_ensemble.engine.running.instance import Instance
from prefect_ensemble.engine.simulation.kinds import kind_of
from prefect_ensemble.engine.simulation.records import UnsuitableModelError
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.processes.child import WorkerDiedError
from prefect_ensemble.store.arrays import DamagedChunkError
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.checkpoints import CheckpointIndex, Saved, shelves_of
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.reader import Mask, MemberProgress, OutputReader, read_member_progress
from prefect_ensemble.store.status import STOPPED, Statuses, is_whole
from prefect_ensemble.study.assimilation import Assimilation
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.members import Members

MOST_MEMBERS = 6
# One member may take the whole allowance. Further ones get this share of the store's cost.
_LEISURE_SHARE, _LEAST_LEISURE_SECONDS = 0.01, 0.25
_SLOW_SECONDS = 0.5
_OTHER_CAUSES = (
    "Look for state that members share, state that a checkpoint lacks, or a setting that differs "
    "between processes or between runs, such as an environment variable."
)


class AuditError(EnsembleError):
    """New members gave other numbers when they ran again, and are stored as failed."""


class Mismatch(NamedTuple):
    member: int
    what: str
    """The member, the variable and the first label."""
    name: str
    cause: str

    def __str__(self) -> str:
        exempt = f" If '{self.name}' may differ, as a run time does, list it under watch.ignore."
        return f"{self.what}. {self.cause}{exempt * bool(self.name)}"


class _Stretch(NamedTuple):
    member: int
    replay: Replay
    reach: MemberProgress


@dataclass(frozen=True)
class Audit:
    experiment: Experiment
    spec: SimulationSpec
    place: Place
    catalog: Catalog
    members: Members
    """All of the store's."""
    here: bool
    """Whether the members run in this process, whose settings a new one may then lack."""
    width: int = 1
    """How many members may run side by side on this machine."""

    @property
    def assimilation(self) -> Assimilation | None:
        return self.experiment.assimilation

    def run(
        self, status: Statuses, among: Mask, seconds: float, until: int | None = None
    ) -> Mismatch | None:
        """Replay some of these members for at most so long, and compare them up to a step.

        Where no replay fits or can be finished, there is no verdict, and evidence alone decides.
        """
        catalog, deadline = self.catalog, time.monotonic() + seconds
        if not seconds or (catalog.start_seconds or 0) > seconds:
            return None
        candidates = _spread(self.members, among & is_whole(status))
        if (member := catalog.unreproduced) is not None and among[member] and candidates:
            candidates = list(dict.fromkeys([member, *candidates]))
        # A run that was killed early has only members that are under way.
        candidates = candidates or np.flatnonzero(among)[:MOST_MEMBERS].tolist()
        no_verdict = (WorkerDiedError, TimeoutError, DamagedChunkError, UnsuitableModelError)
        with contextlib.suppress(*no_verdict):
            stretches = [self._stretch(member, seconds, until) for member in candidates]
            found = [each for each in stretches if each]
            if found and (mismatch := self._against_the_store(found, seconds)):
                return mismatch
            if self.assimilation and candidates and (seconds := deadline - time.monotonic()) > 0:
                return self._without_updates(candidates, seconds)
        return None

    def _against_the_store(self, stretches: list[_Stretch], seconds: float) -> Mismatch | None:
        readers = {
            name: OutputReader(self.place, self.catalog, name) for name in self.catalog.outputs
        }

        def expected(number: int, trace: Trace) -> Trace:
            stretch = stretches[number]
            is_stopped = bool(stretch.reach.status[0] == STOPPED and stretch.reach.has_end[0])
            # One that has read the whole clock may have read another than a replay does.
            is_of_its_clock = self.spec.clock.steps == self.catalog.clock.steps
            if trace.reads_clock and not (is_of_its_clock and stretch.reach.has_end[0]):
                return replace(trace, outputs={})
            stored = replace(stored_trace(readers, stretch.reach, trace), is_stopped=is_stopped)
            return self._before_updates(stored, stretch.replay)

        cost = self.catalog.seconds_per_member * self.catalog.members
        leisure = min(max(_LEISURE_SHARE * cost, _LEAST_LEISURE_SECONDS), seconds)
        examine = functools.partial(
            Examiner.examine,
            replays=[each.replay for each in stretches],
            expected=expected,
            limit=seconds,
            leisure=leisure,
        )
        # A run would go back from a checkpoint that does not load, so that is no difference.
        resumes = any(each.replay.saved for each in stretches)
        finding = examine(self._examiner(resumes=resumes), at_once=self._at_once(leisure))
        if finding and self.here and not finding.cause:
            finding = examine(self._examiner(here=True, resumes=resumes))
        return finding and self._mismatch(stretches[finding.replay].member, finding)

    def _at_once(self, leisure: float) -> int:
        """Count the slow members that fit in this time, if they can all run side by side."""
        seconds = self.catalog.seconds_per_member
        if self.here or self.assimilation or seconds < _SLOW_SECONDS:
            return 0
        count = min(int(leisure / seconds), MOST_MEMBERS)
        return count if 1 < count <= self.width else 0

    def _without_updates(self, candidates: list[int], seconds: float) -> Mismatch | None:
        """Try a filter's model without the filter, as few stored stretches are free of updates."""
        examiner, chosen = self._examiner(), among_companions(self.spec, self.members, candidates)
        alone = Replay(self.members.take(chosen), self.catalog.clock.steps)
        (together,) = examiner.replayer([replace(alone, as_in_a_run=True)], seconds / 4)
        if together.error:  # without its updates, a sound model may well diverge
            return None
        alone = replace(alone, until=together.step)
        finding = examiner.examine([alone], lambda *_: together, seconds / 2)
        return finding and self._mismatch(chosen[0], finding)

    def _stretch(self, member: int, seconds: float, until: int | None) -> _Stretch | None:
        """Choose the earliest start from which a member's stored results can be reached in time."""
        catalog, reach = (
            self.catalog,
            read_member_progress(self.place, self.catalog, np.array([member])),
        )
        accepted = catalog.accepted_changes[-1] if catalog.accepted_changes else {}
        earliest = accepted["steps_before"] if member < accepted.get("members_before", 0) else -1
        pace = catalog.seconds_per_member / max(catalog.clock.steps, 1)
        is_simple = reach.has_end[0] and earliest < 0 and catalog.seconds_per_member <= seconds
        states = [] if is_simple and not self.assimilation else self._states_of(member)
        stored = max([int(reach.last_step[0]), *(each.step - 1 for each in states[:1])])
        end = stored if until is None else min(stored, until - 1)
        if end < 0:
            return None
        reach = replace(reach, last_step=np.array([end]), has_end=reach.has_end & (end == stored))
        starts = [each for each in states[::-1] if earliest <= each.step < end and each.state]
        replays = [Replay(self.members.take([member]), end)] * (earliest < 0)
        replays += [self._from(each, member, end) for each in starts]
        replays = [each for each in map(self._up_to_update, replays) if each]
        fitting = (
            r for r in replays if (r.until - (r.saved.step if r.saved else 0)) * pace <= seconds
        )
        replay = next(fitting, replays[-1] if replays else None)
        return _Stretch(member, replay, reach) if replay else None

    def _states_of(self, member: int) -> list[Saved]:
        """List a member's checkpoints, newest first."""
        checkpoints = CheckpointIndex(self.place, self.catalog)
        groups = checkpoints.latest(member // self.catalog.block).groups
        latest = next((each for each in groups if member in each.members), None)
        return [latest, *checkpoints.before(latest)] if latest else []

    def _from(self, saved: Saved, member: int, until: int) -> Replay:
        row_of = {each: row for row, each in enumerate(saved.members)}
        stops = tuple((row_of[each], step) for each, step in saved.stops)
        own = saved._replace(members=tuple(row_of.values()), stops=stops)
        return Replay(self.members.take(list(saved.members)), until, row_of[member], own)

    def _up_to_update(self, replay: Replay) -> Replay | None:
        """End a replay where a filter next updates the member. None if that is at once."""
        if self.assimilation is None:
            return replay
        start, is_updated = (replay.saved.step, replay.saved.closed) if replay.saved else (0, False)
        until = min(self.assimilation.next_observed(start + is_updated, replay.until), replay.until)
        is_out = replay.saved and Instance(replay.saved.members, replay.saved).error
        return replace(replay, until=until) if until > start and not is_out else None

    def _before_updates(self, stored: Trace, replay: Replay) -> Trace:
        """Keep only what no update has touched. At an observed label, that is the forecast."""
        if self.assimilation is None:
            return stored
        start, outputs = replay.saved.step if replay.saved else -1, {}
        forecasts = {each.forecast for each in self.assimilation.observed}
        for name, snapshots in stored.outputs.items():
            if replay.saved and name in self.spec.outputs.statistics:
                continue  # a filter's checkpoint may not have counted its own step yet
            if dim := self.catalog.outputs[name].clock:
                steps = self.catalog.interval_ends.get(dim, self.catalog.snapshot_steps[dim])
                last = replay.until if name in forecasts else replay.until - 1
                outputs[name] = {
                    at: values
                    for at, values in snapshots.items()
                    # A member that was left out of an update has no forecast.
                    if at < len(steps) and start < steps[at] <= last and not _is_blank(values)
                }
        return replace(stored, outputs=outputs, step=replay.until, is_closed=True)

    def _examiner(self, *, here: bool = False, resumes: bool = False) -> Examiner:
        outputs = replace(self.spec.outputs, schedules=self.catalog.schedules)
        shelves = (*shelves_of(self.place, self.catalog), *self.spec.site.other_shelves)
        site = replace(self.spec.site, other_shelves=shelves * self.spec.has_folders)
        spec = replace(self.spec, clock=self.catalog.clock, outputs=outputs, site=site)
        replayer, ignored = Replayer(spec, self.catalog, here), self.experiment.study.watch.ignore
        # A filter replaces a member that fails, so its stored course says nothing against that.
        return Examiner(replayer, ignored, allows_errors=resumes or self.assimilation is not None)

    def _mismatch(self, member: int, finding: Finding) -> Mismatch:
        who, difference = f"member {member} ({self.members.describe(member)})", finding.difference
        cause = finding.cause or f"{kind_of(self.spec.model).likely_cause} {_OTHER_CAUSES}".strip()
        return Mismatch(member, f"run again, {who} {difference.what}", difference.name, cause)


def _is_blank(values: NDArray[Any]) -> bool:
    return bool(values.size and np.all(values != values))


def _spread(members: Members, among: Mask) -> list[int]:
    """Choose members from all over the ranges. Late ones come first, as others ran before them."""
    rows = np.flatnonzero(among)
    if not rows.size:
        return []
    varied = [column for name, column in members.columns.items() if name != "replicate"]
    numeric = [each[rows] for each in varied if each.ndim == 1 and each.dtype.kind in "biuf"]
    # A factor of zero would hide any change.
    telling = rows[np.all([column != 0 for column in numeric], axis=0)] if numeric else rows
    chosen = [*telling[-1:], rows[0], rows[len(rows) // 2]]
    chosen += [rows[find(column)] for column in numeric for find in (np.argmax, np.argmin)]
    chosen += [rows[int(share * len(rows))] for share in np.arange(1, MOST_MEMBERS) * 0.618 % 1]
    return list(dict.fromkeys(map(int, chosen)))[:MOST_MEMBERS]
