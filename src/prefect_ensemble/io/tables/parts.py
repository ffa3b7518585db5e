"""Which columns of a table give its time, and which part of the time each gives."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.dates import month_number
from prefect_ensemble.io.tables.cells import bare_name, is_date, is_time_of_day
from prefect_ensemble.io.tables.table import Table

Parts = dict[str, int]
"""The column of each part. `date` may hold a whole time, or on a numeric clock a number."""

_SPELLINGS = {
    "year": "yr yyyy yy jahr année annee año ano isoyear epiyear mmwryear",
    "month": "mnth mon mo mm mth monat mois mes",
    "day": "dy dd da dom dayofmonth tag jour dia día",
    "doy": "dayofyear yday jd jday julianday julday ddd",
    "isoweek": "",
    "epiweek": "mmwrweek",
    "week": "wk",
    "hour": "hr hh hourutc utchour stunde heure hora",
    "hhmm": "hrmn hourminute time",
    "minute": "min mn mi mm",
    "second": "sec ss",
    "zone": "tz tzcd timezone utcoffset",
}
PARTS = ("date", "time", *(part for part in _SPELLINGS if part != "week"))
RANGES = {"year": (0, 9999), "month": (1, 12), "day": (1, 31), "doy": (1, 366.999)}
RANGES |= dict.fromkeys(("isoweek", "epiweek", "week"), (1, 53))
RANGES |= {"hour": (0, 24), "hhmm": (0, 2400), "minute": (0, 59), "second": (0, 59.999)}
_IN_ORDER = ("year", "month", "day", "hour", "minute", "second")
OF_A_DAY = ("time", "hour", "hhmm")
_FINER = {
    "year": ("month", "doy", "isoweek", "epiweek", "week"),
    "month": ("day", "doy"),
    **dict.fromkeys(("date", "day", "doy"), OF_A_DAY),
    "hour": ("minute",),
    "minute": ("second",),
}
_TIME_WORDS = ("time", "date", "datetime", "timestamp", "timestampstart", "yyyymmdd")
_RARER_WORDS = ("timestampend", "yyyymm", "yyyymmddhh", "yyyymmddhhmm", "datum", "messdatum")
_COUNTERS = ("t", "step", *_IN_ORDER, *(f"{part}s" for part in _IN_ORDER))
TIME_NAMES = (*_TIME_WORDS, *_RARER_WORDS, *_COUNTERS, "yr", "yy", "yyyy", "doy")
_COMPACT = re.compile(r"\d{8}(?![.,])")
# As in "Time of maximum gust", which is measured like the gust itself.
_OF_AN_EVENT = re.compile(
    r"max|minim|t_?min|min\w*[ _](?:time|temp)|time[ _]min|peak|gust|highest|lowest"
    r"|sun(?:rise|set)|duration"
    r"|time[ _]of[ _](?!(?:the[ _])?(?:day|obs|meas|sampl|read|record|collect))",
    re.IGNORECASE,
)
WITH_A_TIME = re.compile(r".*\d:\d\d.*|\d{10,14}|\d{8}[T ]\d+Z?")


def find_parts(table: Table, taken: Collection[int], dated: bool) -> Parts:
    """Find the columns that give the time, if any do.

    The `taken` columns are left out, and `dated` is false for a numeric clock.
    """
    names = {at: bare_name(name) for at, name in enumerate(table.names) if at not in taken}
    dates = [at for at in names if is_date(table.first(at))]
    others = [at for at in names if at not in dates and not is_time_of_day(table.first(at))]
    words = [at for at in others if names[at] in _TIME_WORDS]
    words = words or [at for at in others if dated and names[at] in _RARER_WORDS]
    counters = words or [at for at in others if names[at] in _COUNTERS]
    years = [at for at in others if _is_called(names[at], "year")]
    in_parts = _completed(table, {"year": years[0]}, taken) if years else {}
    dates = dates or [at for at in words if dated and _COMPACT.match(table.first(at))]
    if dated and not dates and (len(in_parts) > 1 or (years and not counters)):
        return in_parts
    found = (dates or counters) if dated else (counters or dates)
    found = [at for at in found if names[at] in _TIME_WORDS] or found
    # Within one year, the months alone count the steps of a numeric clock.
    if not dated and list(in_parts) == ["year", "month"] and found == list(in_parts.values()):
        found = found[1:] if len(set(table.cells[:, found[0]].tolist())) == 1 else found
    are_parts = len(in_parts) > 1 and found and set(found) <= set(in_parts.values())
    if not dated and are_parts and (len(found) > 1 or table.repeats(found)):
        raise InputError(
            f"{_listed(table, in_parts.values(), 'and')} give dates, but the clock has none. "
            "Give the clock dates, or name a column that counts its steps, with time."
        )
    if len(found) > 1:
        alone = [table.key(at) for at in found if not table.repeats([at])]
        example = "time: {year: A, month: B, day: C} or time: {year: A, doy: B}"
        if alone and not (dated and set(years) & set(found)):
            example = f"time: {alone[0]}"
        raise InputError(
            f"the time could be in {_listed(table, found, 'or')}. Say which, as in {example}."
        )
    if not found:
        return {}
    return _completed(table, {"date": found[0]}, taken) if dated else {"date": found[0]}


def named_parts(
    table: Table, given: Sequence[str] | Mapping[str, str], taken: Collection[int], dated: bool
) -> Parts:
    """Look up the columns that the user names under `time`.

    In a list, each part is known by its column's name, or else by its place.
    """
    if isinstance(given, Mapping):
        for part in given.keys() - set(PARTS):
            raise InputError(f"time: there is no part '{part}'. {suggest(part, PARTS)}")
        parts = {part: table.column(name) for part, name in given.items()}
    else:
        parts = _parts_of_list(table, [table.column(name) for name in given], dated)
    if not parts.keys() & {"date", "year"}:
        raise InputError("time: the date or the year is lacking. Name its column too.")
    return _completed(table, parts, taken, only_if_needed=True) if dated else parts


def _parts_of_list(table: Table, columns: list[int], dated: bool) -> Parts:
    parts: Parts = {}
    # Beside a month's name, a day and a year cannot be mistaken, in whichever order they come.
    months = [at for at in columns if table.first(at).isalpha() and month_number(table.first(at))]
    years = [at for at in columns if len(table.first(at)) == len("YYYY")]
    for at in dict.fromkeys([*years[:1], *months, *columns] if months and years else columns):
        name, first = bare_name(table.names[at]), table.first(at)
        if not parts and (len(columns) == 1 or is_date(first) or len(first) > len("YYYY")):
            part = "year" if dated and _is_called(name, "year") else "date"
        elif is_time_of_day(first):
            part = "time"
        else:
            following = _FINER.get(next(reversed(parts)), ("zone",)) if parts else ()
            called = (part for part in _SPELLINGS if part not in parts and _is_called(name, part))
            part = next(called, next((each for each in following if each != "time"), "year"))
        parts[part] = at
    return parts


def _completed(
    table: Table, parts: Parts, taken: Collection[int], only_if_needed: bool = False
) -> Parts:
    """Add the columns that give finer parts of the time, and the one with its zone."""
    parts = dict(parts)
    free = [at for at in range(len(table.names)) if at not in {*taken, *parts.values()}]
    free.sort(key=lambda at: bool(_OF_AN_EVENT.search(table.names[at])))
    has_time = "date" in parts and WITH_A_TIME.fullmatch(table.first(parts["date"]))
    finest = max(parts.keys() - {"zone"}, key=["date", *_SPELLINGS, "time"].index)
    while not has_time and (not only_if_needed or table.repeats(parts.values())):
        options = ((part, at) for part in _FINER.get(finest, ()) for at in free)
        found = next((each for each in options if _gives(table, *each, parts)), None)
        if found is None:
            break
        finest, parts[finest] = found[0], found[1]
        free.remove(found[1])
    if has_time or parts.keys() & set(OF_A_DAY):
        zones = [at for at in free if _is_called(bare_name(table.names[at]), "zone")]
        # A column called zone more often holds a region.
        for at in (at for at in zones if bare_name(table.names[at]) != "zone"):
            parts.setdefault("zone", at)
    return parts


def _gives(table: Table, part: str, column: int, coarser: Parts) -> bool:
    """Whether a column gives this part of the time, beside the `coarser` parts that are known."""
    name = bare_name(table.names[column])
    if part == "time":
        is_measured = _OF_AN_EVENT.search(table.names[column])
        return is_time_of_day(table.first(column)) and (
            not is_measured or _is_log_of_events(table, column, coarser)
        )
    if not _is_called(name, part) or name == part:
        return name == part
    if name == "time" and not re.fullmatch(r"\d{4}", table.first(column)):
        return False
    # Columns called mm, min or dd may as well hold rain, temperature or the wind's direction.
    is_beside = any(abs(column - at) == 1 for at in coarser.values())
    if not (is_beside or table.repeats(coarser.values())):
        return False
    if not table.holds_numbers(column):
        return part == "month"
    values, (low, high) = table.numbers(column), RANGES[part]
    fits = (low <= values) & (values <= high) & ((values % 1 == 0) | (part in ("doy", "hour")))
    return bool(np.mean(fits) > 0.9)


def _is_log_of_events(table: Table, column: int, day: Parts) -> bool:
    """Whether a day has several rows, and nothing but this column tells them apart."""
    others = (at for at in range(len(table.names)) if at != column and not table.holds_numbers(at))
    has_hours = any(_is_called(bare_name(name), "hour") for name in table.names)
    return not has_hours and table.repeats([*day.values(), *others])


def _is_called(name: str, part: str) -> bool:
    return name == part or name in _SPELLINGS[part].split()


def _listed(table: Table, columns: Collection[int], conjunction: str) -> str:
    return f" {conjunction} ".join(f"'{table.names[at] or at + 1}'" for at in columns)
