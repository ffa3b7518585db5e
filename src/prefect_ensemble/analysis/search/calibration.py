"""Calibration by CMA-ES, in rounds that grow one store.

The optimiser's state is never saved. Its proposals follow from the seed and the scores so far, so
a rerun replays the finished rounds from the store, and computes only where that ends.
"""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from prefect_ensemble.analysis.designs import (
    model_parameters,
    provide,
    search_place,
    search_space,
    with_cases,
    with_replicates,
)
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.comparison import Comparison, compare
from prefect_ensemble.analysis.scoring.live import final_reading
from prefect_ensemble.analysis.scoring.metrics import loss
from prefect_ensemble.analysis.scoring.scorecard import Scorecard, brief
from prefect_ensemble.analysis.scoring.scores import member_scores_only, update_scores
from prefect_ensemble.analysis.scoring.tensorboard import Board
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.errors import EnsembleError, InputError, import_extra
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.derived import read_derived
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.reader import read_reach
from prefect_ensemble.store.status import FAILED, read_status
from prefect_ensemble.study.experiment import prepare
from prefect_ensemble.study.members import Columns
from prefect_ensemble.study.observations.matched import Floats, Positions
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study
from prefect_ensemble.study.validation_check import check_validation, objective_of

POPULATION_PER_PARAMETER = 16
"""Several times CMA-ES's own default: a round should keep many workers busy, and a
large population is less easily caught by a local optimum."""
_FIRST_SPREAD = 0.25
_SURVEY_POINTS = 200
_MOST_REDRAWS = 100
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CalibrationResult:
    store: str
    objective: str
    parameters: dict[str, Any]
    member: int
    """The one that has these parameters; with replicates, the first."""
    score: float
    """With replicates, their mean."""
    converged: bool
    rounds: int
    members: int
    computed: int
    failed: int
    scores: Scorecard | None = None
    """Of every member in the store, on every set. The flow adds it."""

    def __str__(self) -> str:
        ending = "converged" if self.converged else "spent its budget"
        best = ", ".join(f"{name}={brief(value)}" for name, value in self.parameters.items())
        text = (
            f"The search {ending} after {self.rounds:,} rounds and {self.members:,} members "
            f"({self.computed:,} computed, {self.failed:,} failed).\n"
            f"Best: {best}, with {self.objective} = {brief(self.score)}"
        )
        own = [m for m in (self.scores.best if self.scores else ()) if m.member == self.member]
        return "\n".join([text, *(own[0].lines() if own else ())])


class Calibrator:
    """A checked calibration. Nothing is written until it is run."""

    def __init__(
        self, study: Study, *, overwrite: bool = False, accept_change: bool = False
    ) -> None:
        self.study, self._overwrite, self._accept_change = study, overwrite, accept_change
        with under(study.file):
            if study.calibrate is None:
                raise InputError("say what to search, as in calibrate: {ranges: {rate: [0, 1]}}")
            self._spec, self._objective = study.calibrate, objective_of(study)
            self._cmaes = import_extra("cmaes", "calibrate", "Calibration")
            with under("calibrate"):
                self._space = search_space(study, self._spec, model_parameters(study))
                dimensions = len(self._space.names)
                self._start, self._spread = self._starting_point()
                self._population = self._spec.population or POPULATION_PER_PARAMETER * dimensions
                self._round_size = self._population * study.replicates
                if self._spec.budget < self._round_size:
                    raise InputError(
                        f"a round has {self._round_size:,} members, which is more than the budget. "
                        "Raise budget, or lower population."
                    )
        self.place = search_place(study, self._spec, "calibration")
        middle = self._space.cases(self._start[None])
        check_validation(prepare(with_cases(study, middle)))
        self._first_setup(middle).check(wait=False)

    def run(self, runner: AnalysisRunner) -> CalibrationResult:
        dimensions, replicates = len(self._space.names), self.study.replicates
        optimiser = self._cmaes.CMA(
            mean=self._start.copy(),
            sigma=self._spread,
            bounds=np.tile([0.0, 1.0], (dimensions, 1)),
            seed=self.study.seed % 2**32,
            population_size=self._population,
        )
        computed_before, converged = runner.computed, False
        least, best, member, score = np.inf, dict[str, Any](), -1, np.nan
        members: list[Positions] = []
        setup: Setup | None = None
        while not converged and (len(members) + 1) * self._round_size <= self._spec.budget:
            points = self._propose(optimiser, len(members))
            cases, is_first = self._space.cases(points), not members
            insist = is_first and (self._overwrite or self._accept_change)
            wanted = with_replicates(cases, replicates)
            setup = (
                setup.with_members_of(self._study_of(cases)) if setup else self._first_setup(cases)
            )
            members.append(provide(setup, wanted, runner, insist=insist))
            scores = self._scores(members[-1], is_first, runner).reshape(-1, replicates).mean(1)
            losses = loss(self._comparison.goal(self._objective.metric), scores)
            if losses[leader := losses.argmin()] < least:
                least, score = losses[leader], float(scores[leader])
                best = {name: column.tolist()[leader] for name, column in cases.items()}
                member = int(members[-1][leader * replicates])
            if not best:
                raise EnsembleError(
                    f"No member of the first round has a value for {self._objective}: they stop "
                    "before the last observation, or give NaN. Narrow the ranges or the window."
                )
            logger.info("Round %d: the best %s is %.6g.", len(members), self._objective, score)
            optimiser.tell(list(zip(points, losses.tolist(), strict=True)))
            spread = points.std(axis=0).max()
            converged = bool(spread < self._spec.tolerance or optimiser.should_stop())
        self._store_scores(runner)
        status = read_status(self.place, read_catalog(self.place))[np.unique(members)]
        return CalibrationResult(
            store=self.place.location,
            objective=str(self._objective),
            parameters=best,
            member=member,
            score=score,
            converged=converged,
            rounds=len(members),
            members=len(status),
            computed=runner.computed - computed_before,
            failed=int((status == FAILED).sum()),
        )

    def _starting_point(self) -> tuple[Floats, float]:
        """The middle of what the constraints allow, and how far around it to look."""
        if not self._spec.require:
            return np.full(len(self._space.names), 0.5), _FIRST_SPREAD
        points = self._space.random(_SURVEY_POINTS, np.random.default_rng(self.study.seed))
        nearest = np.square(points - points.mean(axis=0)).sum(axis=1).argmin()
        return points[nearest], min(float(points.std(axis=0).max()), _FIRST_SPREAD)

    def _propose(self, optimiser: Any, number: int) -> Floats:
        """A point that breaks a constraint is drawn again, and in the end from anywhere."""
        points = np.empty((0, len(self._space.names)))
        for _ in range(_MOST_REDRAWS):
            asked = np.array([optimiser.ask() for _ in range(self._population)])
            points = np.concatenate([points, asked[self._space.allows(asked)]])
            if len(points) >= self._population:
                return points[: self._population]
        rng = np.random.default_rng([self.study.seed, number])
        return np.concatenate([points, self._space.random(self._population - len(points), rng)])

    def _study_of(self, cases: Columns) -> Study:
        return with_cases(self.study, cases).replace(validation=[], tensorboard=None)

    def _first_setup(self, cases: Columns) -> Setup:
        options = {"overwrite": self._overwrite, "accept_change": self._accept_change}
        return Setup(self._study_of(cases), self.place, **options)

    def _scores(self, members: Positions, is_first: bool, runner: AnalysisRunner) -> Floats:
        """Storing scores costs more than a cheap round, so that is left to the search's end."""
        place, objective = self.place, self._objective
        if is_first or self.study.tensorboard:
            self._stored = self._store_scores(runner)
        catalog = read_catalog(place)
        scores = np.pad(
            self._stored, (0, catalog.members - len(self._stored)), constant_values=np.nan
        )
        # A member that failed ranks last, even if it got past the last observation.
        is_whole = read_reach(place, catalog).has_end
        if (new := np.unique(members[np.isnan(scores[members]) & is_whole[members]])).size:
            comparison = self._comparison.on(place, catalog)
            parts = runner.map_members(comparison.score, new, catalog.block, comparison.block_bytes)
            scores[new] = np.concatenate([part[objective.metric] for part in parts])
        return scores[members]

    @cached_property
    def _comparison(self) -> Comparison:
        objective, catalog = self._objective, read_catalog(self.place)
        spec = next(each for each in self.study.validation if each.name == objective.set)
        comparisons = compare(self.place, catalog, spec, self.study.folder)
        return next(each for each in comparisons if each.output.name == objective.variable)

    def _store_scores(self, runner: AnalysisRunner) -> Floats:
        """Bring them up to date with the observations. Returns the objective of whole members."""
        with Lease(self.place, wait=True) as writer:
            catalog = update_scores(writer, member_scores_only(self.study), runner)
        Board(self.study, catalog.id).record(final_reading(self.place, self.study))
        # One that waits at an earlier stop is scored only up to there, and a round may finish it.
        scores = read_derived(self.place, catalog)[str(self._objective)].values
        return np.where(read_reach(self.place, catalog).has_end, scores, np.nan)
