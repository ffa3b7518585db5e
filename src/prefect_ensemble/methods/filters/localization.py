"""How much each observation counts for each cell, by the distance between their labels."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Positions = NDArray[np.intp]
Taper = tuple[Positions, Positions, Floats]
"""Some of the cells and, with a row for each of those, its observations and their weights."""

# The bits of the results depend on both.
_CELLS_AT_ONCE, _VALUES_AT_ONCE = 2048, 2**22


class Axis(NamedTuple):
    """A dimension along which observations reach only so far."""

    half_width: float
    period: float | None
    labels: Floats
    """Of the cells."""
    places: Floats
    """Of the observations. One that lacks the dimension has NaN, and is near every cell."""


def gaspari_cohn(distance: Floats) -> Floats:
    """Equation 4.10 of Gaspari and Cohn (1999), in half-widths. It is 0 from 2 on."""
    near, far = np.minimum(distance, 1), np.clip(distance, 1, 2)
    inner = 1 + near**2 * (-5 / 3 + near * (5 / 8 + near * (1 / 2 - near / 4)))
    outer = (
        4 - 2 / (3 * far) + far * (-5 + far * (5 / 3 + far * (5 / 8 + far * (far / 12 - 1 / 2))))
    )
    return np.where(distance <= 1, inner, np.where(distance < 2, np.maximum(outer, 0), 0))


def tapers(axes: Sequence[Axis], columns: Positions, members: int) -> Iterator[Taper]:
    """Yield the tapers of these cells, less those that no observation reaches."""
    count, observations = len(columns), len(axes[0].places)
    stride = min(max(_VALUES_AT_ONCE // observations, 1), _CELLS_AT_ONCE)
    for first in range(0, count, stride):
        tables = []
        for axis in axes:
            labels = axis.labels[columns[first : first + stride]]
            distinct, rows = np.unique(labels, return_inverse=True)
            tables.append((_distances(axis, distinct), rows))
        near = np.flatnonzero(np.all([table.min(axis=0) < 2 for table, _ in tables], axis=0))
        squares = np.sum([table[:, near][rows] ** 2 for table, rows in tables], axis=0)
        reached = np.flatnonzero((squares < 4).any(axis=1))
        if not reached.size:
            continue
        most = int((squares < 4).sum(axis=1).max())
        nearest = np.argsort(squares[reached], axis=1, kind="stable")[:, :most]
        weights = gaspari_cohn(np.sqrt(np.take_along_axis(squares[reached], nearest, axis=1)))
        at_once = max(_VALUES_AT_ONCE // (members * most), 1)
        for at in range(0, len(reached), at_once):
            some = slice(at, at + at_once)
            yield first + reached[some], near[nearest[some]], weights[some]


def _distances(axis: Axis, labels: Floats) -> Floats:
    apart = np.abs(np.subtract.outer(labels.astype(float), axis.places))
    if axis.period:
        apart = np.minimum(apart % axis.period, -apart % axis.period)
    return np.where(np.isnan(apart), 0, apart / axis.half_width)
