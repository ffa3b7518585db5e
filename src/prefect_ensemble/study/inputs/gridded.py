"""NetCDF files and Zarr stores as lazy arrays, decoded, and joined along time.

No file stays open between reads. An open HDF5 file would lock out the program that appends to it,
and would go on serving what it held when it was opened.
"""

import importlib.util
import traceback
import warnings
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from prefect_ensemble._compat.xarray import LazyArray
from prefect_ensemble.errors import InputError, import_extra, suggest
from prefect_ensemble.io.missing import MissingMarks
from prefect_ensemble.model.netcdf_lock import NETCDF_LOCK
from prefect_ensemble.study.inputs.axes import decode_times, with_bounds
from prefect_ensemble.study.inputs.spec import InputSpec, Wanted
from prefect_ensemble.study.inputs.times import END, START, find_time_dim
from prefect_ensemble.study.section import under

_CLASSIC = (b"CDF\x01", b"CDF\x02")
_MODERN = (b"CDF\x05", b"\x89HDF")
_ZARR_METADATA = ("zarr.json", ".zgroup")
MARKS = "__marks"
"""An attribute of an opened array: the missing values that it declares, and still holds."""


def is_gridded(path: Path) -> bool:
    return path.is_dir() or _signature(path) in _CLASSIC + _MODERN


def pick_variable(dataset: xr.Dataset, variable: str | None, default: str) -> xr.DataArray:
    if (variable or default) in dataset.variables:
        return dataset[variable or default]
    names = [str(name) for name in dataset.data_vars]
    alike = [name for name in names if name.lower() == (variable or default).lower()]
    if len(alike) == 1 or (variable is None and len(names) == 1):
        return dataset[(alike or names)[0]]
    if variable:
        raise InputError(f"there is no variable '{variable}'. {suggest(variable, names)}")
    raise InputError(f"say which variable to read, with variable. {suggest(default, names)}")


def open_gridded(paths: Sequence[Path], spec: InputSpec, wanted: Wanted) -> xr.DataArray:
    parts = []
    for path in paths:
        with under(path.name if len(paths) > 1 else None):
            parts.append(_describe(path, spec, wanted))
    first = parts[0]
    coords = dict(first.coords)
    shape = dict(first.sizes)
    if len(parts) > 1:
        for part in parts:
            _check_alike(first, part)
        parts = [part for part in parts if part.sizes[part.time]] or [first]
        parts.sort(key=lambda part: part.coords[part.time].values[:1].tolist())
        for name in (first.time, START, END):
            if all(name in part.coords for part in parts):
                times = np.concatenate([part.coords[name].values for part in parts])
                coords[name] = xr.Variable([first.time], times, first.coords[name].attrs)
            else:
                coords.pop(name, None)
        shape[first.time] = coords[first.time].size
    lazy = _Joined(parts, shape).as_data()
    return xr.DataArray(xr.Variable(list(shape), lazy, first.attrs), coords, name=first.name)


class _Part(NamedTuple):
    """What one file holds of the variable."""

    path: Path
    name: str
    time: Hashable
    sizes: dict[Hashable, int]
    coords: dict[Hashable, xr.Variable]
    dtype: np.dtype[Any]
    attrs: dict[Any, Any]
    marks: MissingMarks


class _Joined(LazyArray):
    """The files of one variable, end to end. Pickled, it holds their paths and no data."""

    def __init__(self, parts: Sequence[_Part], sizes: dict[Hashable, int]) -> None:
        self.paths = [part.path for part in parts]
        self.marks = [part.marks for part in parts]
        self.name, self.time = parts[0].name, parts[0].time
        self.ends = np.cumsum([part.sizes.get(self.time, 1) for part in parts])
        self.dims = list(sizes)
        self.shape = tuple(sizes.values())
        self.dtype = np.result_type(*{part.dtype for part in parts})

    def _read(self, key: tuple[Any, ...]) -> NDArray[Any]:
        wanted = {
            dim: np.atleast_1d(
                np.arange(*part.indices(size)) if isinstance(part, slice) else np.asarray(part)
            )
            for dim, part, size in zip(self.dims, key, self.shape, strict=True)
        }
        shape = [len(positions) for positions in wanted.values()]
        if 0 in shape:
            values = np.empty(shape, self.dtype)
        elif self.time not in wanted:
            values = self._read_file(0, wanted)
        else:
            rows = wanted[self.time]
            files = np.searchsorted(self.ends, rows, side="right")
            starts = np.append(0, self.ends)
            pieces = [
                self._read_file(file, wanted | {self.time: rows[files == file] - starts[file]})
                for file in np.unique(files)
            ]
            values = np.concatenate(pieces, axis=self.dims.index(self.time))
        single = [axis for axis, part in enumerate(key) if isinstance(part, int | np.integer)]
        return values.squeeze(tuple(single))

    def _read_file(self, file: int, wanted: dict[Hashable, NDArray[Any]]) -> NDArray[Any]:
        path = self.paths[file]
        with under(path.name if len(self.paths) > 1 else None), _opened(path) as dataset:
            variable = dataset.variables[self.name]
            # The time may be a coordinate along a dimension of another name.
            stored_time = next((dim for dim in variable.dims if dim not in wanted), self.time)
            key = {
                stored_time if dim == self.time else dim: _as_slice(positions)
                for dim, positions in wanted.items()
            }
            piece = variable.isel(key, missing_dims="ignore").load().to_base_variable()
            values = np.array(piece.transpose(*key, missing_dims="ignore"), self.dtype)
            if values.dtype.kind == "f":
                values = self.marks[file].apply(values)
            # A file that holds one moment has no axis for it.
            return values.reshape([len(positions) for positions in wanted.values()])


def _as_slice(positions: NDArray[Any]) -> slice | NDArray[Any]:
    """Turn evenly spaced positions into a slice, which NetCDF reads much faster."""
    first, last = int(positions[0]), int(positions[-1])
    stride = int(positions[1]) - first if len(positions) > 1 else 1
    is_even = stride > 0 and (np.diff(positions) == stride).all()
    return slice(first, last + 1, stride) if is_even else positions


def _describe(path: Path, spec: InputSpec, wanted: Wanted) -> _Part:
    with _opened(path) as dataset:
        array = pick_variable(dataset, spec.variable, wanted.name)
        array = decode_times(with_bounds(array, dataset, spec.time_names), spec.time_names)
        sizes = dict(array.sizes)
        coords = {
            name: coordinate.variable.to_base_variable().load()
            for name, coordinate in array.coords.items()
            if coordinate.ndim <= 1
        }
        time = find_time_dim(array, spec.time_names, wanted.dims)
        if time is None and "time" in coords and not coords["time"].ndim and spec.is_pattern:
            # One file for each moment.
            time, sizes = "time", {"time": 1, **sizes}
            for name in coords.keys() & {"time", START, END}:
                coords[name] = coords[name].set_dims(["time"])
        # Other coordinates along time would not fit once files are joined.
        coords = {
            name: labels
            for name, labels in coords.items()
            if labels.dims not in [(), (time,)] or (labels.dims and name in (time, START, END))
        }
        marks = MissingMarks.of_variable(array.attrs, array.encoding, is_netcdf=not path.is_dir())
        marks = MissingMarks() if spec.trusts_numbers else marks
        # Files may be packed differently, so floats are masked as each is read. Integers keep
        # their type until it is known whether any is missing.
        attrs = array.attrs if array.dtype.kind == "f" else {**array.attrs, MARKS: marks}
        return _Part(path, str(array.name), time, sizes, coords, array.dtype, attrs, marks)


def _check_alike(first: _Part, part: _Part) -> None:
    if part.time not in part.coords:
        raise InputError(
            f"{part.path.name} has no labelled time axis to join the files along. Name it with "
            "time, or narrow the pattern to one file."
        )
    differences = {
        "variables": part.name != first.name,
        "dimensions": {**part.sizes, part.time: 0} != {**first.sizes, first.time: 0},
        "units": part.attrs.get("units") != first.attrs.get("units"),
        "calendars or units of time": _time_kind(part) != _time_kind(first),
    }
    for dim in first.sizes.keys() & first.coords.keys() - {first.time}:
        differences[f"labels of '{dim}'"] = not np.array_equal(
            first.coords[dim], part.coords.get(dim, [])
        )
    for what, differ in differences.items():
        if differ:
            raise InputError(
                f"{first.path.name} and {part.path.name} have different {what}, so they cannot "
                "be joined. Narrow the pattern, or make the files alike."
            )


def _time_kind(part: _Part) -> object:
    times = part.coords[part.time]
    calendars = {date.calendar for date in times.values[:1] if hasattr(date, "calendar")}
    return times.dtype.kind == "M", calendars, times.attrs.get("units")


@contextmanager
def _opened(path: Path) -> Iterator[xr.Dataset]:
    # The lock also serves the filter of warnings, which threads share.
    with NETCDF_LOCK, warnings.catch_warnings():
        # About fill values that cannot occur and metadata that is not consolidated: both harmless.
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            with xr.open_dataset(
                path,
                engine=_engine(path),
                decode_times=False,
                decode_timedelta=False,
                create_default_indexes=False,
                cache=False,
            ) as dataset:
                yield dataset
        except InputError:
            raise
        except (OSError, ValueError, TypeError, LookupError, RuntimeError) as error:
            # Let go of the half-opened file now, while SciPy's warning about it is filtered.
            traceback.clear_frames(error.__traceback__)
            raise InputError(
                f"it cannot be read ({str(error).strip():.200}). It may be damaged, cut short or "
                "still being written: copy or write it again."
            ) from error


def _engine(path: Path) -> str:
    if path.is_dir():
        if not any((path / name).exists() for name in _ZARR_METADATA):
            raise InputError(
                f"this folder is not a Zarr store. For the files in it, write {path.name}/*.nc."
            )
        return "zarr"
    # SciPy notices that a file is cut short, where the C library makes up zeros.
    if _signature(path) in _CLASSIC:
        return "scipy"
    if not importlib.util.find_spec("netCDF4") and importlib.util.find_spec("h5netcdf"):
        return "h5netcdf"
    import_extra("netCDF4", "netcdf", "Reading NetCDF 4")
    return "netcdf4"


def _signature(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(4)
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}). Check the path.") from None
