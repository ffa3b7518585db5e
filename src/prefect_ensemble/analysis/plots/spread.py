"""Exact quantiles and exceedance probabilities: curves over time, or maps at the last time."""

from typing import TYPE_CHECKING, Any

import numpy as np

from prefect_ensemble.analysis.plots.parts import (
    COLOURS,
    label_x,
    legend_beside,
    literal,
    new_figure,
)
from prefect_ensemble.analysis.spread import STATISTICS, Spread
from prefect_ensemble.errors import InputError
from prefect_ensemble.io.wording import spell_value, with_units

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS = 12
_STYLES = ("-", "--", ":", "-.")


def draw_spread(spread: Spread, by: str | None, *, is_log: bool = False) -> "Figure":
    dataset = spread.dataset()
    panels: list[tuple[str, xr.DataArray]] = []
    for name in spread.variables:
        for kind, level in STATISTICS.items():
            if (array := dataset.get(f"{name}_{kind}")) is not None:
                panels += [(name, each) for each in _panels(array, level, by)]
    if len(panels) > MOST_PANELS or (by and dataset.sizes[by] > len(COLOURS)):
        raise InputError(
            f"A picture holds {MOST_PANELS} panels and {len(COLOURS)} groups. Choose fewer with "
            "--variables or --where, or use export."
        )
    figure = new_figure(9, 3.2 * len(panels) + 0.3)
    figure.suptitle(
        f"From {spread.pooled:,} of {spread.members:,} members"
        + ", with the observations' error" * spread.with_error
    )
    for row, (name, array) in enumerate(panels, 1):
        axes = figure.add_subplot(len(panels), 1, row)
        _draw(axes, name, array.compute(scheduler="synchronous"), by)
        if is_log and "quantile" in array.dims:
            axes.set_yscale("log")
    return figure


def _panels(array: "xr.DataArray", level: str, by: str | None) -> "list[xr.DataArray]":
    """All curves share a panel, while each map has its own."""
    own = [dim for dim in array.dims if dim not in (level, by)]
    if len(own) < 2:
        return [array]
    maps = array.isel(dict.fromkeys(own[:-2], -1))
    apart = [dim for dim in maps.dims if dim not in own]
    return [maps[index] for index in np.ndindex(*(maps.sizes[dim] for dim in apart))]


def _draw(axes: "Axes", name: str, array: "xr.DataArray", by: str | None) -> None:
    level = "threshold" if "threshold" in array.coords else "quantile"
    subject = f"probability that {name} is above the threshold" if level == "threshold" else name
    subject = with_units(subject, array.attrs.get("units"))
    coords = array.coords.items()
    fixed = [f"{dim} = {spell_value(at.to_numpy()[()])}" for dim, at in coords if not at.ndim]
    axes.set_title(literal(", ".join([subject, *fixed])), loc="left")
    if level not in array.dims:
        y, x = array.dims
        limits = (0, 1) if level == "threshold" else (None, None)
        mesh = axes.pcolormesh(_labels(array, x), _labels(array, y), array, shading="nearest")
        mesh.set_clim(*limits)
        axes.figure.colorbar(mesh, ax=axes)
        axes.set(xlabel=literal(x), ylabel=literal(y))
        return
    groups = array if by else array.expand_dims("__group")
    along = groups.dims[2] if groups.ndim > 2 else None
    for number, group in enumerate(groups):
        of_group = f"{by} = {spell_value(group[by].item())}" if by else "all members"
        for position, curve in enumerate(group):
            label = f"{level} {curve[level].item():g}"
            if along is None:
                colour, label = COLOURS[position % len(COLOURS)], label if not number else ""
                axes.plot([literal(of_group)], [curve.item()], "o", color=colour, label=label)
                continue
            colour = COLOURS[number if by else position % len(COLOURS)]
            style = _STYLES[position % len(_STYLES)] if by else "-"
            label = literal(f"{of_group}, {label}" if by else label)
            axes.plot(_labels(array, along), curve, style, color=colour, label=label)
    if along:
        label_x(axes, array[along].to_numpy(), along)
    if level == "threshold":
        axes.set_ylim(-0.03, 1.03)
    legend_beside(axes)


def _labels(array: "xr.DataArray", dim: Any) -> Any:
    labels = array[dim].to_numpy()
    return labels if labels.dtype.kind in "iufM" else list(map(literal, labels))
