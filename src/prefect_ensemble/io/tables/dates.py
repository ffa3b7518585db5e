"""The times in a table's columns, as dates or numbers."""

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
    add_seconds,
    as_dates,
    month_number,
    months_as_dates,
    parse_date,
    split_time_of_day,
)
from prefect_ensemble.io.tables.cells import bare_name, is_date, split_units, start_of
from prefect_ensemble.io.tables.parts import RANGES, Parts
from prefect_ensemble.io.tables.table import Table
from prefect_ensemble.io.zones import ZONE_EXAMPLES, parse_zone, to_utc

_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,\s]+", re.IGNORECASE)
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d\d|\d{4})")
_MONTH_NAMED = re.compile(r"(\d\d?)[-/ ]?([a-zA-Z]{3,})[-/ ]?(\d\d|\d{4})")
_COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)(?:[T\s]?(\d\d)(?::?(\d\d):?(\d\d)?)?Z?)?")
_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_ISO_WEEK = re.compile(r"(\d{4})-?W(\d\d)")
_YEAR_AND_NUMBER = re.compile(r"(\d{4})[-/_ ]?[wW]?(\d\d?)")
_WEEKS = re.compile(r"week|wk|woche|kw$|semaine|semana")
_OTHER_PERIODS = re.compile(r"quart|qtr|trimest|semest|dekad|pentad")
_OWN_OFFSET = re.compile(
    r".*(:\d\d(\.\d+)?( ?[ap]m)? ?([-+][\d:]+|(?![ap]m)[a-z]+)|\dZ)", re.IGNORECASE
)
_SECONDS = {"hour": 3600, "minute": 60, "second": 1}
# Elsewhere these names are ambiguous. The USGS's column tz_cd means the zones of the USA.
_USGS_ZONES = {"CST": "-6", "AST": "-4", "ADT": "-3", "SST": "-11", "GST": "+10", "ChST": "+10"}


def read_times(table: Table, parts: Parts, calendar: str | None) -> NDArray[Any]:
    """Read each row's time as a number, a datetime64, or else a date of cftime's.

    A time is in UTC if its cell holds an offset. Others are still in the table's own zone.
    """
    for column in parts.values():
        if (empty := table.cells[:, column] == "").any():
            place = table.place(int(empty.argmax()), column)
            raise InputError(f"{place} is empty. Give every row its time.")
    column = parts.get("date", parts.get("year", 0))
    name, units = split_units(table.names[column])
    pattern = table.form.date_format or ("%Y%m" if bare_name(name) == "yyyymm" else None)
    if calendar and not pattern and " since " in (units or "") and table.holds_numbers(column):
        pattern = units
    if len(parts) == 1 and not (calendar or pattern or is_date(table.cells[0, column])):
        return table.numbers(column)
    calendar = calendar or STANDARD_CALENDAR
    if "date" in parts and not pattern:
        _refuse_other_than_months(table, column)
    if pattern and " since " in pattern:
        days = _counted_from(pattern, table.numbers(column), calendar)
    elif pattern and (parts.keys() & {"year", "month", "day"} or re.search("%[HIRTX]", pattern)):
        spelt = [at for part, at in parts.items() if part != "zone"]
        cells = [" ".join(row) for row in table.cells[:, spelt].tolist()]
        days = _dates(table, column, cells, pattern, calendar)
        parts = {part: at for part, at in parts.items() if part == "zone"}
    elif "date" in parts:
        cells = table.cells[:, column].tolist()
        cells = cells if start_of(cells[0]) == cells[0] else list(map(start_of, cells))
        days = _dates(table, column, cells, pattern, calendar)
    else:
        days = _from_parts(table, parts, calendar)
    return add_seconds(days, _seconds_of_day(table, parts))


def has_own_offsets(table: Table, parts: Parts) -> bool:
    """Whether the cells of the times say how far they are from UTC."""
    cell = table.first(parts.get("time", parts.get("date", parts.get("year", 0))))
    return bool(_OWN_OFFSET.fullmatch(start_of(cell))) or "%z" in (table.form.date_format or "")


def by_column_of_zones(
    table: Table, column: int, local: NDArray[Any], series: Sequence[NDArray[Any]]
) -> NDArray[Any]:
    """Convert each row's time to UTC from the zone that this column names."""
    cells, times = table.cells[:, column], local.copy()
    aliases = _USGS_ZONES if bare_name(table.names[column]) == "tzcd" else {}
    for name in set(cells.tolist()):
        rows = cells == name
        try:
            zone = parse_zone(aliases.get(name, name))
        except InputError:
            raise InputError(
                f"{table.place(int(rows.argmax()), column)}: the time zone {name!r:.60} gives no "
                f"single offset from UTC. Add ignore: [{table.key(column)}], and {ZONE_EXAMPLES}."
            ) from None
        times[rows] = to_utc(local[rows], zone, [labels[rows] for labels in series])
    return times


def _refuse_other_than_months(table: Table, column: int) -> None:
    """Refuse to read 2001-03 as March in a column of weeks or quarters."""
    name, cell = table.names[column].lower(), table.first(column)
    if not _YEAR_AND_NUMBER.fullmatch(cell) or _ISO_WEEK.fullmatch(cell):
        return
    if _WEEKS.search(name):
        raise _which_weeks(table, column, column)
    if _OTHER_PERIODS.search(name):
        raise InputError(
            f"{table.place(0, column)}: {cell} would be read as a month. Write each period's "
            "first day, as in 2012-04-01, or add date_format: '%Y-%m' if these are months."
        )


def _which_weeks(table: Table, *columns: int) -> InputError:
    year, week = map(table.key, columns)
    return InputError(
        f"weeks are counted in two ways. Add time: {{year: {year}, isoweek: {week}}} if they "
        f"start on Monday, or time: {{year: {year}, epiweek: {week}}} if on Sunday (MMWR)."
    )


def _part(table: Table, parts: Parts, part: str) -> NDArray[Any]:
    """Read one part of the time, such as the month, and refuse a value outside its range."""
    column, (low, high) = parts[part], RANGES[part]
    if column == parts.get("year") and list(parts.values()).count(column) > 1:
        both = map(_YEAR_AND_NUMBER.fullmatch, table.cells[:, column].tolist())
        values = np.array([int(each[1 if part == "year" else 2]) if each else -1 for each in both])
    elif part == "month" and not table.holds_numbers(column):
        values = np.array([month_number(cell) or 0 for cell in table.cells[:, column]])
    else:
        values = table.numbers(column)
    fits = (low <= values) & (values <= high) & ((values % 1 == 0) | (part in ("doy", *_SECONDS)))
    if part == "hhmm":
        fits &= values % 100 < 60
    if not fits.all():
        row = int(fits.argmin())
        raise InputError(
            f"{table.place(row, column)}: {table.cells[row, column]!r:.60} is no {part}. Correct "
            "it, say which column is which part, as in time: {year: A, doy: B, hhmm: C}, or list "
            "the column under ignore."
        )
    return values


def _from_parts(table: Table, parts: Parts, calendar: str) -> NDArray[Any]:
    if "day" in parts and "month" not in parts:
        raise InputError("time: a day needs its month. For a day of the year, name it as doy.")
    if "week" in parts:
        raise _which_weeks(table, parts["year"], parts["week"])
    years = _part(table, parts, "year").astype(int)
    if (np.strings.str_len(table.cells[:, parts["year"]]) == 2).all():
        years += np.where(years < 69, 2000, 1900)
    months, days = (
        _part(table, parts, part).astype(int) if part in parts else np.ones_like(years)
        for part in ("month", "day")
    )
    extra = np.zeros(len(years))
    if "doy" in parts and "day" not in parts:
        months, extra = np.ones_like(years), _part(table, parts, "doy") - 1
    for part in parts.keys() & {"isoweek", "epiweek"}:
        # In both ways of counting, the first week holds 4 January.
        weekday = ((years - 1970).astype("M8[Y]").astype("M8[D]").astype(int) + 6) % 7
        start = 3 - (weekday + (part == "epiweek")) % 7
        extra = start + 7 * (_part(table, parts, part) - 1)
    distinct, rows = np.unique((years * 100 + months) * 100 + days, return_inverse=True)
    dates = [Date(day // 10_000, day // 100 % 100, day % 100, 0) for day in distinct.tolist()]
    first_rows = np.unique(rows, return_index=True)[1]
    spelt = ["{}-{:02}-{:02}".format(*date) for date in dates]
    # The days of a year are counted in the clock's calendar, where it may have 360 or 365.
    own = "doy" in parts and calendar in ("360_day", "noleap") and extra.max() < 365
    moments = _moments(table.take(first_rows), parts["year"], spelt, dates, calendar, own)
    return add_seconds(moments[rows], extra * 86400)


def _seconds_of_day(table: Table, parts: Parts) -> NDArray[Any]:
    seconds = np.zeros(len(table.lines))
    for part in parts.keys() & _SECONDS.keys():
        seconds += _part(table, parts, part) * _SECONDS[part]
    if "hhmm" in parts:
        hours, minutes = np.divmod(_part(table, parts, "hhmm"), 100)
        seconds += hours * 3600 + minutes * 60
    if "time" in parts:
        cells = table.cells[:, parts["time"]].tolist()
        read = {cell: split_time_of_day(f" {cell}") for cell in dict.fromkeys(cells)}
        for cell in (cell for cell, (rest, _) in read.items() if rest):
            place = table.place(cells.index(cell), parts["time"])
            raise InputError(f"{place}: {cell!r:.60} is no time of day. Write one such as 06:30.")
        seconds += [read[cell][1] for cell in cells]
    return seconds


def _counted_from(units: str, counts: NDArray[Any], calendar: str) -> NDArray[Any]:
    dates = months_as_dates(counts, units, calendar)
    if dates is None:
        dates = as_dates(counts, {"units": units, "calendar": calendar})
    if dates is None:
        raise InputError(
            f"the times do not fit date_format: {units}. Give one such as days since 1899-12-30."
        )
    return dates


def _dates(
    table: Table, column: int, cells: list[str], pattern: str | None, calendar: str
) -> NDArray[Any]:
    """Read cells that each hold a whole date, by a `pattern` of strptime's if there is one."""
    if pattern or _ISO.match(cells[0]):
        # Many times faster than what follows, which also finds the line at fault.
        with contextlib.suppress(ValueError, re.error):
            stamps = pd.to_datetime(cells, format=pattern or "ISO8601", utc=True)
            if not stamps.hasnans:
                return stamps.tz_localize(None).to_numpy()
    dayfirst = bool(pattern) or _is_day_first(table, column, cells)
    days: dict[str, Date] = {}
    dates = []
    for row, cell in enumerate(cells):
        try:
            if pattern:
                dates.append(parse_date(datetime.datetime.strptime(cell, pattern)))
                continue
            # Ten digits are more often seconds since 1970 than a date with its hour.
            compact = None if re.fullmatch(r"(?!19|20)\d{10}", cell) else _COMPACT.fullmatch(cell)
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
    return _moments(table, column, cells, dates, calendar)


def _moments(
    table: Table, column: int, cells: list[str], dates: list[Date], calendar: str, own: bool = False
) -> NDArray[Any]:
    """Turn dates into datetimes, in the clock's calendar if `own` or if they exist only there."""
    moments: list[Any] = []
    # Real dates suit a clock of any calendar. Only a table with 30 February needs the clock's.
    for candidate in [calendar] if own else dict.fromkeys([STANDARD_CALENDAR, calendar]):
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
    """Tell whether the day comes first. One date such as 31/01/2012 settles the column."""
    if table.form.dayfirst is not None:
        return table.form.dayfirst
    doubtful = None
    for row, cell in enumerate([*cells, *table.every_row[:, column].tolist()]):
        if date := _YEAR_LAST.match(_WEEKDAY.sub("", cell)):
            first, second = int(date[1]), int(date[3])
            if max(first, second) > 12:
                return first > 12
            # Nobody writes the month first between points.
            if doubtful is None and row < len(cells) and first != second and date[2] != ".":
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
    if week := _ISO_WEEK.fullmatch(text):
        return parse_date(datetime.date.fromisocalendar(int(week[1]), int(week[2]), 1))
    if re.fullmatch(r"\d{4}", text):
        return Date(int(text), 1, 1, 0)
    if date := _MONTH_NAMED.fullmatch(text):
        text = f"{date[1]} {date[2]} {_full_year(date[3])}"
    return parse_date(text)


def _full_year(digits: str) -> int:
    return int(digits) if len(digits) == 4 else datetime.datetime.strptime(digits, "%y").year
