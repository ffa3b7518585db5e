"""What to advise when the times of a file miss the labels of the clock.

Advice is worked out from all the rows, so that it holds for more than the first label that failed.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.io.durations import MEAN_SECONDS_IN, SECONDS_IN
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.inputs.times import nearest_within

MOST_LABELS = 100_000
"""How many labels advice is checked against."""
SLIGHTLY = 0.1
"""The share of a step within which a time has more likely missed a label than meant another."""
OWN_READER = "reader: readers.py:read"
_UNITS = {"d": 86400, "h": 3600, "min": 60, "s": 1}
_DAY, _YEAR = SECONDS_IN["days"], MEAN_SECONDS_IN["years"]


@dataclass(frozen=True)
class TimeMismatch:
    """The times of a file's rows and the labels of a clock, which they fail to meet.

    Both are rising positions, so those of a falling clock have their sign changed.
    """

    rows: NDArray[Any]
    labels: NDArray[Any]
    """They include the end of the last step."""
    clock: Clock
    shift: float
    """What has been added to the rows already."""

    def tolerance(self) -> str:
        """Advise a `tolerance` for times that are slightly off, or return empty text."""
        misses = np.abs(self.rows[nearest_within(self.labels, self.rows, np.inf)] - self.labels)
        slight = misses[misses < SLIGHTLY * np.diff(self.labels.astype(float)).min(initial=np.inf)]
        if not slight.any():
            return ""
        return f"If the times are slightly off, add tolerance: {self._spell(2 * slight.max())}."

    def shift_to_starts(self) -> str:
        """Advise a `shift` for rows that all lie alike within their steps, if they do."""
        starts, lengths = self.labels[:-1], np.diff(self.labels)
        following = np.searchsorted(self.rows, starts, side="right").clip(max=len(self.rows) - 1)
        offsets = self.rows[following] - starts
        offsets = offsets[(offsets > 0) & (offsets <= lengths)]
        if not offsets.size or (spread := np.ptp(offsets)) > lengths.min() / 4:
            return ""
        middle, tolerance = offsets.min() + spread / 2, ""
        if spread > 1e-6 * lengths.min():
            if self.clock.origin is not None:
                unit = next((unit for unit in _UNITS.values() if unit <= spread), 1)
                middle, spread = round(middle / unit) * unit, math.ceil(spread / unit + 1) * unit
            tolerance = f" and tolerance: {self._spell(spread)}"
        shift = self._spell(self.shift - self.clock.direction * middle)
        verb = "change to" if self.shift else "add"
        return (
            f"If each time marks the middle or end of its step, {verb} shift: {shift}{tolerance}."
        )

    def _spell(self, length: float) -> str:
        if self.clock.origin is None:
            return f"{length:.12g}"
        seconds = int(math.copysign(math.ceil(abs(length) - 1e-3), length))
        name = next(name for name, unit in _UNITS.items() if seconds % unit == 0)
        return f"{seconds // _UNITS[name]}{name}"


def is_typical_year(positions: NDArray[np.float64]) -> bool:
    """Whether rows, in the file's order, go through one year whose months are of several years."""
    steps = np.diff(positions[np.isfinite(positions)])
    is_jump = np.abs(steps) > 300 * _DAY
    if not is_jump.any() or 2 * is_jump.sum() >= len(steps):
        return False
    # Without their years, the dates on both sides of a jump follow each other.
    advances = (steps[is_jump] + 2 * _DAY) % _YEAR
    others = np.abs(steps[~is_jump])
    return bool(
        advances.max() < 35 * _DAY and np.median(others) <= _DAY and others.sum() < _YEAR + _DAY
    )
