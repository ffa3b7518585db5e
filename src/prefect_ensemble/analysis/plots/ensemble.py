"""The picture of an ensemble: bands for series, maps for fields, histograms for single values."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from prefect_ensemble.analysis.plots.parts import (
    COLOUR,
    COLOURS,
    FEWEST_FOR_BANDS,
    draw_bands,
    label_x,
    literal,
    new_figure,
    quantiles,
)
from prefect_ensemble.analysis.plots.sample import Axis, Panel, StoreSample
from prefect_ensemble.errors import InputError
from prefect_ensemble.io.wording import counted

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS = 6
"""Unless the variables are named."""
_MOST_CELLS = 12
_MOST_OBLONG = 4
_MOST_NAMES = 6


def usual_variables(sample: StoreSample) -> list[str]:
    """The first few, and fewer if each group needs a map of its own."""
    names = sample.drawable[:MOST_PANELS]
    cells = np.cumsum([1 if sample.can_overlay(name) else len(sample.groups) for name in names])
    return names[: np.count_nonzero(cells <= _MOST_CELLS)]


def draw_ensemble(
    sample: StoreSample,
    variables: Sequence[str] = (),
    most_columns: int = 3,
    *,
    is_log: bool = False,
) -> "Figure":
    """A pair of axes for each variable, or for each group where they cannot share one.

    With `is_log`, series are drawn on a logarithmic scale.
    """
    if not len(sample.members):
        raise InputError("No member has finished, so there is nothing to draw. Run the study.")
    names = list(dict.fromkeys(variables)) or usual_variables(sample)
    if not names:
        raise InputError("No output holds real numbers, so there is nothing to draw.")
    cells: list[list[Panel]] = []
    limits = {}
    for name in names:
        panels = sample.panels(name)
        cells += [panels] if sample.can_overlay(name) else [[panel] for panel in panels]
        if len(panels[0].axes) == 2:
            limits[name] = _colour_limits(panels)
    columns = 2 if len(cells) == 4 else min(len(cells), most_columns)
    rows = -(-len(cells) // columns)
    figure = new_figure(max(3.7 * columns, 6.4), 3.2 * rows + 0.4)
    if sample.conditions:
        figure.suptitle(literal(f"Members with {' and '.join(sample.conditions)}"), fontsize=11)
    legend: dict[str, Artist] = {}
    for number, panels in enumerate(cells, 1):
        axes, first = figure.add_subplot(rows, columns, number), panels[0]
        if first.codes:
            _shares(axes, panels)
        elif len(first.axes) == 2:
            _map(axes, first, *limits[first.name])
        else:
            (_bands if first.axes else _histogram)(axes, panels)
            if is_log and first.axes:
                axes.set_yscale("log")
        axes.set_title(_title(panels), fontsize=10, loc="left")
        legend |= {
            label: each for each, label in zip(*axes.get_legend_handles_labels(), strict=True)
        }
    if legend:
        below: Any = "outside lower center"  # which matplotlib's own types lack
        labels = min(4, max(1, int(11 * figure.get_figwidth()) // (max(map(len, legend)) + 7)))
        figure.legend(legend.values(), legend, loc=below, ncols=labels, frameon=False)
    return figure


def _title(panels: list[Panel]) -> str:
    first, finished = panels[0], sum(each.finished for each in panels)
    present = [~np.isnan(each.values).reshape(len(each.values), -1) for each in panels]
    sampled = sum(map(len, present))
    shown = sum(np.count_nonzero(each.any(axis=1)) for each in present)
    last = sum(np.count_nonzero(each[:, -1]) for each in present)
    members = counted(sampled, "member")
    if sampled < finished:
        members = f"{sampled:,} sampled from {finished:,}"
    # Members stop early, or are shorter than others.
    if shown < sampled:
        members = f"{shown:,} of {members}"
    elif len(first.axes) == 1 and 0 < last < shown:
        members = f"{members}, {last:,} at the end"
    if len(first.axes) == 2 and shown > 1 and not first.codes:
        members = f"median of {members}"
    # One curve would hide the others.
    are_alike = all(np.array_equal(each.values, first.values, equal_nan=True) for each in panels)
    lines = [
        first.name,
        first.group if len(panels) == 1 else "the same in every group" * are_alike,
        ", ".join(filter(None, [members, first.where])),
        first.thinning,
    ]
    return literal("\n".join(filter(None, lines)))


def _histogram(axes: "Axes", panels: list[Panel]) -> None:
    groups = [panel.values[np.isfinite(panel.values)] for panel in panels]
    values, first = np.concatenate(groups), panels[0]
    # Values that differ by rounding alone cannot be divided into bins.
    is_flat = not values.size or np.allclose(values, values[0], rtol=1e-12, atol=0)
    if is_flat:
        axes.vlines(values[:1], 0, len(values), color=COLOUR, linewidth=8)
    else:
        colours, labels = COLOURS[: len(panels)], [literal(panel.group) for panel in panels]
        axes.hist(groups, "sturges", stacked=True, color=colours, label=labels, edgecolor="white")
    axes.set(xlabel=literal(first.units or first.name), ylabel="members")
    axes.locator_params("y", integer=True)
    axes.spines[["top", "right"]].set_visible(False)


def _shares(axes: "Axes", panels: list[Panel]) -> None:
    """Draw the share of each code. Codes have no order, so their median would mean nothing."""
    codes, width = panels[0].codes, 0.8 / len(panels)
    for number, (panel, colour) in enumerate(zip(panels, COLOURS, strict=False)):
        total = max(np.isfinite(panel.values).sum(), 1)
        shares = [100 * (panel.values == code).sum() / total for code in codes]
        places = np.arange(len(codes)) + (number - (len(panels) - 1) / 2) * width
        axes.bar(places, shares, width, color=colour, label=literal(panel.group))
    axes.set_xticks(range(len(codes)), [literal(meaning) for meaning in codes.values()])
    axes.set_ylabel("% of all values")
    axes.spines[["top", "right"]].set_visible(False)


def _bands(axes: "Axes", panels: list[Panel]) -> None:
    for panel, colour in zip(panels, COLOURS, strict=False):
        draw_bands(axes, panel.axes[0].values, panel.values, colour, literal(panel.group))
    if any(panel.group and len(panel.values) >= FEWEST_FOR_BANDS for panel in panels):
        axes.plot([], [], ":", color="grey", lw=1, label="middle 90%")
    _label_x(axes, panels[0].axes[0])
    axes.set_ylabel(literal(panels[0].units))
    axes.margins(x=0)
    axes.spines[["top", "right"]].set_visible(False)


def _colour_limits(panels: list[Panel]) -> tuple[float | None, float | None]:
    """The maps of all groups share one scale, or they could not be compared."""
    medians = np.concatenate([quantiles(panel.values, [0.5]).ravel() for panel in panels])
    finite = medians[np.isfinite(medians)]
    return (finite.min(), finite.max()) if finite.size else (None, None)


def _map(axes: "Axes", panel: Panel, lowest: float | None, highest: float | None) -> None:
    up, across = panel.axes
    median = quantiles(panel.values, [0.5])[0]
    cells = axes.pcolormesh(
        across.values,
        up.values,
        median,
        shading="nearest",
        vmin=lowest,
        vmax=highest,
        rasterized=True,
    )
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
    label_x(axes, axis.values, axis.label)
    _name_ticks(axes.xaxis, axis)
