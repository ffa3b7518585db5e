"""Array parameters that vary between members: maps of their mean and spread, or bands."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.analysis.plots.parts import draw_bands, legend_beside, literal, new_figure
from prefect_ensemble.io.wording import counted, with_units
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.study.observations.matched import Positions

if TYPE_CHECKING:
    from matplotlib.figure import Figure, SubFigure

MOST_FIELDS = 6
_SIDE = 3.0
"""The width of a map in inches. Its height follows from the cells, within limits."""


def varied_arrays(catalog: Catalog) -> list[str]:
    """List the parameters for which each member has an array of real numbers."""
    arrays = {name: catalog.arrays[stored] for name, stored in catalog.columns.items()}
    return [name for name, each in arrays.items() if each.dims[1:] and each.dtype.kind in "biuf"]


def draw_fields(place: Place, catalog: Catalog, names: list[str], members: Positions) -> "Figure":
    """Draw a row for each parameter. Of more than two dimensions it shows the first layer."""
    names = names[:MOST_FIELDS]
    arrays = [catalog.arrays[catalog.columns[name]] for name in names]
    ratios = [each.shape[-2] / each.shape[-1] if each.dims[2:] else 0.8 for each in arrays]
    heights = _SIDE * np.clip(ratios, 0.4, 1.6) + 1
    figure = new_figure(9, heights.sum())
    rows = figure.subfigures(len(names), squeeze=False, height_ratios=heights)
    for name, array, row in zip(names, arrays, rows.flat, strict=True):
        layers, dims = array.dims[1:-2], array.dims[1:][-2:]
        values = array.read(place)[(members, *[0] * len(layers))].astype(float)
        labels = [
            _labels(place, catalog, *each) for each in zip(dims, values.shape[1:], strict=True)
        ]
        subject = with_units(name, array.attributes.get("units"))
        where = "".join(f", first {dim}" for dim in layers)
        row.suptitle(literal(f"{subject}{where}, in {counted(len(members), 'member')}"))
        (_draw_maps if len(dims) == 2 else _draw_profile)(row, values, labels)
    return figure


def _labels(place: Place, catalog: Catalog, dim: str, size: int) -> tuple[str, NDArray[Any]]:
    array = catalog.arrays.get(dim)
    if array is None or array.dims != (dim,) or array.dtype.kind not in "iuf":
        return literal(f"{dim} (position)"), np.arange(size)
    return literal(with_units(dim, array.attributes.get("units"))), array.read(place)


def _draw_maps(
    row: "SubFigure", values: NDArray[Any], labels: list[tuple[str, NDArray[Any]]]
) -> None:
    (up, y), (across, x) = labels
    values, x, y = values[:, y.argsort()][:, :, x.argsort()], np.sort(x), np.sort(y)
    maps = ("mean", values.mean(axis=0), "viridis"), ("standard deviation", values.std(0), "magma")
    for axes, (title, field, colours) in zip(row.subplots(1, 2), maps, strict=True):
        cells = axes.pcolormesh(x, y, field, shading="nearest", cmap=colours, rasterized=True)
        row.colorbar(cells, ax=axes)
        axes.set(title=title, xlabel=across, ylabel=up)
        axes.locator_params(integer=x.dtype.kind in "iu" and y.dtype.kind in "iu")


def _draw_profile(
    row: "SubFigure", values: NDArray[Any], labels: list[tuple[str, NDArray[Any]]]
) -> None:
    [(across, x)], axes = labels, row.add_subplot()
    draw_bands(axes, np.sort(x), values[:, x.argsort()])
    axes.set_xlabel(across)
    axes.locator_params("x", integer=x.dtype.kind in "iu")
    legend_beside(axes)
