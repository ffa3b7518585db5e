"""From what a study names, in any format, to one labelled array."""

import glob
import os
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.dates import parse_date
from prefect_ensemble.io.missing import MissingMarks
from prefect_ensemble.io.tables.cells import loose_name
from prefect_ensemble.io.tables.reader import whole_source
from prefect_ensemble.io.tables.source import FRAME, TableSource
from prefect_ensemble.io.wording import as_yaml
from prefect_ensemble.study.inputs.axes import decode_times, with_bounds, with_stated_times
from prefect_ensemble.study.inputs.gridded import (
    MARKS,
    is_gridded,
    open_gridded,
    pick_variable,
)
from prefect_ensemble.study.inputs.labels import LabelIndex, label_key
from prefect_ensemble.study.inputs.own_reader import Returned, loaded, offering_a_reader, read_files
from prefect_ensemble.study.inputs.rasters import read_raster
from prefect_ensemble.study.inputs.rows import ROW_KIND, RowKind
from prefect_ensemble.study.inputs.spec import InputSpec, Wanted
from prefect_ensemble.study.inputs.table import LISTED, SELECTED, column_of_frame, read_column
from prefect_ensemble.study.inputs.times import find_time_dim, holds_dates
from prefect_ensemble.study.section import under

MAX_FILES = 100_000


def find_files(spec: InputSpec, folder: Path) -> list[Path]:
    """List the absolute paths that `file` stands for. An xarray object has none."""
    if spec.file is None:
        return []
    if re.match(r"\w\w+:/", spec.file.as_posix()):
        raise InputError("inputs are not read from URLs. Download it, and give its path.")
    path = (folder / spec.file.expanduser()).absolute()
    # Path's own tests raise an error for a name that is too long.
    if os.path.isfile(path) or os.path.isdir(path):  # noqa: PTH112, PTH113
        return [path]
    # Unlike Path.glob, this takes absolute patterns and passes over hidden files.
    matches = glob.iglob(str(spec.file.expanduser()), root_dir=folder, recursive=True)  # noqa: PTH207
    paths: list[Path] = []
    for match in matches if spec.is_pattern else ():
        paths.append((folder / match).absolute())
        if len(paths) > MAX_FILES:
            raise InputError(f"more than {MAX_FILES:,} files match, which is the limit. Join some.")
    if not paths:
        raise InputError(f"there is no file {path}. {_remedy(path)}")
    return sorted(paths)


def _remedy(absent: Path) -> str:
    """Advise on a file that is absent.

    One whose name differs only in its digits is another day's file, so it is not offered as a
    better spelling.
    """
    nearby = [file.name for file in absent.parent.iterdir()] if absent.parent.is_dir() else []
    pattern = re.sub(r"\d", "0", absent.name)
    if series := [name for name in nearby if re.sub(r"\d", "0", name) == pattern]:
        return f"The last of its kind is '{max(series)}'. Supply the file, or correct the path."
    hint = suggest(absent.name, nearby) if nearby else "Correct the path."
    return f"Relative paths start at the study. {hint}"


def open_array(
    spec: InputSpec, paths: Sequence[Path], wanted: Wanted, folder: Path
) -> xr.DataArray:
    """Open the variable, selected and renamed, with its time axis (if any) named `time`.

    NetCDF and Zarr are read only when values are asked for. `shift`, `fill` and `missing` are left
    to whoever matches those values to a clock. A reader's file is looked for in `folder`.
    """
    if spec.reader is not None:
        with read_files(spec.reader, paths, folder) as results:
            return _from_reader(dict(zip(paths, results, strict=True)), spec, wanted)
    if not paths:
        return _arranged(_from_object(spec.data, spec, wanted), spec, wanted)
    with offering_a_reader(spec):
        if all(map(is_gridded, paths)):
            array = open_gridded(paths, spec, wanted)
        else:
            array = _from_files(paths, spec, wanted)
    return _arranged(array, spec, wanted)


def _arranged(array: xr.DataArray, spec: InputSpec, wanted: Wanted) -> xr.DataArray:
    """Apply the study's `select`, `reverse`, `rename` and keys for the time."""
    if SELECTED in array.attrs:
        # A table has seen to these itself.
        left = {k: v for k, v in spec.select.items() if k not in array.attrs[SELECTED]}
        done: dict[str, Any] = {"time": [], "zone": None, "date_format": None}
        spec = spec.model_copy(update=done | {"select": left})
    array = _with_named_dims(array, [*spec.select, *spec.rename, *wanted.selectors])
    for name, labels in spec.select.items():
        with under("select"):
            array = _select(array, _dimension(array, name), labels)
    with under("reverse"):
        array = array.isel(
            {_dimension(array, name): slice(None, None, -1) for name in spec.reverse}
        )
    with under("rename"):
        array = _rename(array, {_dimension(array, old): new for old, new in spec.rename.items()})
    named = [spec.rename.get(name, name) for name in spec.time_names]
    time = find_time_dim(array, named, wanted.dims)
    array = array if time is None else _rename(array, {time: "time"})
    return with_stated_times(array, spec, wanted)


def missing_marks(array: xr.DataArray, spec: InputSpec) -> tuple[MissingMarks, ...]:
    """Give the marks of missing values that are still to be applied to an opened array."""
    declared = [array.attrs[MARKS]] if MARKS in array.attrs and not spec.trusts_numbers else []
    return (*declared, MissingMarks(spec.missing_numbers))


def matching(name: Hashable, known: Iterable[Hashable]) -> Hashable | None:
    """Find the known name that equals this one, or else the only one that is spelt alike."""
    options = list(known)
    alike = [option for option in options if loose_name(str(option)) == loose_name(str(name))]
    return name if name in options else alike[0] if len(alike) == 1 else None


def spell_choice(labels: xr.DataArray) -> str:
    """Write the first label as `select` would take it."""
    values = labels.to_numpy()[:1]
    return as_yaml(_date_keys(values)[0] if holds_dates(values) else label_key(values[0]))


def _from_reader(results: dict[Path, Returned], spec: InputSpec, wanted: Wanted) -> xr.DataArray:
    def column(path: Path) -> xr.DataArray:
        frame = results[path]
        assert isinstance(frame, pd.DataFrame)
        return column_of_frame(frame, TableSource(path, spec, FRAME), spec, wanted)

    paths = list(results)
    if all(isinstance(each, pd.DataFrame) for each in results.values()):
        array = _joined_tables(paths, column) if paths[1:] else column(paths[0])
        return _arranged(array, spec, wanted)
    arrays = []
    for path, returned in results.items():
        with under(path.name if paths[1:] else None):
            array = _from_object(returned, spec, wanted)
            if paths[1:] and "time" in array.coords and not array["time"].ndim:
                array = array.expand_dims("time")  # one file for each moment
            arrays.append(loaded(_arranged(array, spec, wanted)))
    return _joined_arrays(arrays, spec) if paths[1:] else arrays[0]


def _joined_arrays(arrays: list[xr.DataArray], spec: InputSpec) -> xr.DataArray:
    if any("time" not in array.indexes for array in arrays):
        raise InputError("there is no time axis to join the files along. Name one with time.")
    if len({array.attrs.get("units") for array in arrays}) > 1:
        raise InputError("the files have different units. Let the reader make them alike.")
    # Each file may mark its missing values in its own way.
    arrays = [
        array.copy(data=missing_marks(array, spec)[0].apply(array.to_numpy())) for array in arrays
    ]
    try:
        joined = xr.concat(arrays, "time", coords="minimal", compat="override", join="exact")
    except (ValueError, TypeError) as error:
        raise InputError(
            f"what the reader returned for the files cannot be joined along time ({error})."
        ) from None
    return joined.assign_attrs({MARKS: MissingMarks()})


def _from_object(data: object, spec: InputSpec, wanted: Wanted) -> xr.DataArray:
    if isinstance(data, xr.Dataset):
        array = with_bounds(pick_variable(data, spec.variable, wanted.name), data, spec.time_names)
    elif isinstance(data, xr.DataArray):
        array = data
    elif isinstance(data, xr.Variable):
        array = xr.DataArray(data)
    else:
        raise InputError(f"a {type(data).__name__} is no input. Give an xarray DataArray.")
    marks = MissingMarks.of_variable(
        array.attrs, array.encoding, is_netcdf="source" in array.encoding
    )
    return decode_times(array.assign_attrs({MARKS: marks}), spec.time_names)


def _from_files(paths: Sequence[Path], spec: InputSpec, wanted: Wanted) -> xr.DataArray:
    if len(paths) == 1:
        source = whole_source(paths[0], spec)
        raster = read_raster(source, spec, wanted)
        return read_column(source, spec, wanted) if raster is None else raster

    def column(path: Path) -> xr.DataArray:
        if is_gridded(path):
            raise InputError("the pattern matches both this and text files. Narrow it.")
        return read_column(whole_source(path, spec), spec, wanted)

    return _joined_tables(paths, column)


def _joined_tables(paths: Sequence[Path], column: Callable[[Path], xr.DataArray]) -> xr.DataArray:
    arrays = []
    for path in paths:
        with under(path.name):
            array = column(path)
            if "time" not in array.dims:
                raise InputError("there is no time column to join the files along. Add one.")
            if ROW_KIND not in array.coords:
                array.coords[ROW_KIND] = (
                    "time",
                    np.full(array.sizes["time"], RowKind(path.name)),
                )
            arrays.append(array.drop_vars(LISTED, errors="ignore"))
    kinds = {(array.dims, array["time"].dtype.kind in "iuf") for array in arrays}
    if len(kinds) > 1 or len({array.attrs.get("units") for array in arrays} - {None}) > 1:
        raise InputError("the tables differ in their columns or units. Make them alike.")
    return xr.concat(arrays, "time", join="outer")


def _with_named_dims(array: xr.DataArray, names: Sequence[str]) -> xr.DataArray:
    """Let a coordinate such as a station's name stand in for a dimension that has no labels."""
    for name in names:
        if name in array.coords and name not in array.dims and array[name].ndim == 1:
            (dim,) = array[name].dims
            if dim not in array.coords and dim not in names:
                array = array.swap_dims({dim: name})
    return array


def _dimension(array: xr.DataArray, name: str) -> Hashable:
    dim = matching(name, array.dims)
    if dim is None:
        raise InputError(f"there is no dimension '{name}'. {suggest(name, map(str, array.dims))}")
    return dim


def _select(array: xr.DataArray, dim: Hashable, chosen: Any) -> xr.DataArray:
    labels = array[dim].to_numpy()
    several = isinstance(chosen, list | tuple | np.ndarray)
    choices = list(chosen) if several else [chosen]
    if holds_dates(labels):
        labels = np.array(_date_keys(labels))
        choices = [_date_key(choice) for choice in choices]
    positions = LabelIndex(str(dim), labels).find_all(choices)
    return array.isel({dim: positions if several else positions[0]}, drop=True)


def _date_keys(dates: NDArray[Any]) -> list[str]:
    return list(map(_date_key, dates.astype("M8[s]") if dates.dtype.kind == "M" else dates))


def _date_key(date: object) -> str:
    year, month, day, second = parse_date(date if hasattr(date, "isoformat") else label_key(date))
    time = f" {second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}" if second else ""
    return f"{year:04}-{month:02}-{day:02}{time}"


def _rename(array: xr.DataArray, names: dict[Hashable, str]) -> xr.DataArray:
    names = {old: new for old, new in names.items() if old != new}
    dims = [names.get(dim, dim) for dim in array.dims]
    if len(set(dims)) < len(dims):
        raise InputError(f"the dimensions would be {tuple(dims)}. Rename one of the two alike.")
    in_the_way = [new for new in names.values() if new in array.coords and new not in array.dims]
    return array.drop_vars(in_the_way).rename(names) if names else array
