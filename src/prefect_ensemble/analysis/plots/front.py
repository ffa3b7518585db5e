"""A calibration's Pareto front among all its members, for each pair of objectives."""

import itertools
from collections.abc import Sequence

import numpy as np

from prefect_ensemble.analysis.plots.parts import COLOUR, literal, new_figure, to_png
from prefect_ensemble.study.observations.matched import Floats, Positions, evenly

_MOST_PAIRS = 6
_COLUMNS = 3
_MOST_DOTS = 5000


def draw_front(
    names: Sequence[str], scores: Floats, members: Positions, front: Sequence[int]
) -> bytes:
    """`scores` has a row for each of the members, and a column for each objective."""
    pairs = list(itertools.combinations(range(len(names)), 2))[:_MOST_PAIRS]
    columns, rows = min(len(pairs), _COLUMNS), -(-len(pairs) // _COLUMNS)
    figure = new_figure(4.2 * columns + 2, 4.2 * rows + 0.5)
    best, others = scores[np.isin(members, front)], scores[~np.isin(members, front)]
    # Poor members lie so far off that the front would shrink to a dot.
    reach = np.where(np.ptp(best, axis=0) > 0, np.ptp(best, axis=0), np.inf)
    is_near = (np.abs(others - best.min(axis=0) - np.ptp(best, axis=0) / 2) <= 1.5 * reach).all(
        axis=1
    )
    near = others[is_near][evenly(int(is_near.sum()), _MOST_DOTS)]
    label = f"other members ({len(near):,} of {len(others):,} are shown)"
    for cell, (x, y) in enumerate(pairs, 1):
        axes = figure.add_subplot(rows, columns, cell)
        axes.plot(near[:, x], near[:, y], "o", color="#999999", ms=3, mew=0, label=label)
        axes.plot(best[:, x], best[:, y], "o", color=COLOUR, ms=5, label="those that none beats")
        axes.set(xlabel=literal(names[x]), ylabel=literal(names[y]))
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=2, frameon=False)
    return to_png(figure)
