"""Fewer points that make the same picture: each bin keeps its extremes, so no peak is lost."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.study.observations.matched import Floats, Positions


def at_extremes(curves: Floats, width: int) -> Positions:
    """The two ends, and where any of `curves` (curve, x) is lowest or highest within a bin.

    A bin in which a curve has no value keeps one position, so that the gap shows.
    """
    size = curves.shape[1]
    padded = np.pad(curves, [(0, 0), (0, -size % width)], constant_values=np.nan)
    bins, starts = padded.reshape(len(curves), -1, width), np.arange(0, size, width)
    is_finite = np.isfinite(bins)
    lowest = np.where(is_finite, bins, np.inf).argmin(axis=2)
    highest = np.where(is_finite, bins, -np.inf).argmax(axis=2)
    return np.union1d(starts + np.concatenate([lowest, highest]), [0, size - 1])


def pooled(values: Floats, widths: list[int]) -> Floats:
    """The lowest and the highest of each tile of `values` (member, y, x), stacked."""

    def pool(extreme: np.ufunc) -> NDArray[Any]:
        tiles = values
        for axis, width in enumerate(widths, 1):
            tiles = extreme.reduceat(tiles, np.arange(0, tiles.shape[axis], width), axis)
        return tiles

    return np.stack([pool(np.fmin), pool(np.fmax)])
