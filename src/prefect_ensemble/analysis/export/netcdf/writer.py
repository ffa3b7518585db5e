"""Pieces are read side by side, and written in turn under a lock."""

import contextlib
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from prefect_ensemble.analysis.export.netcdf.engines import Definition, Engine, choose_engine
from prefect_ensemble.analysis.export.source import (
    EXACT_IN_A_FLOAT,
    ExportPiece,
    ExportSource,
    ExportVariable,
    Region,
    extremes,
)
from prefect_ensemble.analysis.export.workers import Workers
from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.model.netcdf_lock import NETCDF_LOCK

_LARGEST_IN_NETCDF3 = 2**31 - 4
_NAME = re.compile(r"[\w\x80-\U0010ffff](.*\S)?")
_INT32 = np.iinfo(np.int32)


class NetcdfWriter:
    def __init__(self, source: ExportSource, format: str, engine: str | None) -> None:
        self._engine = choose_engine(format, engine)
        for name in (name for field in source.fields for name in (field.name, *field.dims)):
            if not _NAME.fullmatch(name):
                raise InputError(
                    f"NetCDF cannot hold the name {name!r}: one must start with a letter or digit, "
                    "and not end in a space. Leave that variable out, or choose another format."
                )
        self.source, self._format = source.without_complex_numbers(), format

    def write(self, path: Path, workers: Workers) -> None:
        source = self.source
        definitions = {field.name: self._define(field, workers) for field in source.fields}
        if self._format.startswith("NETCDF3"):
            _check_sizes(list(definitions.values()), self._format)
        attributes = _attributes(source.root_attributes)
        with NETCDF_LOCK:
            self._engine.create(path, list(definitions.values()), attributes)
        pieces = [piece for field in source.fields for piece in source.pieces(field)]
        workers.copy(pieces, _Sink(path, self._engine, definitions))

    def _define(self, field: ExportVariable, workers: Workers) -> Definition:
        dtype, dims, shape = field.filled_dtype, field.dims, field.shape
        attributes = _attributes(self.source.attributes_of(field))
        is_classic = self._format != "NETCDF4"
        if dtype.kind == "b":
            # xarray's convention, by which it restores the type.
            dtype, attributes = np.dtype("i1"), attributes | {"dtype": "bool"}
        elif dtype.kind == "f":
            dtype = np.promote_types(dtype, "f4")
        elif is_classic and dtype.kind == "O":
            width = max(self._extremes(field, workers)[1], 1)
            dtype, dims, shape = np.dtype("S1"), (*dims, f"string{width}"), (*shape, width)
            attributes["_Encoding"] = "utf-8"
        elif is_classic and (dtype.kind == "u" or dtype.itemsize > 4):
            dtype = self._classic_number(field, *self._extremes(field, workers))
        if field.has_gaps and dtype.kind == "f":
            attributes["_FillValue"] = np.nan
        for name in attributes.keys() & {"_FillValue", "flag_values"}:
            attributes[name] = np.asarray(attributes[name], dtype)[()]
        return Definition(field.name, dims, shape, dtype, attributes)

    def _extremes(self, field: ExportVariable, workers: Workers) -> tuple[int, int]:
        found = [(0, 0), *workers.map(_measure, self.source.pieces(field))]
        return min(low for low, _ in found), max(high for _, high in found)

    def _classic_number(self, field: ExportVariable, low: int, high: int) -> np.dtype[Any]:
        if _INT32.min <= low and high <= _INT32.max:
            return np.dtype("i4")
        if max(-low, high) <= EXACT_IN_A_FLOAT:
            return np.dtype("f8")
        raise InputError(
            f"'{field.name}' holds integers too large for {self._format}. Use the format NETCDF4."
        )


@dataclass(frozen=True)
class _Sink:
    path: Path
    engine: Engine
    definitions: dict[str, Definition]

    def write(self, field: ExportVariable, region: Region, values: NDArray[Any]) -> None:
        definition = self.definitions[field.name]
        if definition.dtype.kind == "S":
            width = definition.shape[-1]
            encoded = np.array([text.encode() for text in values.flat], f"S{width}")
            values, region = (
                encoded.view("S1").reshape(*values.shape, width),
                (*region, slice(width)),
            )
        values = values.astype(definition.dtype, copy=False)
        with sole_writer(self.path), NETCDF_LOCK:
            self.engine.write(self.path, field.name, region, values)


@contextlib.contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Lock a file for one writer.

    A writer that dies frees the lock but may leave the file torn, so its mark remains.
    """
    mark = path.with_name(f"{path.name}.writing")
    with FileLock(path.with_name(f"{path.name}.lock"), thread_local=False):
        try:
            mark.touch(exist_ok=False)
        except FileExistsError:
            raise EnsembleError(
                "A worker did not finish its turn at the file, so nothing was written. It died, "
                "or the disk is full, or its locks do not span machines. Export again."
            ) from None
        yield
        mark.unlink()


def _measure(piece: ExportPiece) -> tuple[int, int]:
    """Return the extremes of the values or, for text, of their lengths in bytes."""
    values = piece.filled()
    if values.dtype.kind == "O":
        values = np.array([len(text.encode()) for text in values.flat], int)
    return extremes(values)


def _check_sizes(definitions: list[Definition], format: str) -> None:
    sizes = {each.name: math.prod(each.shape) * each.dtype.itemsize for each in definitions}
    if format == "NETCDF3_CLASSIC":
        sizes["all variables together"] = sum(sizes.values()) + 2**20  # and the header
    for name, size in sizes.items():
        if not 0 < size <= _LARGEST_IN_NETCDF3:
            raise InputError(
                f"{name} would take {size:,} bytes, and {format} holds from 1 to "
                f"{_LARGEST_IN_NETCDF3:,}. Use the format NETCDF4."
            )


def _attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """Every NetCDF format holds text, and lists of 32-bit integers or floats. The rest is JSON."""

    def convert(value: Any) -> Any:
        items = value if isinstance(value, list) else [value]
        if items and all(type(each) is int and abs(each) <= _INT32.max for each in items):
            return np.asarray(value, "i4")[()]
        if items and all(
            type(each) is float or (type(each) is int and abs(each) <= EXACT_IN_A_FLOAT)
            for each in items
        ):
            return np.asarray(value, "f8")[()]
        return value if isinstance(value, str) else json.dumps(value)

    return {name: convert(value) for name, value in attributes.items()}
