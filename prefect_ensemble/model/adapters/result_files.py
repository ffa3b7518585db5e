"""Reading the files that a program wrote.

Tables are read strictly. The reader for people's tables passes over titles, units and totals, which
in a program's output could only be results or faults.
"""

import contextlib
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import import_extra, suggest
from prefect_ensemble.model.netcdf_lock import NETCDF_LOCK
from prefect_ensemble.model.values import parse_number

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


def read_results(folder: Path, files: Mapping[str, str | None]) -> "xr.Dataset":
    """`files` gives, for each, the column that labels its rows."""
    import xarray as xr

    datasets = []
    for name, column in files.items():
        try:
            datasets.append(_read(folder / name, column))
        except (OSError, ValueError) as error:
            raise ValueError(f"The result {name} cannot be read: {error}") from None
    try:
        return xr.merge(datasets, compat="equals", join="exact")
    except ValueError as error:
        raise ValueError(f"{' and '.join(files)} use one name for two things: {error}") from None


def _read(path: Path, column: str | None) -> "xr.Dataset":
    import xarray as xr

    with path.open("rb") as file:
        signature = file.read(4)
    if signature == b"\x89HDF":
        import_extra("netCDF4", "netcdf", "A NetCDF 4 result")
    elif signature not in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
        return _read_table(path, column)
    with NETCDF_LOCK:
        # Times stay numbers beside their units, which is how the store keeps them too.
        return xr.load_dataset(path, decode_times=False, decode_timedelta=False)


def _read_table(path: Path, column: str | None) -> "xr.Dataset":
    import xarray as xr

    table = _cells(path)
    columns = {
        str(name).strip(): _column(table[name].to_numpy(object))
        for name in table.columns
        if not str(name).startswith("Unnamed: ")
    }
    if not len(table):
        raise ValueError("it has no rows below its header.")
    if column is None and len(table) == 1:
        return xr.Dataset({name: values[0] for name, values in columns.items()})
    if column is not None and column not in columns:
        raise ValueError(f"it has no column '{column}'. {suggest(column, columns)}")
    return xr.Dataset({name: (column or f"{path.stem}_row", v) for name, v in columns.items()})


def _cells(path: Path) -> "pd.DataFrame":
    import pandas as pd

    comment = first = ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for line in filter(None, map(str.strip, file)):
            if not line.startswith("#"):
                first = line
                break
            comment = line.lstrip("# ")
    separator = next((mark for mark in ",;\t" if mark in first), None)
    names = None
    if first and _column(np.array(first.split(separator), object)).dtype.kind == "f":
        names = comment.split(separator)  # as numpy.savetxt writes a header
        if len(names) != len(first.split(separator)):
            raise ValueError("it starts with numbers. Put a row with the columns' names above.")
    try:
        # Otherwise the values of a row with a cell too many would go under the wrong names.
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            return pd.read_csv(
                path,
                sep=separator or r"\s+",
                names=names,
                comment="#",
                index_col=False,
                skipinitialspace=True,
                dtype=str,  # not every version of pandas reads the last bit of a float correctly
                encoding_errors="replace",
            )
    except pd.errors.ParserWarning:
        raise ValueError(
            "its rows have more cells than its header. Name every column; in R, write it with "
            "row.names = FALSE."
        ) from None


def _column(values: NDArray[Any]) -> NDArray[Any]:
    """Numbers become floats, as a program may print 0 for one member and 0.5 for the next."""
    with contextlib.suppress(ValueError):
        return values.astype(float)
    try:
        return np.array([parse_number(str(each)) for each in values], float)
    except ValueError:
        return np.array([each.strip() if isinstance(each, str) else "" for each in values])
