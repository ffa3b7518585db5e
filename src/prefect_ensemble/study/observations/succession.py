"""Which observation comes before each in its series, and by how many intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.observations.matched import Floats, Observations, Positions

_RARE_GAPS = 0.1
"""So small a share of shorter gaps does not set the interval."""
_UNEVENNESS = 0.11
"""How far gaps may differ from whole intervals and count as whole, as months do."""


@dataclass(frozen=True)
class Succession:
    """The present observations, in the order of their rows and columns. Each point is a series."""

    times: NDArray[Any]
    earlier: Positions
    lags: Floats
    """Infinite for the first of a series."""

    @np.errstate(all="ignore")
    def decorrelate(self, scores: Floats, correlation: Floats) -> tuple[Floats, Floats]:
        """Take from each standard normal what the one before it foretells, in an AR(1) process.

        Returns independent standard normals, and the share of each deviation that was left.
        """
        turns = np.cos(np.pi * np.where(np.isfinite(self.lags), self.lags, 0))
        kept = np.abs(correlation) ** self.lags * np.where(correlation < 0, turns, 1)
        left = np.sqrt(1 - kept**2)
        return (scores - kept * scores[..., self.earlier]) / left, left


def succession_of(observations: Observations, clock: Clock, dims: Sequence[str]) -> Succession:
    """Order observations by time, or else along the only dimension that they vary in."""
    lengths = [len(observations.steps), *map(len, observations.positions)]
    long = [axis for axis, length in enumerate(lengths) if length > 1]
    if lengths[0] > 1 or not long:
        axis, labels = 0, clock.positions(observations.steps)
    else:
        axis = 1 + dims.index("time") if "time" in dims else long[0]
        labels = observations.places[axis - 1]
        if labels.dtype.kind in "OUS" and "time" in dims:
            labels = np.array([(each - labels[0]).total_seconds() for each in labels])
        if labels.dtype.kind in "OUS" or (len(long) > 1 and "time" not in dims):
            raise InputError(
                "error: ar1 needs observations that follow each other in time, or along one "
                "dimension whose labels are numbers.",
                remedy="Remove ar1.",
            )
    present = np.flatnonzero(~np.isnan(observations.source.read(slice(None))))
    cells = np.unravel_index(present, lengths)
    series = present - cells[axis] * int(np.prod(lengths[axis + 1 :]))
    times = labels[cells[axis]]
    numbers = (times - times.min()).astype(float)
    order = np.lexsort((numbers, series))
    follows = np.diff(series[order]) == 0
    later, before = order[1:][follows], order[:-1][follows]
    earlier, lags = np.arange(len(times)), np.full(len(times), np.inf)
    earlier[later], lags[later] = before, _in_intervals(numbers[later] - numbers[before])
    return Succession(times, earlier, lags)


def _in_intervals(gaps: Floats) -> Floats:
    if not gaps.all():
        raise InputError(
            "error: two observations of one point are compared with the same time, and ar1 would "
            "take their errors to be equal.",
            remedy="Average them, or save the output more often.",
        )
    lags = gaps / np.quantile(gaps, _RARE_GAPS, method="lower") if gaps.size else gaps
    whole = np.rint(lags)
    return np.asarray(whole if (np.abs(lags - whole) <= _UNEVENNESS * whole).all() else lags)
