"""The libraries that write NetCDF. Each makes an empty file, and later fills regions of it."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble._compat.scipy import write_netcdf3_header
from prefect_ensemble.analysis.export.source import Region
from prefect_ensemble.errors import InputError, import_extra, suggest
from prefect_ensemble.store.arrays import Index

_HEADER_BYTES_PER_VARIABLE = 512


@dataclass(frozen=True)
class Definition:
    name: str
    dims: tuple[str, ...]
    shape: Index
    dtype: np.dtype[Any]
    attributes: dict[str, Any]


class Engine(ABC):
    name: ClassVar[str]
    """As xarray calls it."""
    formats: ClassVar[tuple[str, ...]]
    module: ClassVar[str]

    def __init__(self, format: str) -> None:
        self.format = format
        self.library()

    def library(self) -> Any:
        return import_extra(self.module, "netcdf", f"Writing {self.format}")

    @abstractmethod
    def create(self, path: Path, variables: list[Definition], attributes: dict[str, Any]) -> None:
        """Lay the file out, without holding or writing its data."""

    @abstractmethod
    def write(self, path: Path, name: str, region: Region, values: NDArray[Any]) -> None:
        """Write a region of a variable, and close the file so that another process may open it."""


class Netcdf4(Engine):
    formats = ("NETCDF4", "NETCDF4_CLASSIC", "NETCDF3_64BIT", "NETCDF3_CLASSIC")
    name, module = "netcdf4", "netCDF4"

    def create(self, path: Path, variables: list[Definition], attributes: dict[str, Any]) -> None:
        with self.library().Dataset(path, "w", format=self.format) as file:
            file.set_fill_off()
            file.setncatts(attributes)
            for dim, size in _sizes(variables).items():
                file.createDimension(dim, size)
            if self.format.startswith("NETCDF3"):
                # A header that outgrows its room makes the library move all the data behind it.
                file.room = " " * (_HEADER_BYTES_PER_VARIABLE * len(variables))
            for each in variables:
                fill, others = _split_fill(each)
                variable = file.createVariable(each.name, _type(each), each.dims, fill_value=fill)
                if "room" in file.ncattrs():
                    file.delncattr("room")
                variable.setncatts(others)

    def write(self, path: Path, name: str, region: Region, values: NDArray[Any]) -> None:
        with self.library().Dataset(path, "r+") as file:
            file.set_auto_maskandscale(False)
            file.set_auto_chartostring(False)
            file.variables[name][region or ...] = values if region else values[()]


class H5netcdf(Engine):
    formats = ("NETCDF4",)
    name, module = "h5netcdf", "h5netcdf.legacyapi"

    def create(self, path: Path, variables: list[Definition], attributes: dict[str, Any]) -> None:
        with self.library().Dataset(path, "w") as file:
            file.attrs.update(attributes)
            for dim, size in _sizes(variables).items():
                file.createDimension(dim, size)
            for each in variables:
                fill, others = _split_fill(each)
                variable = file.createVariable(each.name, _type(each), each.dims, fill_value=fill)
                variable.attrs.update(others)

    def write(self, path: Path, name: str, region: Region, values: NDArray[Any]) -> None:
        with self.library().Dataset(path, "r+") as file:
            file.variables[name][region] = values if region else values[()]


class Scipy(Engine):
    """SciPy holds a whole file in memory, so it writes only the header, and leaves room."""

    formats = ("NETCDF3_64BIT", "NETCDF3_CLASSIC")
    name, module = "scipy", "scipy.io"

    def create(self, path: Path, variables: list[Definition], attributes: dict[str, Any]) -> None:
        version = 1 + (self.format == "NETCDF3_64BIT")
        declared = [(each.name, each.dtype, each.dims, each.attributes) for each in variables]
        starts = write_netcdf3_header(path, version, _sizes(variables), declared, attributes)
        self._layout = {each.name: (starts[each.name], each.shape) for each in variables}

    def write(self, path: Path, name: str, region: Region, values: NDArray[Any]) -> None:
        start, shape = self._layout[name]
        values = values.astype(values.dtype.newbyteorder(">"))
        strides = [values.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        start += sum((at.start or 0) * step for at, step in zip(region, strides, strict=True))
        # From the last axis that is cut onwards, values lie side by side in the file.
        cut = max((axis for axis, size in enumerate(shape) if values.shape[axis] < size), default=0)
        with path.open("r+b") as file:
            for index in np.ndindex(values.shape[:cut]):
                file.seek(start + sum(at * step for at, step in zip(index, strides, strict=False)))
                file.write(values[(*index, ...)].tobytes())


_ENGINES: dict[str, type[Engine]] = {kind.name: kind for kind in (Scipy, Netcdf4, H5netcdf)}


def choose_engine(format: str, name: str | None) -> Engine:
    """Return the engine of this name or, by default, the first that can write the format."""
    able = [each for each, kind in _ENGINES.items() if format in kind.formats]
    if name is not None and name not in _ENGINES:
        raise InputError(f"engine: there is no '{name}'. {suggest(name, _ENGINES)}")
    if name is not None and name not in able:
        raise InputError(
            f"The engine {name} does not write {format}. Use {' or '.join(able)}, or the "
            f"format {' or '.join(_ENGINES[name].formats)}."
        )
    return _ENGINES[name or able[0]](format)


def _sizes(variables: list[Definition]) -> dict[str, int]:
    return {dim: n for each in variables for dim, n in zip(each.dims, each.shape, strict=True)}


def _type(variable: Definition) -> Any:
    return str if variable.dtype.kind == "O" else variable.dtype


def _split_fill(variable: Definition) -> tuple[Any, dict[str, Any]]:
    others = dict(variable.attributes)
    return others.pop("_FillValue", None), others
