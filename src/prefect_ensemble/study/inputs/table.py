"""One column of a table as a labelled array."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.tables.cells import is_missing, split_units
from prefect_ensemble.io.tables.dates import TIME_NAMES, find_time_columns, read_times
from prefect_ensemble.io.tables.options import Purpose
from prefect_ensemble.io.tables.reader import MAX_TABLE_CELLS, read_table
from prefect_ensemble.io.tables.table import Table
from prefect_ensemble.study.inputs.spec import InputSpec, Wanted

LISTED = "__listed"
"""A coordinate of a table that lacks some combinations of labels: true for those that it has."""
_LEADING_ZERO = re.compile(r"0\d")


def read_column(path: Path, spec: InputSpec, wanted: Wanted) -> xr.DataArray:
    """The column's dimensions are the time and the other columns that label its rows."""
    dims = [*spec.select, *spec.rename, *wanted.dims]
    expected = [spec.variable or wanted.name, *spec.time, *TIME_NAMES, *dims, *wanted.selectors]
    table = read_table(path, Purpose(expected), spec)
    if not any(table.names) and spec.variable is None:
        return _grid(table)
    column = table.column(spec.variable) if spec.variable else table.find(wanted.name)
    times = [table.column(name) for name in spec.time]
    keys = {dim: table.find(dim) for dim in dims if dim != "time"}
    labelling = {dim: key for dim, key in keys.items() if key not in (None, column, *times)}
    taken = [key for key in [column, *labelling.values()] if key is not None]
    times = times or find_time_columns(table, taken, wanted.calendar)
    labels = {"time": read_times(table, times, wanted.calendar)} if times else {}
    labels |= {dim: _labels(table, key) for dim, key in labelling.items() if key is not None}
    taken += times
    # Exact names first: a model may have both k and K.
    headers = {split_units(header)[0] for header in table.names}
    for name in sorted(wanted.selectors, key=lambda name: name not in headers):
        key = table.find(name)
        if key is not None and key not in taken and _selects(table, key, labels, wanted):
            labels[name] = _labels(table, key)
            taken.append(key)
    if column is None:
        others = [i for i, name in enumerate(table.names) if name and i not in taken]
        if len(others) != 1:
            options = ", ".join(split_units(table.names[i])[0] for i in others[:20])
            raise InputError(f"say which column to read, with variable. Choose from: {options}.")
        (column,) = others
    array = _spread(table, _values(table, column, wanted), labels)
    name, units = split_units(table.names[column])
    if len(times) == 1 and array["time"].dtype.kind in "iuf":
        header, time_units = split_units(table.names[times[0]])
        array["time"].attrs["units"] = time_units or header
    return array.rename(name).assign_attrs({"units": units} if units else {})


def _grid(table: Table) -> xr.DataArray:
    columns = [table.numbers(column) for column in range(len(table.names))]
    return xr.DataArray(np.stack(columns, axis=1).squeeze().astype(float))


def _values(table: Table, column: int, wanted: Wanted) -> NDArray[Any]:
    if wanted.type is int:
        return table.numbers(column)
    if wanted.type is float or (wanted.type is not str and table.holds_numbers(column)):
        # Always floats, or a row appended later could change the type of those before it.
        return table.numbers(column).astype(float)
    text = table.text(column)
    absent = text == "" if wanted.type is str else [is_missing(cell) for cell in text]
    text[absent] = np.nan
    return text


def _labels(table: Table, column: int) -> NDArray[Any]:
    text = table.text(column)
    if (text == "").any():
        place = table.place(int((text == "").argmax()), column)
        raise InputError(f"{place} is empty. Give every row its label.")
    # Station 007 is a name.
    if table.holds_numbers(column) and not any(map(_LEADING_ZERO.match, set(text))):
        return table.numbers(column)
    return text


def _selects(table: Table, column: int, labels: dict[str, NDArray[Any]], wanted: Wanted) -> bool:
    """Whether a column with a parameter's name labels the rows, or is only more data."""
    if not table.holds_numbers(column):
        return True
    if labels:
        return bool(pd.DataFrame(labels).duplicated().any())
    is_array = wanted.dims or wanted.type is np.ndarray
    return not is_array or len(set(table.cells[:, column])) < len(table.lines)


def _spread(table: Table, values: NDArray[Any], labels: dict[str, NDArray[Any]]) -> xr.DataArray:
    """From one row for each combination of labels to one dimension for each kind of label."""
    if not labels:
        return xr.DataArray(values)
    if list(labels) == ["time"]:
        # A time that comes twice matters only if the clock uses it, which is decided later.
        return xr.DataArray(values, labels, ["time"])
    codes, coords = [], {}
    for dim, column in labels.items():
        positions, coords[dim] = pd.factorize(column, use_na_sentinel=False)
        codes.append(positions)
    shape = [len(unique) for unique in coords.values()]
    if math.prod(shape) > MAX_TABLE_CELLS:
        raise InputError(
            f"the columns {' and '.join(labels)} span {math.prod(shape):,} combinations, and the "
            f"limit is {MAX_TABLE_CELLS:,}. Save the data as NetCDF or Zarr."
        )
    cells = np.ravel_multi_index(codes, shape)
    if (repeats := pd.Index(cells).duplicated()).any():
        again = int(repeats.argmax())
        first = int((cells == cells[again]).argmax())
        raise InputError(
            f"lines {table.lines[first]} and {table.lines[again]} have the same "
            f"{' and '.join(labels)}. Remove one, or name the column that tells them apart "
            "under select."
        )
    if len(cells) == math.prod(shape):
        spread = np.empty(shape, values.dtype)
    else:
        spread = np.full(shape, np.nan, np.result_type(values, float))
    spread.flat[cells] = values
    array = xr.DataArray(spread, coords, list(coords))
    if len(cells) < spread.size:
        listed = np.zeros(shape, bool)
        listed.flat[cells] = True
        array.coords[LISTED] = array.dims, listed
    return array
