"""Testing a posterior's residuals against the errors that the study declares."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from prefect_ensemble.analysis.scoring.comparison import VALUES_AT_ONCE
from prefect_ensemble.analysis.scoring.likelihood import Estimated, Term
from prefect_ensemble.errors import InputError
from prefect_ensemble.format import Kind, Part
from prefect_ensemble.study.observations.matched import Floats, Positions, evenly

_MOST_MEMBERS, _MOST_OBSERVATIONS = 50, 200_000
_FEWEST_OBSERVATIONS = 10
_SIGNIFICANT = 3.5
"""In standard errors. A sound model passes all the tests about 999 times in 1,000."""
_LEAST_CORRELATION = 0.2
"""A weaker one hardly changes an interval, however sure a long record makes it."""
_LARGEST_SIZE, _SMALLEST_SIZE = 1.25, 1 / 3


@dataclass(frozen=True)
class Residuals:
    """Those of one variable of one set, in units of their errors and with any ar1 taken out."""

    term: Term
    simulated: Floats
    mean: Floats
    """Over the members, as `simulated` is. If they follow fitted paths, both are one member's."""
    size: float
    """The root mean square of a typical member's."""

    @classmethod
    def of(cls, term: Term, members: Positions, estimated: Estimated) -> "Residuals":
        # Thinning would change the interval to which ar1 refers.
        most = None if term.error.ar1 else _MOST_OBSERVATIONS
        observations = term.comparison.observations.thinned(most)
        term = replace(term, comparison=replace(term.comparison, observations=observations))
        some = members[
            evenly(len(members), min(_MOST_MEMBERS, 1 + VALUES_AT_ONCE // observations.used))
        ]
        values = term.comparison.at_observations(some)
        each = term.residuals(values, {name: column[some] for name, column in estimated.items()})
        size = float(np.sqrt(np.median(np.square(each).mean(axis=1))))
        if Part(Kind.PATHS) in term.comparison.output.catalog.fingerprint:
            # The mean of fitted paths follows the errors, so its residuals are small and alternate.
            values, each = values[:1], each[:1]
        return cls(term, values.mean(axis=0), each.mean(axis=0), size)

    @property
    def neighbours(self) -> tuple[Floats, Floats]:
        """The residuals that have another one interval before them, and those others."""
        try:
            succession = self.term.succession
        except InputError:  # they follow each other in no order
            return np.empty(0), np.empty(0)
        is_next = succession.lags < 1.5
        return self.mean[is_next], self.mean[succession.earlier[is_next]]

    @property
    def correlation(self) -> float:
        later, earlier = self.neighbours
        scale = np.linalg.norm(later) * np.linalg.norm(earlier)
        return float(later @ earlier / scale) if scale else 0.0

    def warnings(self) -> Iterator[str]:
        """Say where the residuals contradict the errors, and which key would mend that."""
        if len(self.mean) < _FEWEST_OBSERVATIONS or not np.isfinite(self.size):
            return
        comparison = self.term.comparison
        for finding in self._findings():
            yield f"The residuals of '{comparison.variable}' in '{comparison.set_name}' {finding}"

    def _findings(self) -> Iterator[str]:
        from scipy.stats import spearmanr

        error, count, correlation = self.term.error, len(self.mean), self.correlation
        # Correlated residuals say as much as fewer independent ones.
        effective = count * (1 - correlation**2) / (1 + correlation**2)
        if np.sqrt(np.square(self.mean).mean()) < _SMALLEST_SIZE:
            # What is left is mostly the members' own spread, whose pattern says nothing.
            if error.is_normal and self.size < _SMALLEST_SIZE and count > 3 * _FEWEST_OBSERVATIONS:
                yield self._wrong_size("wide")
            return
        if abs(correlation) > _least(len(self.neighbours[0])):
            yield self._correlated()
        if self.size > max(_LARGEST_SIZE, 1 + _SIGNIFICANT / np.sqrt(2 * effective + 1e-9)):
            yield self._wrong_size("narrow")
        if not error.is_normal or not np.ptp(self.simulated):
            return
        trend = float(spearmanr(np.abs(self.simulated), np.abs(self.mean)).statistic)
        if abs(trend) > _least(effective):
            yield self._uneven(grows=trend > 0)

    def _correlated(self) -> str:
        error = self.term.error
        if not error.is_normal:
            remedy = "Counts take no ar1, so thin them, or write a likelihood of your own."
        elif isinstance(error.ar1, str):
            remedy = f"That is left after ar1: widen the range of '{error.ar1}', or mend the model."
        else:
            ends = "[0, 0.99]" if self.correlation > 0 and not error.ar1 else "[-0.99, 0.99]"
            remedy = f"Add ar1: phi to the set's error, and phi: {ends} to the ranges."
        effect = "too narrow" if self.correlation > 0 else "too wide"
        return (
            f"have a correlation of {self.correlation:.2f} from one to the next, which the errors "
            f"do not allow for, so the intervals are {effect}. {remedy}"
        )

    def _wrong_size(self, intervals: str) -> str:
        error = self.term.error
        if error.kind == "poisson":
            remedy = "Use error: {negative_binomial: d}, and add d to the ranges."
        elif isinstance(error.scale, str) and not self.term.comparison.observations.scales:
            remedy = f"Widen the range of '{error.scale}'."
        else:
            remedy = f"Estimate the scale: write {error.kind}: sigma, and add sigma to the ranges."
        return (
            f"are {self.size:.2g} times the size of their errors, so the intervals are too "
            f"{intervals}. {remedy}"
        )

    def _uneven(self, *, grows: bool) -> str:
        error = self.term.error
        if grows and error.kind == "normal" and not isinstance(error.relative, str):
            remedy = "Add relative: share to the set's error, and share: [0, 1] to the ranges."
        elif not grows and error.kind == "lognormal":
            remedy = "Use error: {normal: sigma, relative: share}, and add both to the ranges."
        else:
            remedy = "Try another kind of error, or a likelihood of your own."
        return (
            f"{'grow' if grows else 'shrink'} with the simulated value, beyond what the errors "
            f"allow for, so some observations count for too much. {remedy}"
        )


def _least(count: float) -> float:
    """Give the least correlation of so many pairs that is worth a warning."""
    return max(_LEAST_CORRELATION, _SIGNIFICANT / np.sqrt(max(count, 1)))
