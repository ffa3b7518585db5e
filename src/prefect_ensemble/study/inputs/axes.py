"""The time axis of an xarray object: its dates, their zone, and their intervals."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.dates import as_dates
from prefect_ensemble.io.tables.dates import read_times
from prefect_ensemble.io.tables.frames import table_of_frame
from prefect_ensemble.io.tables.source import FRAME, TableSource
from prefect_ensemble.io.zones import parse_zone, to_utc
from prefect_ensemble.study.inputs.labels import label_key
from prefect_ensemble.study.inputs.spec import InputSpec, Wanted
from prefect_ensemble.study.inputs.times import END, START, holds_dates
from prefect_ensemble.study.inputs.zones import are_whole_days

_HAD_A_ZONE = "__had_a_zone"


def decode_times(array: xr.DataArray, named: Sequence[str]) -> xr.DataArray:
    """Decode this variable's dates only, so that an odd axis elsewhere in the file does no harm."""
    time = named[0] if named else "time"
    if time in array.coords and time not in array.dims and array[time].ndim == 1:
        array = array.swap_dims({array[time].dims[0]: time})
    for name, coordinate in list(array.coords.items()):
        if isinstance(coordinate.dtype, pd.DatetimeTZDtype) and coordinate.ndim == 1:
            in_utc = coordinate.to_index().tz_convert(None)
            array = array.assign_coords({name: (coordinate.dims, in_utc, {_HAD_A_ZONE: True})})
        elif coordinate.ndim <= 1 and " since " in str(coordinate.attrs.get("units")):
            dates = as_dates(coordinate.to_numpy(), {"calendar": "standard", **coordinate.attrs})
            if dates is not None:
                array = array.assign_coords({name: (coordinate.dims, dates)})
    return array


def with_bounds(array: xr.DataArray, dataset: xr.Dataset, named: Sequence[str]) -> xr.DataArray:
    """Add the CF bounds of the time as two coordinates, which are still to be decoded."""
    if "time: point" in str(array.attrs.get("cell_methods")):
        return array
    for name in sorted(array.coords, key=lambda name: name not in (*named, "time")):
        times = array[name].variable
        bounds = dataset.variables.get(times.attrs.get("bounds", times.encoding.get("bounds")))
        if bounds is None or times.ndim > 1 or bounds.shape != (*times.shape, 2):
            continue
        is_counted = " since " in str(times.attrs.get("units"))
        if name in (*named, "time") or is_counted or holds_dates(times.to_numpy()):
            edges = bounds.to_numpy()
            if pd.isna(edges).any() or holds_dates(edges) != holds_dates(times.to_numpy()):
                break
            # Bounds have the units of their coordinate, unless they give their own.
            own = times.attrs | bounds.attrs
            units = {key: own[key] for key in ("units", "calendar") if key in own}
            ends = {START: edges.min(axis=-1), END: edges.max(axis=-1)}
            return array.assign_coords({key: (times.dims, ends[key], units) for key in ends})
    return array


def with_stated_times(array: xr.DataArray, spec: InputSpec, wanted: Wanted) -> xr.DataArray:
    """Apply the study's `date_format` and `zone` to the axis `time`."""
    if "time" not in array.coords or "time" not in array.dims:
        if spec.zone:
            raise InputError("zone needs a time axis. Name one with time, or remove it.")
        return array
    times = array["time"].to_numpy()
    if spec.date_format and wanted.calendar and not holds_dates(times):
        spelt = pd.DataFrame({"time": list(map(label_key, times))})
        form = InputSpec(file=Path(), date_format=spec.date_format)
        table, _ = table_of_frame(spelt, TableSource(Path(), form, FRAME))
        times = read_times(table, {"date": 0}, wanted.calendar)
        array = array.drop_vars([START, END], errors="ignore").assign_coords(time=times)
    if not spec.zone or _HAD_A_ZONE in array["time"].attrs:
        return array
    if wanted.is_daily and are_whole_days(times):
        return array
    names = [name for name in ("time", START, END) if name in array.coords]
    offsets = to_utc(times, parse_zone(spec.zone)) - times
    moved = {name: ("time", np.asarray(array[name].to_numpy() + offsets)) for name in names}
    return array.assign_coords(moved)
