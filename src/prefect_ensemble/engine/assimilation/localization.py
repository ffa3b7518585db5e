"""How much each observation counts for each cell, by the distance between their labels."""

from collections.abc import Iterator

import numpy as np

from prefect_ensemble.engine.assimilation.meeting import PIECE_VALUES, Piece
from prefect_ensemble.study.assimilation import Assimilation
from prefect_ensemble.study.observations.matched import Floats, Positions
from prefect_ensemble.study.options import Localization

_CELLS_AT_ONCE = 2048

Taper = tuple[Positions, Positions, Floats]
"""Some of the cells and, with a row for each of those, its observations and their weights."""


def tapers(
    assimilation: Assimilation, step: int, piece: Piece, cells: Positions, members: int
) -> Iterator[Taper] | None:
    """None for a variable without a localized dimension, which every observation reaches."""
    dims = piece.variable.dims_for(piece.name, len(piece.shape)) or ()
    rules = {dim: rule for dim, rule in assimilation.section.localize.items() if dim in dims}
    if not rules:
        return None
    positions = np.unravel_index(piece.cells.start + cells, piece.shape)
    axes = [
        (
            rule,
            assimilation.labels[dim][positions[dims.index(dim)]],
            _places(assimilation, step, dim),
        )
        for dim, rule in rules.items()
    ]
    return _tapers(axes, members)


def gaspari_cohn(distance: Floats) -> Floats:
    """Equation 4.10 of Gaspari and Cohn (1999), in half-widths. It is 0 from 2 on."""
    near, far = np.minimum(distance, 1), np.clip(distance, 1, 2)
    inner = 1 + near**2 * (-5 / 3 + near * (5 / 8 + near * (1 / 2 - near / 4)))
    outer = (
        4 - 2 / (3 * far) + far * (-5 + far * (5 / 3 + far * (5 / 8 + far * (far / 12 - 1 / 2))))
    )
    return np.where(distance <= 1, inner, np.where(distance < 2, np.maximum(outer, 0), 0))


def _places(assimilation: Assimilation, step: int, dim: str) -> Floats:
    """Each observation's label. One that lacks the dimension gets NaN, and is near every cell."""
    return np.concatenate(
        [
            assimilation.labels[dim][each.positions[each.dims.index(dim)][each.at(step)]]
            if dim in each.dims
            else np.full_like(each.values[each.at(step)], np.nan)
            for each in assimilation.observed
        ]
    )


def _tapers(axes: list[tuple[Localization, Floats, Floats]], members: int) -> Iterator[Taper]:
    count, observations = len(axes[0][1]), len(axes[0][2])
    stride = min(max(PIECE_VALUES // observations, 1), _CELLS_AT_ONCE)
    for first in range(0, count, stride):
        tables = []
        for rule, labels, places in axes:
            distinct, rows = np.unique(labels[first : first + stride], return_inverse=True)
            tables.append((_distances(rule, distinct, places), rows))
        near = np.flatnonzero(np.all([table.min(axis=0) < 2 for table, _ in tables], axis=0))
        squares = np.sum([table[:, near][rows] ** 2 for table, rows in tables], axis=0)
        reached = np.flatnonzero((squares < 4).any(axis=1))
        if not reached.size:
            continue
        most = int((squares < 4).sum(axis=1).max())
        nearest = np.argsort(squares[reached], axis=1, kind="stable")[:, :most]
        weights = gaspari_cohn(np.sqrt(np.take_along_axis(squares[reached], nearest, axis=1)))
        at_once = max(PIECE_VALUES // (members * most), 1)
        for at in range(0, len(reached), at_once):
            some = slice(at, at + at_once)
            yield first + reached[some], near[nearest[some]], weights[some]


def _distances(rule: Localization, labels: Floats, places: Floats) -> Floats:
    apart = np.abs(np.subtract.outer(labels.astype(float), places))
    if rule.period:
        apart = np.minimum(apart % rule.period, -apart % rule.period)
    return np.where(np.isnan(apart), 0, apart / rule.half_width)
