"""Gaussian fields whose correlation falls exponentially with distance.

The cells are drawn one after another, each given its nearest cells among those drawn before
(Vecchia 1988). Time and memory grow in step with the cells, and labels may be unevenly spaced.
Stored designs depend on the exact arithmetic here.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular
from scipy.spatial import KDTree

from prefect_ensemble.io.digests import mix

Floats = NDArray[np.float64]

_NEIGHBOURS = 32
_CELLS_AT_ONCE = 1024
_NUGGET = 1e-9
_GRAIN = 2.0**-20
"""Weights are rounded to this, since their last bits differ from one processor to another."""


class Correlation:
    """The factor L of the correlation matrix L L' of an array. Each row is one flattened array."""

    def __init__(self, shape: tuple[int, ...], places: Mapping[int, Floats]) -> None:
        """Factor the matrix.

        `places` has each correlated axis's labels, divided by its length scale.
        """
        self._shape, self._axes = shape, [axis + 1 for axis in sorted(places)]
        labels = tuple(tuple(places[axis].tolist()) for axis in sorted(places))
        self._order, self._system, self._deviations = _conditionals(labels)

    def colour(self, white: Floats) -> Floats:
        """Apply L, which turns independent standard normals into correlated ones."""
        cells = self._as_cells(white) * self._deviations
        return self._as_rows(spsolve_triangular(self._system, cells, unit_diagonal=True))

    def transposed(self, rows: Floats) -> Floats:
        """Apply the transpose of L."""
        cells = spsolve_triangular(
            self._system.T, self._as_cells(rows), lower=False, unit_diagonal=True
        )
        return self._as_rows(cells * self._deviations)

    def _as_cells(self, rows: Floats) -> Floats:
        arrays = np.moveaxis(rows.reshape(-1, *self._shape), self._axes, range(len(self._axes)))
        return arrays.reshape(len(self._order), -1)[self._order]

    def _as_rows(self, cells: Floats) -> Floats:
        first = [self._shape[axis - 1] for axis in self._axes]
        rest = [size for axis, size in enumerate(self._shape, 1) if axis not in self._axes]
        arrays = cells[np.argsort(self._order)].reshape(*first, -1, *rest)
        rows = np.moveaxis(arrays, range(len(first)), self._axes)
        return rows.reshape(-1, math.prod(self._shape))


@functools.lru_cache(4)
def _conditionals(labels: tuple[tuple[float, ...], ...]) -> tuple[NDArray[np.intp], Any, Floats]:
    """Find the order of the cells, I - W for their weights W, and the deviation left to each."""
    grid = np.stack(np.meshgrid(*labels, indexing="ij"), axis=-1).reshape(-1, len(labels))
    # Shuffled, so that the first cells lie far apart and carry the correlation over long distances.
    order = np.argsort(mix(np.arange(len(grid), dtype=np.uint64)))
    places, count = grid[order], len(grid)
    blocks, deviations, first = [sparse.csr_array((1, count))], np.ones(count), 1
    while first < count:
        cells = np.arange(first, min(2 * first, first + _CELLS_AT_ONCE, count))
        neighbours = _nearest_earlier(places, cells)
        is_used = neighbours < cells[:, None]
        around = places[neighbours]
        among = _correlations(around[:, :, None], around[:, None])
        among *= is_used[:, :, None] & is_used[:, None]
        own = _correlations(around, places[cells, None]) * is_used
        diagonal = np.arange(neighbours.shape[1])
        among[:, diagonal, diagonal] = 1 + _NUGGET
        weights = np.linalg.solve(among, own[..., None])[..., 0]
        deviations[cells] = np.sqrt(np.maximum(1 - (weights * own).sum(axis=1), 0))
        at = np.nonzero(is_used)[0], neighbours[is_used]
        blocks.append(sparse.csr_array((_rounded(weights[is_used]), at), shape=(len(cells), count)))
        first += len(cells)
    system = sparse.eye_array(count) - sparse.vstack(blocks)
    return order, sparse.csc_array(system), _rounded(deviations)[:, None]


def _nearest_earlier(places: Floats, cells: NDArray[np.intp]) -> NDArray[np.intp]:
    """List each cell's nearest earlier cells. Later ones fill up a row that has too few."""
    so_far = places[: cells[-1] + 1]
    distances, found = KDTree(so_far).query(places[cells], min(3 * _NEIGHBOURS, len(so_far)))
    ranks = np.lexsort((found, np.round(distances, 9), found >= cells[:, None]))
    return np.take_along_axis(np.asarray(found), ranks[:, :_NEIGHBOURS], axis=1)


def _correlations(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.exp(-np.sqrt(np.square(first - second).sum(axis=-1))))


def _rounded(values: NDArray[Any]) -> Floats:
    return np.asarray(np.rint(values / _GRAIN) * _GRAIN)
