"""A posterior's residuals: over time, against the simulated value, and against the one before."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.analysis.plots.parts import COLOUR, label_x, literal, new_figure
from prefect_ensemble.analysis.scoring.residuals import Residuals
from prefect_ensemble.analysis.scoring.traces import times_of
from prefect_ensemble.io.wording import with_units
from prefect_ensemble.study.observations.matched import Floats, evenly

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_DOTS = 5000
_NINETY_PERCENT = 1.645


def draw_residuals(found: list[Residuals]) -> "Figure":
    figure = new_figure(7, 5.4 * len(found))  # the UI shows a report in a narrow column
    for residuals, row in zip(
        found, figure.subfigures(len(found), squeeze=False).flat, strict=True
    ):
        comparison = residuals.term.comparison
        observations, output = comparison.observations, comparison.output
        less = " and with ar1 taken out" if residuals.term.error.ar1 else ""
        row.suptitle(
            literal(
                f"{comparison.set_name}: residuals of {comparison.variable}, in units of their "
                f"errors{less}.\nAbout 90% should lie in the grey band, with no pattern."
            ),
            fontsize="medium",
        )
        in_time, by_value, in_pairs = row.subplot_mosaic("tt;vp", sharey=True).values()
        x, label = np.arange(len(residuals.mean)), "observation"
        if len(observations.steps) > 1:
            steps = output.steps[observations.snapshots].repeat(observations.present)
            x, label = times_of(output.catalog.clock, steps)
        _scatter(in_time, x, residuals.mean)
        label_x(in_time, x, label)
        for axes in (in_time, by_value):
            axes.set_ylabel("observed - simulated")
        _scatter(by_value, residuals.simulated, residuals.mean)
        units = output.array.attributes.get("units")
        by_value.set_xlabel(literal(with_units(f"simulated {comparison.variable}", units)))
        later, earlier = residuals.neighbours
        _scatter(in_pairs, earlier, later)
        in_pairs.set_xlabel(f"the one before: correlation {residuals.correlation:.2f}")
        in_pairs.set_visible(bool(len(later)))
    return figure


def _scatter(axes: "Axes", x: NDArray[Any], y: Floats) -> None:
    some, is_dense = evenly(len(x), _MOST_DOTS), len(x) > 200
    axes.axhspan(-_NINETY_PERCENT, _NINETY_PERCENT, color="#999999", alpha=0.3, lw=0)
    axes.axhline(0, color="#999999", lw=0.8)
    size, alpha = (2, 0.6) if is_dense else (5, 1)
    axes.plot(x[some], y[some], "o", color=COLOUR, ms=size, alpha=alpha, mew=0)
    axes.margins(y=0.15)
