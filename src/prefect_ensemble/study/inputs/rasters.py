"""ESRI ASCII grids and GeoTIFF files, with their rows in the file's order: north first."""

import itertools
import math
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, import_extra
from prefect_ensemble.io.missing import MissingMarks
from prefect_ensemble.io.tables.numbers import decimal_mark, read_numbers
from prefect_ensemble.io.tables.source import TableSource
from prefect_ensemble.study.inputs.spec import InputSpec, Wanted

MAX_RASTER_CELLS = 2**28
_KEY = re.compile(
    r"\s*(ncols|nrows|[xy]llcorner|[xy]llcenter|cellsize|d[xy]|nodata_value)\s+(\S+)\s*", re.I
)
_MOST_KEYS = 8


def read_raster(source: TableSource, spec: InputSpec, wanted: Wanted) -> xr.DataArray | None:
    """Read an ESRI ASCII grid or a GeoTIFF. Returns None for any other file."""
    if source.format == "TIFF":
        array = _geotiff(source.path)
    elif source.format == "text" and (header := _ascii_header(source)):
        array = _ascii_grid(source, header)
    else:
        return None
    if {"x", "y"} <= {*wanted.dims, *spec.select, *spec.rename} or spec.reverse:
        return array
    # A model that has other names for the two gets rows, then columns.
    array = array.drop_vars(["x", "y"], errors="ignore")
    if len(wanted.dims) < 2:
        array = array.squeeze()
    plane = [dim for dim in array.dims if dim != "band"]
    return array.rename({dim: f"dim_{axis}" for axis, dim in enumerate(plane)})


def _ascii_header(source: TableSource) -> dict[str, str]:
    with source.lines() as (lines, _):
        keys = itertools.takewhile(bool, map(_KEY.fullmatch, itertools.islice(lines, _MOST_KEYS)))
        header = {key[1].lower(): key[2] for key in keys if key}
    return header if {"ncols", "nrows"} <= header.keys() else {}


def _ascii_grid(source: TableSource, header: dict[str, str]) -> xr.DataArray:
    with source.lines() as (lines, _):
        rows = [line.split() for line in itertools.islice(lines, len(header), None)]
    cells = np.array([*header.values(), *itertools.chain(*rows)], np.dtypes.StringDType())
    numbers = read_numbers(cells, source.form.decimal or decimal_mark(cells) or ".").astype(float)
    keys, values = dict(zip(header, numbers.tolist(), strict=False)), numbers[len(header) :]
    shape = keys["nrows"], keys["ncols"]
    if values.size != math.prod(shape) or min(shape) < 1:
        raise InputError(
            f"the grid has {values.size:,} values, but its header promises {shape[0]:g} rows of "
            f"{shape[1]:g}. Check that the file is whole."
        )
    if "nodata_value" in keys and not source.form.trusts_numbers:
        values = MissingMarks((keys["nodata_value"],)).apply(values)
    coords = {}
    for dim, count in zip("yx", shape, strict=True):
        size = keys.get(f"d{dim}", keys.get("cellsize", 1))
        first = keys.get(f"{dim}llcenter", keys.get(f"{dim}llcorner", 0) + size / 2)
        coords[dim] = first + size * np.arange(count)
    coords["y"] = coords["y"][::-1]
    return xr.DataArray(values.reshape(int(shape[0]), -1), coords, ["y", "x"])


def _geotiff(path: Path) -> xr.DataArray:
    rasterio = import_extra("rasterio", "raster", "Reading a TIFF raster")
    try:
        # About a plain TIFF, which has no coordinates.
        with warnings.catch_warnings(action="ignore"), rasterio.open(path, driver="GTiff") as file:
            if (cells := file.count * math.prod(file.shape)) > MAX_RASTER_CELLS:
                raise InputError(
                    f"the raster has {cells:,} cells, and the limit is {MAX_RASTER_CELLS:,}. Cut "
                    "it down, or save it as NetCDF or Zarr."
                )
            masked, place, units = file.read(masked=True), file.transform, file.units[0]
            scales, offsets = (np.reshape(each, (-1, 1, 1)) for each in (file.scales, file.offsets))
    except rasterio.errors.RasterioError as error:
        raise InputError(
            f"this TIFF cannot be read ({error}). Unpack it, or save it again."
        ) from None
    values: NDArray[Any] = (
        np.where(masked.mask, np.nan, masked) if masked.mask.any() else masked.data
    )
    if (scales != 1).any() or offsets.any():
        values = values * scales + offsets
    bands, rows, columns = values.shape
    coords = {"band": np.arange(1, bands + 1)}
    if not place.is_identity and not (place.b or place.d):
        coords["y"] = place.f + place.e * (np.arange(rows) + 0.5)
        coords["x"] = place.c + place.a * (np.arange(columns) + 0.5)
    array = xr.DataArray(
        values, coords, ["band", "y", "x"], attrs={"units": units} if units else {}
    )
    return array if bands > 1 else array.squeeze("band", drop=True)
