"""One column of a table as a labelled array."""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, choose_from
from prefect_ensemble.io.tables.cells import bare_name, is_missing, loose_name, split_units
from prefect_ensemble.io.tables.dates import read_times
from prefect_ensemble.io.tables.frames import table_of_frame
from prefect_ensemble.io.tables.limits import MAX_TABLE_CELLS
from prefect_ensemble.io.tables.options import TableHints
from prefect_ensemble.io.tables.parts import TIME_NAMES, Parts, find_parts, named_parts
from prefect_ensemble.io.tables.reader import read_table
from prefect_ensemble.io.tables.source import TableSource
from prefect_ensemble.io.tables.table import Table
from prefect_ensemble.io.zones import spell_zone
from prefect_ensemble.study.inputs.reading import ORIGIN
from prefect_ensemble.study.inputs.rows import (
    ROW_KIND,
    advice_for_rows,
    kinds_of_rows,
    melted,
    row_labels,
    select_rows,
)
from prefect_ensemble.study.inputs.spec import InputSpec, Wanted
from prefect_ensemble.study.inputs.times import TIME_ADVICE
from prefect_ensemble.study.inputs.zones import in_utc
from prefect_ensemble.study.section import under

LISTED = "__listed"
"""A coordinate of a table that lacks some combinations of labels: true for those that it has."""
_OF_THE_DAY = ("date", "year", "month", "day", "doy")
SELECTED = "__selected"
"""An attribute: the keys of `select` that are already done with."""


def read_column(source: TableSource, spec: InputSpec, wanted: Wanted) -> xr.DataArray:
    """Read one column of a file. Its dimensions are the time and the columns that label rows."""
    dims, name = [*spec.select, *spec.rename, *wanted.dims], spec.variable or wanted.name
    expected = [name, *spec.time_names, *dims, *wanted.selectors]
    expected = [each for each in expected if not each.isdecimal()]
    table = read_table(source, TableHints(expected, usual=TIME_NAMES))
    if not any(table.names) and spec.variable is None and not spec.time:
        return _grid(table)
    return _column(table, spec, wanted)


def column_of_frame(
    frame: pd.DataFrame, source: TableSource, spec: InputSpec, wanted: Wanted
) -> xr.DataArray:
    """Take one column of a DataFrame as from a file. An index of dates is its time."""
    table, dates = table_of_frame(frame, source)
    if len(dates) == 1 and not spec.time and wanted.calendar:
        spec = spec.model_copy(
            update={"time": {"date": table.names[dates[0]] or str(dates[0] + 1)}}
        )
    return _column(table, spec, wanted)


def _column(table: Table, spec: InputSpec, wanted: Wanted) -> xr.DataArray:
    dims, name = [*spec.select, *spec.rename, *wanted.dims], spec.variable or wanted.name
    table, picked = _selected(melted(table, name), spec)
    column = table.column(spec.variable) if spec.variable else table.find(wanted.name)
    named = [table.column(each) for each in spec.time_names]
    keys = {dim: table.find(dim) for dim in dims if loose_name(dim) != "time"}
    spoken_for = (None, column, *named, *picked.values())
    labelling = {dim: key for dim, key in keys.items() if key not in spoken_for}
    taken = [key for key in [column, *labelling.values(), *picked.values()] if key is not None]
    parts = _time_parts(table, taken, spec, wanted)
    if column is None and len(parts) > 1 and not _free(table, [*taken, *parts.values()]):
        # As in a table of year and mm: the last column holds the values after all.
        column = max(parts.values())
        taken.append(column)
        parts = _time_parts(table, taken, spec, wanted)
    labels = {"time": read_times(table, parts, wanted.calendar)} if parts else {}
    labels |= {dim: _labels(table, key) for dim, key in labelling.items() if key is not None}
    taken += parts.values()
    # Exact names first: a model may have both k and K.
    headers = {split_units(header)[0] for header in table.names}
    for selector in sorted(wanted.selectors, key=lambda each: each not in headers):
        key = table.find(selector)
        if key is not None and key not in taken and _selects(table, key, labels, wanted):
            labels[selector] = _labels(table, key)
            taken.append(key)
    zone = None
    if parts:
        series = [each for dim, each in labels.items() if dim != "time"]
        labels["time"], zone = in_utc(table, parts, labels["time"], series, spec, wanted)
    elif spec.zone:
        raise InputError("zone needs a column of times. Name one with time, or remove it.")
    column = _only_column(table, taken) if column is None else column
    measured = [table.find(each) for each in wanted.measured]
    used = [*taken, column, *(key for key in measured if key is not None)]
    array = _spread(table, _values(table, column, wanted), labels, used)
    if len(parts) == 1 and array["time"].dtype.kind in "iuf":
        header, time_units = split_units(table.names[next(iter(parts.values()))])
        array["time"].attrs["units"] = time_units or header
    if parts.keys() == {"date", "time"} and not spec.time and not table.repeats([parts["date"]]):
        array["time"].attrs[TIME_ADVICE] = (
            f"If the column {table.key(parts['time'])} is no part of each row's time, add time: "
            f"{table.key(parts['date'])}."
        )
    header, units = split_units(table.names[column])
    origin = _origin(table, column, parts) + (f" in {spell_zone(zone)}" if zone else "")
    array.attrs = {ORIGIN: origin, SELECTED: list(picked)}
    return array.rename(header or name).assign_attrs({"units": units} if units else {})


def _selected(table: Table, spec: InputSpec) -> tuple[Table, dict[str, int]]:
    """Keep the rows that `select` asks for, and give the columns where it asks for one label."""
    with under("select"):
        columns = {name: table.column(name) for name in spec.select if loose_name(name) != "time"}
        table = select_rows(table, {at: spec.select[name] for name, at in columns.items()})
    return table, {name: at for name, at in columns.items() if not np.ndim(spec.select[name])}


def _time_parts(table: Table, taken: list[int], spec: InputSpec, wanted: Wanted) -> Parts:
    dated = wanted.calendar is not None
    if spec.time:
        return named_parts(table, spec.time, taken, dated)
    # A year that was selected is still the year of the months or days beside it.
    without_years = [at for at in taken if bare_name(table.names[at]) != "year"]
    parts = find_parts(table, without_years if dated else taken, dated)
    if len(parts) == 1 and set(parts.values()) <= set(taken):
        return {}
    day = {part: at for part, at in parts.items() if part in _OF_THE_DAY}
    if "hour" in parts and wanted.is_daily and not spec.shift and spec.fill != "interpolate":
        # The one row of a day stands for that day, whatever hour is noted beside it.
        hours = set(table.cells[:, parts["hour"]].tolist())
        is_a_note = len(hours) == 1 or ("date" in parts and not table.repeats(day.values()))
        if is_a_note and "24" not in hours and "minute" not in parts:
            return day
    return parts


def _origin(table: Table, column: int, parts: Parts) -> str:
    def spell(at: int) -> str:
        return f"'{table.names[at]}'" if table.names[at] else str(at + 1)

    roles = (spell(at) + ("" if len(parts) == 1 else f" ({part})") for part, at in parts.items())
    return f"column {spell(column)}" + (f", time from {', '.join(roles)}" if parts else "")


def _free(table: Table, taken: list[int]) -> list[int]:
    """List the columns that might hold the values."""
    others = [at for at in range(len(table.names)) if at not in taken]
    others = [at for at in others if table.names[at] or not any(table.names)]
    return [at for at in others if table.first(at)] or others


def _only_column(table: Table, taken: list[int]) -> int:
    others = _free(table, taken)
    if len(others) != 1:
        options = [split_units(table.names[at])[0] or str(at + 1) for at in others]
        raise InputError(f"say which column to read, with variable. {choose_from(options)}")
    return others[0]


def _grid(table: Table) -> xr.DataArray:
    ignored = [table.column(name) for name in table.form.ignore]
    columns = [table.values(at) for at in range(len(table.names)) if at not in ignored]
    values = np.stack(columns, axis=1).squeeze().astype(float)
    return xr.DataArray(values, attrs={ORIGIN: "a grid of numbers with no header"})


def _values(table: Table, column: int, wanted: Wanted) -> NDArray[Any]:
    if wanted.type is int:
        return table.values(column)
    if wanted.type is float or (wanted.type is not str and table.holds_numbers(column)):
        # Always floats, or a row appended later could change the type of those before it.
        return table.values(column).astype(float)
    text = table.text(column)
    absent = text == "" if wanted.type is str else [is_missing(cell) for cell in text]
    text[absent] = np.nan
    return text


def _labels(table: Table, column: int) -> NDArray[Any]:
    if (empty := table.cells[:, column] == "").any():
        place = table.place(int(empty.argmax()), column)
        raise InputError(f"{place} is empty. Give every row its label.")
    labels = row_labels(table, column)
    if labels.dtype.kind == "O" and table.holds_numbers(column):
        table.numbers(column)  # a word among numbers is a slip, which this names
    return labels


def _selects(table: Table, column: int, labels: dict[str, NDArray[Any]], wanted: Wanted) -> bool:
    """Whether a column with a parameter's name labels the rows, or is only more data."""
    if not table.holds_numbers(column):
        return True
    if labels:
        return bool(pd.DataFrame(labels).duplicated().any())
    is_array = wanted.dims or wanted.type is np.ndarray
    return not is_array or len(set(table.cells[:, column])) < len(table.lines)


def _spread(
    table: Table, values: NDArray[Any], labels: dict[str, NDArray[Any]], used: list[int]
) -> xr.DataArray:
    """Reshape a row for each combination of labels into a dimension for each kind of label."""
    if not labels:
        return xr.DataArray(values)
    if list(labels) == ["time"]:
        # A time that comes twice matters only if the clock uses it, which is decided later.
        kinds = kinds_of_rows(table, labels["time"], used)
        array = xr.DataArray(values, labels, ["time"])
        return array if kinds is None else array.assign_coords({ROW_KIND: ("time", kinds)})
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
        kinds, remedy = kinds_of_rows(table, cells, used), "Remove one."
        if kinds is not None and kinds[first] != kinds[again]:
            remedy = advice_for_rows(kinds[first], kinds[again], may_repeat=False)
        raise InputError(
            f"{table.source.row_word}s {table.lines[first]} and {table.lines[again]} have the same "
            f"{' and '.join(labels)}. {remedy}"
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
