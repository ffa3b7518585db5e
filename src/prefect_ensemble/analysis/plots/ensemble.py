"""The picture of an ensemble: bands for series, maps for fields, histograms for single values."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from prefect_ensemble.analysis.plots.parts import COLOUR, draw_bands, literal, new_figure, quantiles
from prefect_ensemble.analysis.plots.sample import Axis, Panel, StoreSample
from prefect_ensemble.errors import InputError

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS = 6
"""Unless the variables are named."""
_MOST_OBLONG = 4
_MOST_NAMES = 6


def draw_ensemble(
    sample: StoreSample, variables: Sequence[str] = (), most_columns: int = 3
) -> "Figure":
    """A panel for each variable."""
    if not len(sample.members):
        raise InputError("No member has finished, so there is nothing to draw. Run the study.")
    names = list(dict.fromkeys(variables)) or sample.drawable[:MOST_PANELS]
    if not names:
        raise InputError("No output holds real numbers, so there is nothing to draw.")
    columns = 2 if len(names) == 4 else min(len(names), most_columns)
    rows = -(-len(names) // columns)
    figure = new_figure(max(3.7 * columns, 6.4), 3.2 * rows + 0.4)
    legend: dict[str, Artist] = {}
    for number, name in enumerate(names, 1):
        panel = sample.panel(name)
        axes = figure.add_subplot(rows, columns, number)
        draw = _shares if panel.codes else (_histogram, _bands, _map)[len(panel.axes)]
        draw(axes, panel)
        axes.set_title(_title(panel, len(sample.members)), fontsize=10, loc="left")
        legend |= {
            label: each for each, label in zip(*axes.get_legend_handles_labels(), strict=True)
        }
    if legend:
        below: Any = "outside lower center"  # which matplotlib's own types lack
        figure.legend(legend.values(), legend, loc=below, ncols=4, frameon=False)
    return figure


def _title(panel: Panel, finished: int) -> str:
    present = ~np.isnan(panel.values).reshape(len(panel.values), -1)
    sampled, shown = len(present), np.count_nonzero(present.any(axis=1))
    members = f"{sampled:,} member{'s' * (sampled != 1)}"
    if sampled < finished:
        members = f"{sampled:,} sampled from {finished:,}"
    # Members stop early, or are shorter than others.
    if shown < sampled:
        members = f"{shown:,} of {members}"
    elif len(panel.axes) == 1 and 0 < (last := np.count_nonzero(present[:, -1])) < shown:
        members = f"{members}, {last:,} at the end"
    if len(panel.axes) == 2 and shown > 1 and not panel.codes:
        members = f"median of {members}"
    return literal(f"{panel.name}\n{', '.join(filter(None, [members, panel.where]))}")


def _histogram(axes: "Axes", panel: Panel) -> None:
    values = panel.values[np.isfinite(panel.values)]
    # Values that differ by rounding alone cannot be divided into bins.
    is_flat = not values.size or np.allclose(values, values[0], rtol=1e-12, atol=0)
    if is_flat:
        axes.vlines(values[:1], 0, len(values), color=COLOUR, linewidth=8)
    else:
        axes.hist(values, bins="sturges", color=COLOUR, edgecolor="white")
    axes.set(xlabel=literal(panel.units or panel.name), ylabel="members")
    axes.locator_params("y", integer=True)
    axes.spines[["top", "right"]].set_visible(False)


def _shares(axes: "Axes", panel: Panel) -> None:
    """Codes have no order, so their median would mean nothing."""
    total = max(np.isfinite(panel.values).sum(), 1)
    shares = [100 * (panel.values == code).sum() / total for code in panel.codes]
    axes.bar([literal(meaning) for meaning in panel.codes.values()], shares, color=COLOUR)
    axes.set_ylabel("% of all values")
    axes.spines[["top", "right"]].set_visible(False)


def _bands(axes: "Axes", panel: Panel) -> None:
    draw_bands(axes, panel.axes[0].values, panel.values)
    _label_x(axes, panel.axes[0])
    axes.set_ylabel(literal(panel.units))
    axes.margins(x=0)
    axes.spines[["top", "right"]].set_visible(False)


def _map(axes: "Axes", panel: Panel) -> None:
    up, across = panel.axes
    median = quantiles(panel.values, [0.5])[0]
    cells = axes.pcolormesh(across.values, up.values, median, shading="nearest", rasterized=True)
    axes.figure.colorbar(cells, ax=axes, label=literal(panel.units))
    _label_x(axes, across)
    axes.set_ylabel(literal(up.label))
    _name_ticks(axes.yaxis, up)
    if up.units and up.units == across.units:
        height, width = np.ptp(up.values), np.ptp(across.values)
        if height < _MOST_OBLONG * width and width < _MOST_OBLONG * height:
            axes.set_aspect("equal")


def _name_ticks(ticks: Any, axis: Axis) -> None:
    if axis.names:
        some = slice(None, None, -(-len(axis.names) // _MOST_NAMES))
        ticks.set_ticks(axis.values[some], [literal(f"{name:.12}") for name in axis.names[some]])


def _label_x(axes: "Axes", axis: Axis) -> None:
    axes.set_xlabel(literal(axis.label))
    _name_ticks(axes.xaxis, axis)
    if axis.values.dtype.kind == "M":
        from matplotlib import dates

        locator = dates.AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
