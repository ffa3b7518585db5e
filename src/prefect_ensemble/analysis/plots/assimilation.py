"""The picture of a filter's work: forecasts and analyses, their reliability, and the parameters."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.analysis.plots.parts import (
    COLOUR,
    COLOURS,
    draw_bands,
    draw_observed,
    label_x,
    literal,
    new_figure,
    quantiles,
)
from prefect_ensemble.analysis.plots.sample import Panel, StoreSample
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.comparison import compare
from prefect_ensemble.analysis.scoring.traces import times_of
from prefect_ensemble.analysis.scoring.verification import Verification, verify
from prefect_ensemble.io.wording import some_of
from prefect_ensemble.store.place import Place
from prefect_ensemble.study.assimilation import estimate_name
from prefect_ensemble.study.observations.matched import Floats
from prefect_ensemble.study.study import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_VARIABLES = 4
MOST_PARAMETERS = 6
_LATEST = 50
"""In a long course the bands cannot be told apart, so this many times are drawn again, larger."""
_MOST_PERIODS = 40
_FEWEST_IN_PERIOD = 10
_RANK_BINS = 10
_FORECAST_COLOUR = COLOURS[1]


def draw_assimilation(place: Place, study: Study, runner: AnalysisRunner) -> "Figure":
    """Of a store that a filter has made. Sets that it did not take in come last."""
    assert study.assimilate is not None
    sample, figure = StoreSample(place), new_figure(9, 1)
    rows: list[list[tuple[Any, ...]]] = []
    for each, title in _verifications(place, sample, study, runner):
        rows.append([(_draw_course, each, slice(None), title)])
        if len(each.comparison.observations.steps) > 2 * _LATEST:
            rows.append([(_draw_course, each, slice(-_LATEST, None), "The latest of these")])
        if each.predicted is not None:
            rows.append([(_draw_spread, each), (_draw_ranks, each)])
    names = [name for name in study.assimilate.update if estimate_name(name) in sample.drawable]
    cells = [
        (_draw_parameter, name, panel)
        for name in names[:MOST_PARAMETERS]
        for panel in sample.panels(estimate_name(name))
        if len(panel.axes) == 1
    ]
    rows += [cells[first : first + 2] for first in range(0, len(cells), 2)]
    figure.set_figheight(2.7 * max(len(rows), 1))
    grid = figure.add_gridspec(max(len(rows), 1), 2)
    for number, row in enumerate(rows):
        for column, (draw, *arguments) in enumerate(row):
            axes = figure.add_subplot(grid[number, column if len(row) > 1 else slice(None)])
            axes.spines[["top", "right"]].set_visible(False)
            draw(axes, *arguments)
    return figure


def _verifications(
    place: Place, sample: StoreSample, study: Study, runner: AnalysisRunner
) -> Iterator[tuple[Verification, str]]:
    found = [
        (comparison, spec.error)
        for spec in study.validation
        if spec.rerun is None
        for comparison in compare(
            place, sample.catalog, spec, study.folder, study.scale_column(spec)
        )
        if comparison.output.clock_dim and comparison.observations.used
    ]
    found.sort(key=lambda pair: pair[0].output.name == pair[0].variable)
    for whole, error in found[:MOST_VARIABLES]:
        each = verify(whole, error, sample.members, runner)
        notes = [
            f"mean of {whole.variable} at observed points"
            if whole.observations.points > 1
            else whole.variable,
            f"{some_of(len(each.forecast), len(sample.members))} members",
            f"{some_of(len(each.observed), whole.observations.used)} observations",
            *["not taken in"] * (each.analysis is None),
        ]
        yield each, f"{whole.set_name}: {', '.join(notes)}"


def _draw_course(axes: "Axes", each: Verification, times: slice, title: str) -> None:
    x = _label(axes, each, title)[times]
    for name, values, colour in (
        ("forecast", each.forecast, _FORECAST_COLOUR),
        ("analysis", each.analysis, COLOUR),
    ):
        if values is not None:
            low, median, high = quantiles(each.by_time(values)[:, times], [0.05, 0.5, 0.95])
            axes.plot(x, median, color=colour, lw=1, label=f"{name}: median, middle 90%")
            axes.fill_between(x, low, high, color=colour, alpha=0.3, lw=0)
            if len(x) == 1:
                axes.vlines(x, low, high, color=colour, alpha=0.5, lw=12)
    draw_observed(axes, x, each.by_time(each.observed)[times])
    _legend(axes, 3)


def _draw_spread(axes: "Axes", each: Verification) -> None:
    """One error says little, so each period takes the root mean square of several."""
    x, variances = _label(axes, each, "Error against spread"), each.variances()
    periods = np.clip(len(each.observed) // _FEWEST_IN_PERIOD, 1, min(len(x), _MOST_PERIODS))
    parts = np.array_split(np.arange(len(x)), periods)
    middles = x[[part[len(part) // 2] for part in parts]]
    for name, squares, colour, style in zip(
        ("error of the mean forecast", "spread with observation error", "spread of the members"),
        variances,
        ("black", _FORECAST_COLOUR, _FORECAST_COLOUR),
        (".-", ".-", ".:"),
        strict=True,
    ):
        label = f"{name}: {_root_mean(squares):.3g}"
        roots = [_root_mean(squares[part]) for part in parts]
        axes.plot(middles, roots, style, color=colour, lw=1, ms=3, label=label)
    axes.set_ylim(bottom=0)
    _legend(axes, 1)


def _root_mean(squares: Floats) -> float:
    return float(np.sqrt(squares.mean()))


def _draw_ranks(axes: "Axes", each: Verification) -> None:
    ranks = each.ranks()
    edges = np.linspace(0, 100, _RANK_BINS + 1).tolist()
    axes.hist(100 * ranks, edges, color=_FORECAST_COLOUR, alpha=0.7, ec="white")
    flat = "flat: reliable. A U: too narrow. A slope: biased"
    axes.axhline(len(ranks) / _RANK_BINS, color="black", ls="--", lw=1, label=flat)
    axes.set_title("Rank histogram", loc="left", fontsize=10)
    axes.set(xlabel="% of forecasts, with error added, below the observation", xlim=(0, 100))
    axes.set_ylabel("observations")
    axes.locator_params("y", integer=True)
    _legend(axes, 1)


def _draw_parameter(axes: "Axes", name: str, panel: Panel) -> None:
    (axis,) = panel.axes
    draw_bands(axes, axis.values, panel.values)
    title = ", ".join(filter(None, [f"Estimate of {name}", panel.where]))
    axes.set_title(literal(title), loc="left", fontsize=10)
    axes.set_ylabel(literal(panel.units))
    label_x(axes, axis.values, axis.label)
    _legend(axes, 3)


def _label(axes: "Axes", each: Verification, title: str) -> NDArray[Any]:
    """Returns the observed times."""
    output = each.comparison.output
    x, label = times_of(output.catalog.clock, output.steps[each.comparison.observations.snapshots])
    axes.set_title(literal(title), loc="left", fontsize=10)
    axes.set_ylabel(literal(output.array.attributes.get("units", "")))
    label_x(axes, x, label)
    return x


def _legend(axes: "Axes", columns: int) -> None:
    """In room of its own, above the data."""
    low, high = axes.get_ylim()
    lines = -(-len(axes.get_legend_handles_labels()[1]) // columns)
    axes.set_ylim(low, high + (high - low) * (0.04 + 0.12 * lines))
    axes.legend(loc="upper left", ncols=columns, frameon=False, fontsize=8, borderaxespad=0)
