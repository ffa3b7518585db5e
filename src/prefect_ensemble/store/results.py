"""Opening a store as an xarray Dataset."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from prefect_ensemble.errors import InputError
from prefect_ensemble.store.arrays import GIVEN_AS
from prefect_ensemble.store.catalog import CATALOG_ATTRIBUTE, Catalog, read_catalog
from prefect_ensemble.store.derived import read_derived
from prefect_ensemble.store.place import Place, locate
from prefect_ensemble.store.reader import OutputReader, read_member_progress
from prefect_ensemble.store.table import MIXED, as_mixed_text, from_mixed_text

if TYPE_CHECKING:
    import xarray as xr


def open_results(
    store: str | os.PathLike[str], *, grid: bool = False, mask: bool = True, **options: Any
) -> "xr.Dataset":
    """Open a store as an xarray dataset, whose outputs are read only when they are used.

    A store can be opened while a run writes to it. Nothing in it is ever run or unpickled.

    Args:
        store: The store's path or URL.
        grid: Make a dimension of each swept parameter, in place of `member`.
        mask: Put NaN wherever there is no result: in unfinished members, after a member has
            stopped, and in padding. If anything is masked, integers and booleans become floats.
        **options: Passed to `xarray.open_zarr`, such as `chunks` or `decode_times`.

    Returns:
        The outputs and scores, with each member's parameters, `status`, `end_time` and `error`.

    Example:
        >>> from prefect_ensemble import Study, open_results, simulate
        >>> sweep = {"beta": [0.1, 0.5], "gamma": [0.1, 0.2, 0.3]}
        >>> _ = simulate(Study(model="sir", clock={"stop": 9, "step": 1}, sweep=sweep), "sir.zarr")
        >>> dict(open_results("sir.zarr").infected.sizes)
        {'member': 6, 'time': 10}
        >>> dict(open_results("sir.zarr", grid=True).infected.sizes)
        {'beta': 2, 'gamma': 3, 'time': 10}
    """
    place = locate(store)
    if place.get(".zgroup") is not None:
        from prefect_ensemble.store.simlab_store import open_simlab_store

        return open_simlab_store(place, mask=mask, **options)
    return open_place(place, grid=grid, mask=mask, **options)


def open_place(place: Place, *, grid: bool, mask: bool, **options: Any) -> "xr.Dataset":
    import xarray as xr

    from prefect_ensemble.store.checked_zarr import CheckedStore

    dataset: xr.Dataset = xr.open_zarr(CheckedStore(place, read_catalog(place)), **options)
    # The catalog that came with these arrays: a run may have published another meanwhile.
    catalog = Catalog.model_validate_json(dataset.attrs.pop(CATALOG_ATTRIBUTE))
    for name in {"status", "end_time", *catalog.columns.values()} & dataset.variables.keys():
        dataset[name].load()
    # Members are picked by their scores, and xarray takes no lazy array as an index.
    for name, score in read_derived(place, catalog).items():
        if name in dataset.variables:
            dataset.variables[name].values = score.values
    for name in catalog.arrays.keys() & dataset.variables.keys():
        # Zarr's own metadata can hold infinity and NaN only as text.
        shown, exact = dataset.variables[name].attrs, catalog.arrays[name].attributes
        shown |= {key: exact[key] for key in shown.keys() & exact.keys()}
        # NetCDF has no boolean attributes.
        shown |= {key: int(value) for key, value in shown.items() if isinstance(value, bool)}
    if mask:
        dataset = _masked(dataset, catalog, place)
    _restore_types(dataset)
    return _as_grid(dataset, catalog) if grid else dataset


def _restore_types(dataset: "xr.Dataset") -> None:
    """Give values back as the study and the model gave them."""
    restored = {}
    for name, variable in list(dataset.variables.items()):
        if variable.attrs.get("format") == MIXED:
            dataset.coords[name] = variable.copy(data=from_mixed_text(variable.to_numpy()))
        elif variable.dtype.kind == "T" and name in dataset.coords:
            # NumPy's own strings take no NaN, so xarray could not align two stores.
            dataset.coords[name] = variable.to_base_variable().astype(object)
        elif (kind := variable.attrs.pop(GIVEN_AS, None)) and variable.size:
            with np.errstate(invalid="ignore"):
                if (variable.astype(kind) == variable).all():
                    restored[name] = variable.astype(kind)
    dataset.update(restored)


def _masked(dataset: "xr.Dataset", catalog: Catalog, place: Place) -> "xr.Dataset":
    import xarray as xr

    def positions(dim: str) -> "xr.Variable":
        return xr.Variable(dim, np.arange(dataset.sizes[dim]))

    progress = read_member_progress(place, catalog, status=dataset["status"].to_numpy())
    masked = {}
    for name in catalog.outputs.keys() & dataset.variables.keys():
        output, values = OutputReader(place, catalog, name), dataset.variables[name]
        if values.dtype.kind in "TUO":  # before 2026.9, xarray announces text as objects
            values = values.astype(object)
        # The reader's own mask, but lazy.
        reached = xr.Variable("member", output.snapshots_reached(progress))
        if values.chunks:
            reached = reached.chunk({"member": values.chunksizes["member"]})
        conditions = []
        if output.ends_early(progress):
            conditions.append(reached > (positions(output.clock_dim) if output.clock_dim else 0))
        for dim, lengths in zip(output.sizes, output.lengths, strict=False):
            if lengths.name in dataset.variables:
                conditions.append(positions(dim) < dataset.variables[lengths.name])
        attributes = values.attrs
        for valid in conditions:
            values = (values.astype(float) if values.dtype.kind == "b" else values).where(valid)
        values.attrs = attributes
        masked[name] = values
    dataset.update(masked)  # at once, as each update copies every variable
    if not progress.has_results.all():
        has_results = xr.Variable("member", progress.has_results)
        dataset.coords["end_time"] = dataset["end_time"].variable.where(has_results)
    return dataset


def _as_grid(dataset: "xr.Dataset", catalog: Catalog) -> "xr.Dataset":
    import pandas as pd
    import xarray as xr

    names = [catalog.columns[name] for name in catalog.sweep]
    if dataset["replicate"].any():
        names.append("replicate")
    names = [name for name in names if dataset[name].ndim == 1]
    mixed = [name for name in names if dataset[name].attrs.get("format") == MIXED]
    labels = {name: np.array(dataset[name].to_numpy().tolist()) for name in names}
    # Values of several kinds cannot be sorted, so their text stands in until the grid is made.
    labels |= {name: as_mixed_text(dataset[name].to_numpy()) for name in mixed}
    scattered = sorted(set(catalog.columns.values()) - {*names, "replicate"})
    case = "case"
    while case in {*dataset.variables, *dataset.dims}:
        case += "_"
    if scattered:
        # Cases and samples stay one dimension: a grid of their values would be nearly empty.
        parts = [dataset[name].to_numpy().reshape(catalog.members, -1) for name in scattered]
        table = pd.concat([pd.DataFrame(part) for part in parts], axis=1, ignore_index=True)
        cases = table.groupby(list(table.columns), sort=False, dropna=False).ngroup().to_numpy()
        labels = {case: cases, **labels}
    if not labels:
        return dataset.isel(member=0)
    axes = {name: np.unique(values, return_inverse=True) for name, values in labels.items()}
    shape = [len(values) for values, _ in axes.values()]
    if np.prod(shape, dtype=float) > max(100 * catalog.members, 1e6):
        raise InputError("A grid of these members would be nearly empty. Open with grid=False.")
    members = np.full(shape, -1)
    members[tuple(positions for _, positions in axes.values())] = np.arange(catalog.members)
    gridded = (
        dataset.drop_vars([*names, *scattered, "member"])
        .assign_coords(member=np.arange(catalog.members))
        .reindex(member=members.ravel(), fill_value={"status": 0, "error": "", "replicate": 0})
        .drop_vars("member")
    )
    index = pd.MultiIndex.from_product([values for values, _ in axes.values()], names=list(axes))
    gridded = gridded.assign_coords(xr.Coordinates.from_pandas_multiindex(index, "member"))
    gridded = gridded.unstack("member").transpose(*axes, ...)
    for name in mixed:
        gridded.coords[name] = from_mixed_text(gridded[name].to_numpy())
    for name in names:
        gridded[name].attrs = dataset[name].attrs
    for name in scattered:
        column = dataset[name].variable[np.unique(labels[case], return_index=True)[1]]
        gridded.coords[name] = ((case, *column.dims[1:]), column.data, column.attrs)
    return gridded
