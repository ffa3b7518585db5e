"""The Pareto front of several losses, and the points that would add most to it."""

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.methods.protocol import Floats


def front(losses: Floats) -> NDArray[np.bool_]:
    """Mark the rows that no other beats: none is as low in every column and lower in one."""
    is_front = np.zeros(len(losses), bool)
    left = np.lexsort(losses.T)
    left = left[np.isfinite(losses[left]).all(axis=1)]
    while left.size:
        # In this order, a row can be beaten only by one that comes before it.
        first, rows = losses[left[0]], losses[left]
        is_front[left[(rows == first).all(axis=1)]] = True
        left = left[(rows < first).any(axis=1)]
    return is_front


def margins(candidates: Floats, reached: Floats) -> Floats:
    """Measure how much each candidate could lose in every column before a reached row beat it."""
    return np.asarray((reached - candidates[:, None]).max(axis=2).min(axis=1))
