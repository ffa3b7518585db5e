"""Sobol indices as bars, with their confidence intervals."""

from typing import TYPE_CHECKING

import numpy as np

from prefect_ensemble.analysis.plots.parts import COLOUR, literal, new_figure, to_png
from prefect_ensemble.analysis.search.sensitivity import Indices, SensitivityResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_QUANTITIES = 8
MOST_PARAMETERS = 25


def draw_indices(result: SensitivityResult) -> bytes:
    shown = result.indices[:MOST_QUANTITIES]
    heights = [1.2 + 0.5 * min(len(each.total), MOST_PARAMETERS) for each in shown]
    figure = new_figure(8, sum(heights))
    grid = figure.add_gridspec(len(shown), 1, height_ratios=heights)
    for row, indices in enumerate(shown):
        _draw(figure.add_subplot(grid[row]), indices, result.confidence)
    return to_png(figure)


def _draw(axes: "Axes", indices: Indices, confidence: float) -> None:
    note = f" ({indices.samples_left_out:,} base samples left out)" * bool(indices.samples_left_out)
    axes.set_title(literal(indices.quantity) + note, loc="left")
    if not indices.total:
        axes.text(0.5, 0.5, "the same for every member", ha="center")
        axes.set_axis_off()
        return
    names = sorted(indices.total, key=lambda name: indices.total[name].value)[-MOST_PARAMETERS:]
    rows = np.arange(len(names))
    for offset, colour, label, estimates in (
        (0.2, COLOUR, "alone (first order)", indices.first_order),
        (-0.2, "#e8a33d", "with interactions (total)", indices.total),
    ):
        values = [estimates[name].value for name in names]
        margins = [estimates[name].high - estimates[name].value for name in names]
        axes.barh(rows + offset, values, 0.38, xerr=margins, color=colour, capsize=3, label=label)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(rows, list(map(literal, names)))
    axes.set_xlabel(f"share of the variance, with {100 * confidence:g}% confidence intervals")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
