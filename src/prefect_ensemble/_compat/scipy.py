"""SciPy's NetCDF writer holds a whole file in memory, and has no public way to write less."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

Attributes = Mapping[str, Any]


def write_netcdf3_header(
    path: Path,
    version: int,
    sizes: Mapping[str, int],
    variables: Iterable[tuple[str, Any, tuple[str, ...], Attributes]],
    attributes: Attributes,
) -> dict[str, int]:
    """Leave room for each (name, dtype, dims, attributes), and return where its values start."""
    from scipy.io import netcdf_file

    starts: dict[str, int] = {}

    def leave_room(file: Any, name: str) -> None:
        variable, start = file.variables[name], file.fp.tell()
        starts[name.encode("latin-1").decode()] = start
        file.fp.seek(variable._begin)
        file._pack_begin(start)
        file.fp.truncate(file.fp.seek(start + variable._vsize))

    header_only = type("HeaderOnly", (netcdf_file,), {"_write_var_data": leave_room})
    with header_only(os.fspath(path), "w", version=version) as file:
        # Not by setattr, where an attribute called `mode` or `shape` would break the object.
        file._attributes.update(_as_bytes(attributes))
        for dim, size in sizes.items():
            file.createDimension(_as_latin_1(dim), size)
        for name, dtype, dims, its_attributes in variables:
            variable = file.createVariable(_as_latin_1(name), dtype, tuple(map(_as_latin_1, dims)))
            variable._attributes.update(_as_bytes(its_attributes))
    return starts


def _as_latin_1(name: str) -> str:
    """NetCDF's names are UTF-8, and SciPy encodes them as Latin-1."""
    return name.encode().decode("latin-1")


def _as_bytes(attributes: Attributes) -> dict[str, Any]:
    return {
        _as_latin_1(name): value.encode() if isinstance(value, str) else value
        for name, value in attributes.items()
    }
