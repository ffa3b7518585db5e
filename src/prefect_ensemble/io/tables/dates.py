"""The time column of a table: which it is, and the dates or numbers that it holds."""

import contextlib
import datetime
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.dates import (
    STANDARD_CALENDAR,
    Date,
    as_dates,
    parse_date,
    split_time_of_day,
)
from prefect_ensemble.io.tables.cells import bare_name, is_date, is_missing, is_time_of_day
from prefect_ensemble.io.tables.table import Table

_PARTS = ("year", "month", "day", "hour", "minute", "second")
_TIME_WORDS = ("time", "date", "datetime", "timestamp", "yyyymmdd")
TIME_NAMES = (*_TIME_WORDS, "t", "step", *_PARTS, *(f"{part}s" for part in _PARTS))

_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,\s]+", re.IGNORECASE)
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d\d|\d{4})")
_MONTH_NAMED = re.compile(r"(\d\d?)[-/ ]?([a-zA-Z]{3,})[-/ ]?(\d\d|\d{4})")
_COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)(?:[T\s]?(\d\d):?(\d\d):?(\d\d)?Z?)?")
_ISO = re.compile(r"\d{4}-\d\d-\d\d")


def find_time_columns(table: Table, taken: Sequence[int], calendar: str | None) -> list[int]:
    """The columns that together give each row's time, if any. `calendar` is None for numbers."""
    names = {i: bare_name(name) for i, name in enumerate(table.names) if i not in taken}
    first = {
        i: next((cell for cell in table.cells[:, i] if not is_missing(cell)), "") for i in names
    }
    dates = [i for i in names if is_date(first[i])]
    hours = [i for i in names if is_time_of_day(first[i])]
    named = [i for i in names if names[i] in TIME_NAMES and i not in dates + hours]
    if calendar:
        by_name = {names[i]: i for i in named}
        parts = [by_name[part] for part in _PARTS if part in by_name]
        if not dates and len(parts) > 1 and tuple(names[i] for i in parts) == _PARTS[: len(parts)]:
            return parts
    found = (dates or named) if calendar else (named or dates)
    found = [i for i in found if names[i] in _TIME_WORDS] or found
    if len(found) > 1:
        options = " or ".join(f"'{table.names[i]}'" for i in found)
        raise InputError(
            f"the time could be in {options}. Say which, as in time: {table.names[found[0]]}."
        )
    return found + hours[:1] if found else []


def read_times(table: Table, columns: Sequence[int], calendar: str | None) -> NDArray[Any]:
    """Each row's label: a number, a datetime64 in UTC, or a cftime date where none fits."""
    cells = _joined(table, columns)
    if "" in cells:
        place = table.place(cells.index(""), columns[0])
        raise InputError(f"{place} is empty. Give every row its time.")
    pattern = table.form.date_format
    if pattern and " since " in pattern:
        return _counted_from(pattern, table.numbers(columns[0]), calendar)
    if not (calendar or pattern or is_date(cells[0])):
        return table.numbers(columns[0])
    if pattern or _ISO.match(cells[0]):
        # Many times faster than what follows, which also finds the line at fault.
        with contextlib.suppress(ValueError, re.error):
            stamps = pd.to_datetime(cells, format=pattern or "ISO8601", utc=True)
            if not stamps.hasnans:
                return stamps.tz_localize(None).to_numpy()
    return _read_dates(table, columns[0], cells, calendar or STANDARD_CALENDAR)


def _joined(table: Table, columns: Sequence[int]) -> list[str]:
    rows: list[list[str]] = table.cells[:, list(columns)].tolist()
    names = tuple(bare_name(table.names[i]) for i in columns)
    if len(names) == 1 or names != _PARTS[: len(names)] or table.form.date_format:
        return [" ".join(row).strip() for row in rows]
    defaults = ["", "1", "1", "0", "0", "0"][len(names) :]
    return ["{}-{:0>2}-{:0>2} {:0>2}:{:0>2}:{:0>2}".format(*row, *defaults) for row in rows]


def _counted_from(units: str, counts: NDArray[Any], calendar: str | None) -> NDArray[Any]:
    dates = as_dates(counts, {"units": units, "calendar": calendar or "standard"})
    if dates is None:
        raise InputError(
            f"the times do not fit date_format: {units}. Give one such as days since 1899-12-30."
        )
    return dates


def _read_dates(table: Table, column: int, cells: list[str], calendar: str) -> NDArray[Any]:
    pattern = table.form.date_format
    dayfirst = bool(pattern) or _is_day_first(table, column, cells)
    days: dict[str, Date] = {}
    dates = []
    for row, cell in enumerate(cells):
        try:
            if pattern:
                dates.append(parse_date(datetime.datetime.strptime(cell, pattern)))
                continue
            compact = _COMPACT.fullmatch(cell)
            spelt = "{}-{}-{} {}:{}:{}".format(*compact.groups("00")) if compact else cell
            day, second = split_time_of_day(spelt)
            if day not in days:
                days[day] = _read_day(day, dayfirst)
            dates.append(days[day]._replace(second=round(second)))
        except (ValueError, re.error):
            remedy = (
                f"does not fit date_format: {pattern}. Correct one of them"
                if pattern
                else "is not a date. Write it as 2012-01-31 06:00, or give a date_format such as "
                "'%Y%j', 'seconds since 1970-01-01' or (for a spreadsheet) 'days since 1899-12-30'"
            )
            raise InputError(f"{table.place(row, column)}: {cell!r:.60} {remedy}.") from None
    moments: list[Any] = []
    # Real dates suit a clock of any calendar. Only a table with 30 February needs the clock's.
    for candidate in dict.fromkeys([STANDARD_CALENDAR, calendar]):
        moments = []
        with contextlib.suppress(ValueError, OverflowError):
            for date in dates:
                moments.append(date.in_calendar(candidate))
            return np.array(moments, "M8[us]" if candidate == STANDARD_CALENDAR else object)
    raise InputError(
        f"{table.place(len(moments), column)}: there is no date {cells[len(moments)]}. Correct "
        "it, or give the clock the table's calendar, as in calendar: 360_day."
    )


def _is_day_first(table: Table, column: int, cells: list[str]) -> bool:
    """One date such as 31/01/2012 settles the order for the whole column."""
    if table.form.dayfirst is not None:
        return table.form.dayfirst
    doubtful = None
    for row, cell in enumerate(cells):
        if date := _YEAR_LAST.match(_WEEKDAY.sub("", cell)):
            first, second = int(date[1]), int(date[3])
            if max(first, second) > 12:
                return first > 12
            # Nobody writes the month first between points.
            if doubtful is None and first != second and date[2] != ".":
                doubtful = row
    if doubtful is not None:
        raise InputError(
            f"{table.place(doubtful, column)}: '{cells[doubtful]}' could be day first or month "
            "first, and no other row settles it. Add dayfirst: true or dayfirst: false beside file."
        )
    return True


def _read_day(text: str, dayfirst: bool) -> Date:
    text = _WEEKDAY.sub("", text)
    if date := _YEAR_LAST.fullmatch(text):
        day, month = (date[1], date[3]) if dayfirst else (date[3], date[1])
        return Date(_full_year(date[4]), int(month), int(day), 0)
    if re.fullmatch(r"\d{4}", text):
        return Date(int(text), 1, 1, 0)
    if date := _MONTH_NAMED.fullmatch(text):
        text = f"{date[1]} {date[2]} {_full_year(date[3])}"
    return parse_date(text)


def _full_year(digits: str) -> int:
    return int(digits) if len(digits) == 4 else datetime.datetime.strptime(digits, "%y").year
