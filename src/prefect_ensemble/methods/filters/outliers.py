"""Finding the members whose numbers would spoil a linear update of all the others."""

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.methods.filters.base import Comparison
from prefect_ensemble.methods.filters.localization import Floats

_FAR_FORECAST = 1e6
# An updated variable has no error to measure by, and may well span many powers of ten.
_FAR_VALUE, _HUGE = 1e9, 1e12
_FEW = 0.1


def diverged(comparison: Comparison, sizes: Floats) -> NDArray[np.bool_]:
    """Tell which members lie far beyond the others, the observations and their errors.

    `sizes` has each member's largest magnitude in each updated variable.
    """
    linear, is_wild = ~comparison.in_logs, np.zeros(len(sizes), bool)
    if (sizes > _HUGE).any():
        is_wild |= (sizes > np.maximum(_FAR_VALUE * np.median(sizes, axis=0), _HUGE)).any(axis=1)
    misses = np.abs(comparison.forecasts[:, linear] - comparison.observed[linear])
    if (misses / _FAR_FORECAST > comparison.deviations[linear]).any():
        usual = np.maximum(np.median(misses, axis=0), comparison.deviations[linear])
        is_wild |= (misses / _FAR_FORECAST > usual).any(axis=1)
    return is_wild


def lacking_cells(gaps: Floats) -> NDArray[np.bool_]:
    """Tell which members have more cells without a number than the rest, if only a few have.

    `gaps` counts those cells for each member in each updated variable.
    """
    lacks: NDArray[np.bool_] = (gaps > gaps.min(axis=0)).any(axis=1)
    return lacks if lacks.sum() <= max(_FEW * len(gaps), 1) else np.zeros_like(lacks)
