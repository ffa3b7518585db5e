"""The loop of every search: ask the method, write the round down, run it, and answer."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.search.evaluator import PATH_LIKELIHOOD, Evaluator
from prefect_ensemble.analysis.search.journal import Entry, Evaluation, Journal
from prefect_ensemble.analysis.search.measures import Measures
from prefect_ensemble.errors import OVERWRITE, EnsembleError
from prefect_ensemble.io.digests import digest
from prefect_ensemble.methods.protocol import Answers, Floats, Report, Round, Rounds
from prefect_ensemble.runtime.events import Broadcast, Progress, as_part
from prefect_ensemble.study.members import Columns
from prefect_ensemble.study.ranges.space import Space

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ArrayFit:
    """Judges predicted values at the observations as the driver judges real ones."""

    space: Space
    measures: Measures
    losses_of: Callable[[Floats], Floats]

    @property
    def observed(self) -> Floats:
        return self.measures.observed

    def losses(self, points: Floats, values: Floats) -> Floats:
        return self.losses_of(self.measures.predict(values, self._scalars(points)))

    def log_likelihoods(self, points: Floats, values: Floats) -> Floats:
        found = self.measures.log_likelihoods(values, self._scalars(points))
        return np.where(np.isnan(found), -np.inf, found)

    def residuals(self, points: Floats, values: Floats) -> Floats:
        return np.hstack([*self.measures.residuals(values, self._scalars(points)).values()])

    def _scalars(self, points: Floats) -> Columns:
        space = self.space
        return {name: space.values(name, points) for name in space.names if not space.shapes[name]}


@dataclass
class Driver:
    """Takes a method through its rounds, and counts them."""

    space: Space
    journal: Journal
    runner: AnalysisRunner
    evaluator: Evaluator
    measures: Measures
    losses_of: Callable[[Floats], Floats]
    expected_runs: int
    """For the progress bar."""
    hopeless: str = ""
    """The error for a first round in which no member has a value. By default that is none."""
    budget: float = math.inf
    final: Evaluator | None = None
    """For a posterior's own members, whose rounds must be as the method expects them."""
    with_paths: Callable[[Columns], Columns] | None = None
    """Chooses the path of each of those members, if the model draws random numbers."""
    particles: int = 0
    """The further runs that a filter takes for each member of a round."""
    history: str = ""
    """A digest of all that has led to the next round, apart from the journal's subject."""
    measures_again: int = 0
    """How many rounds are measured again, after their failed members have had another try."""

    rounds: int = field(default=0, init=False)
    runs: int = field(default=0, init=False)
    failed: int = field(default=0, init=False)
    first_failure: str = field(default="", init=False)
    report: Report = field(default_factory=Report, init=False)

    @property
    def fit(self) -> ArrayFit | None:
        """What a method that learns from the values at the observations judges them with."""
        is_offered = self.measures.keeps_values
        return ArrayFit(self.space, self.measures, self.losses_of) if is_offered else None

    def run(self, method: Rounds) -> Iterator[tuple[Entry, Evaluation]]:
        """Yield each round once it has run, and then keep the method's `report`."""
        answers, note, self._store = None, "", self.evaluator.store_id()
        while True:
            try:
                asked = method.send(answers)  # type: ignore[arg-type]
            except StopIteration as end:
                self.report = end.value
                break
            if asked.note not in ("", note):
                logger.info("Round %d: %s.", self.rounds + 1, (note := asked.note).rstrip("."))
            allowed = self.space.allows(asked.points)
            entry = Entry(self.space.cases(asked.points[allowed]), asked.points, allowed)
            if allowed.any():
                self.rounds += 1
                entry, evaluation = self._take(entry, asked)
                yield entry, evaluation
            else:
                evaluation = Evaluation(np.empty((0, len(self.measures.wanted))))
            answers = self.answers(entry, evaluation)
        with Broadcast([]) as broadcast:
            broadcast.emit(Progress(self.runs, max(self.runs, 1), self.runs))

    def answers(self, entry: Entry, evaluation: Evaluation) -> Answers:
        """Answer for all of a round's points. One that breaks a constraint counts as failed."""
        count, values = len(entry.points), None
        measured = np.full((count, len(self.measures.wanted)), np.nan)
        measured[entry.allowed] = evaluation.measured
        if self.measures.keeps_values:
            values = np.full((count, self.measures.most_values), np.nan)
            values[entry.allowed] = np.nan if evaluation.values is None else evaluation.values
        return Answers(entry.points, self.losses_of(measured), values)

    def _take(self, proposed: Entry, asked: Round) -> tuple[Entry, Evaluation]:
        evaluator = self.final if asked.is_final and self.final else self.evaluator
        proposed = replace(proposed, after=self.history, is_final=asked.is_final)
        entry = self._recall(proposed, evaluator) or proposed
        runs = evaluator.count_runs(entry.cases) * (1 + self.particles)
        if chooses_paths := self.with_paths if entry.is_final else None:
            runs *= 1 if self.particles else 1 + self.evaluator.study.replicates
            asked = replace(asked, expected=None)
        if self.runs + runs > self.budget:
            raise EnsembleError(
                f"The search has used {self.runs:,} runs of its budget of {self.budget:,}, and "
                f"its next round takes {runs:,}.",
                remedy="Raise budget, and it goes on from here; or choose a method that needs "
                "fewer runs.",
            )
        if entry is proposed:
            if chooses_paths:
                entry = replace(entry, cases=chooses_paths(entry.cases))
            self.journal.write(self.rounds, entry)
        if PATH_LIKELIHOOD in entry.cases:
            asked = replace(asked, expected=self.losses_of(entry.cases[PATH_LIKELIHOOD][:, None]))
        if (evaluation := entry.evaluation) is None:
            # Beyond the estimate, another round is taken to follow, so that no bar says done.
            is_overdue = self.runs + runs > self.expected_runs
            with as_part(self.runs, self.runs + 2 * runs if is_overdue else self.expected_runs):
                evaluation = evaluator.evaluate(entry.cases, self.measures, self.runner)
            self._check(entry, evaluation, asked, evaluator)
            if evaluator.is_scratch and (watched := evaluator.watched()):
                self.journal.watch_too(watched)
            self.journal.write(self.rounds, replace(entry, evaluation=evaluation))
        self.history = digest(self.history + digest(entry.points))
        self.runs += runs
        is_failed = np.asarray(np.isnan(evaluation.measured).any(axis=1))
        self.failed += evaluator.count_runs(entry.cases, is_failed)
        self.first_failure = self.first_failure or evaluation.failure
        return entry, evaluation

    def _recall(self, proposed: Entry, evaluator: Evaluator) -> Entry | None:
        """Take the journal's round if it followed the same rounds, or has the same cases."""
        entry = self.journal.read(self.rounds)
        if entry is None or entry.is_final != proposed.is_final:
            return None
        fits = self.runs + evaluator.count_runs(entry.cases) <= self.budget
        if self.final:
            fits = entry.points.shape == proposed.points.shape
        if not (fits and entry.after == proposed.after):
            if not are_alike(entry.cases, proposed.cases):
                return None
            entry = replace(proposed, cases=entry.cases, evaluation=entry.evaluation)
        is_lost = evaluator.grows and entry.evaluation and entry.evaluation.store != self._store
        is_due = is_lost or self.rounds <= self.measures_again
        return replace(entry, evaluation=None) if is_due else entry

    def _check(self, entry: Entry, found: Evaluation, asked: Round, evaluator: Evaluator) -> None:
        """Refuse a round that the search cannot go on from. The next run tries it again."""
        losses = self.losses_of(found.measured)
        is_decisive = self.hopeless and (self.rounds == 1 or entry.is_final)
        if is_decisive and not np.isfinite(losses).all(axis=1).any():
            evaluator.raise_if_all_failed()
            raise EnsembleError(self.hopeless)
        if asked.expected is not None and not np.allclose(losses, asked.expected[entry.allowed]):
            differing = ~np.isclose(losses, asked.expected[entry.allowed]).all(axis=1)
            cause = f" The first failure: {found.failure}" * bool(found.failure)
            raise EnsembleError(
                f"{differing.sum():,} of the {len(losses):,} final members fit differently when "
                f"they were run again, so the posterior is not stored.{cause}",
                remedy=(
                    "If the model draws random numbers, draw them from ctx.rng. Start again with ",
                    OVERWRITE,
                    ", unless a failure was a passing one.",
                ),
            )


def are_alike(one: Columns, other: Columns) -> bool:
    """Tell whether two tables of cases differ by no more than rounding."""

    def is_alike(ours: NDArray[Any], theirs: NDArray[Any]) -> bool:
        if ours.shape != theirs.shape or ours.dtype.kind != "f":
            return np.array_equal(ours, theirs)
        return np.allclose(ours, theirs, rtol=1e-13, atol=1e-9 * np.ptp(ours))

    return one.keys() == other.keys() and all(is_alike(one[name], other[name]) for name in one)
