"""Going back from members to the points of the cube that give them."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.methods.protocol import Floats
from prefect_ensemble.study.members import Columns
from prefect_ensemble.study.ranges.space import Space

_HALVINGS = 60
_MOST_POINTS = 100_000


def points_of(space: Space, cases: Columns) -> Floats:
    """Find the point of each case of single values. One outside the ranges gets NaN."""
    points = np.column_stack([_shares(space, name, cases[name]) for name in space.names])
    inside = np.asarray(~np.isnan(points).any(axis=1))
    points[inside] = space.snap(points[inside])
    inside[inside] = space.allows(points[inside])
    return np.where(inside[:, None], points, np.nan)


def every_point(space: Space, most: int) -> Floats | None:
    """List a point for each member that is possible. None if there are more than `most`."""
    if any(space.shapes.values()):
        return None
    axes = []
    for axis, name in enumerate(space.names):
        if axis in space.choices:
            axes.append(_middles(space.choices[axis]))
            continue
        low, high = _values(space, name, np.array([0.0, 1.0]))
        if low.dtype.kind not in "biu" or int(high) - int(low) >= _MOST_POINTS:
            return None
        shares = _shares(space, name, np.arange(int(low), int(high) + 1))
        axes.append(shares[~np.isnan(shares)])
    if math.prod(map(len, axes)) > _MOST_POINTS:
        return None
    points = space.snap(np.array(list(itertools.product(*axes))))
    points = points[space.allows(points)]
    return points if len(points) <= most else None


def _middles(count: int) -> Floats:
    return (np.arange(count) + 0.5) / count


def _values(space: Space, name: str, shares: Floats) -> NDArray[Any]:
    return space.values(name, np.broadcast_to(shares[:, None], (len(shares), space.dimensions)))


def _shares(space: Space, name: str, values: NDArray[Any]) -> Floats:
    if count := space.choices.get(space.axes[name].start):
        options = zip(_values(space, name, _middles(count)).tolist(), _middles(count), strict=True)
        share_of = dict(options)
        return np.array([share_of.get(value, np.nan) for value in values.tolist()])
    low, high = np.zeros(len(values)), np.ones(len(values))
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_below = _values(space, name, middle) < values
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    found, scale = _values(space, name, high).astype(float), np.abs(values.astype(float)).max()
    return np.where(np.isclose(found, values, rtol=1e-9, atol=1e-12 * scale), high, np.nan)
