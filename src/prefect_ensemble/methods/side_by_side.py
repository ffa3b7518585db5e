"""One search for each option of a choice, with the rounds of them all run together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from prefect_ensemble.methods.protocol import Answers, Fit, Floats, Problem, Report, Round, Rounds

Run = Callable[[Problem, np.random.Generator], Rounds]


@dataclass(frozen=True)
class _Slice:
    """The part of the cube in which one axis has one of its options."""

    axis: int
    option: int
    options: int
    fit: Fit | None = field(compare=False)
    """It takes whole points, and the values at this option's own observations."""

    def widen(self, points: Floats) -> Floats:
        return np.insert(points, self.axis, (self.option + 0.5) / self.options, axis=1)

    def narrow(self, points: Floats) -> Floats:
        return np.delete(points, self.axis, axis=1)

    def own(self, answers: Answers) -> Answers:
        rows = (answers.points[:, self.axis] * self.options).astype(int) == self.option
        values = None
        if self.fit and answers.values is not None:
            values = answers.values[rows, : len(self.fit.observed)]
        return Answers(self.narrow(answers.points[rows]), answers.losses[rows], values)

    def of(self, problem: Problem) -> Problem:
        known = problem.known and self.own(problem.known)
        return replace(
            problem,
            dimensions=problem.dimensions - 1,
            names=[name for axis, name in enumerate(problem.names) if axis != self.axis],
            choices={a - (a > self.axis): n for a, n in problem.choices.items() if a != self.axis},
            fit=self.fit and _SliceFit(self.fit, self),
            known=known if known and len(known.points) else None,
            allows=lambda points: problem.allows(self.widen(points)),
            snap=lambda points: self.narrow(problem.snap(self.widen(points))),
        )


@dataclass(frozen=True)
class _SliceFit:
    whole: Fit
    part: _Slice

    @property
    def observed(self) -> Floats:
        return self.whole.observed

    def losses(self, points: Floats, values: Floats) -> Floats:
        return self.whole.losses(self.part.widen(points), values)

    def log_likelihoods(self, points: Floats, values: Floats) -> Floats:
        return self.whole.log_likelihoods(self.part.widen(points), values)

    def residuals(self, points: Floats, values: Floats) -> Floats:
        return self.whole.residuals(self.part.widen(points), values)


def side_by_side(
    run: Run, axis: int, fits: Sequence[Fit | None], problem: Problem, rng: np.random.Generator
) -> Rounds:
    """Run a method once for each option along an axis. Each search has the whole budget."""
    count = problem.choices[axis]
    slices = [_Slice(axis, option, count, fit) for option, fit in enumerate(fits)]
    searches = {
        part: run(part.of(problem), own) for part, own in zip(slices, rng.spawn(count), strict=True)
    }
    asked, reports = {part: next(search) for part, search in searches.items()}, list[Report]()
    while asked:
        answers = yield Round(np.vstack([part.widen(each.points) for part, each in asked.items()]))
        for part in list(asked):
            try:
                if len((own := part.own(answers)).points):
                    asked[part] = searches[part].send(own)
            except StopIteration as end:
                reports.append(end.value)
                del asked[part]
    return _merged(reports)


def _merged(reports: Sequence[Report]) -> Report:
    warnings = dict.fromkeys(text for report in reports for text in report.warnings)
    return Report(all(report.converged for report in reports), list(warnings))
