"""Dates in any calendar: reading them as people type them, counting with them, spelling them."""

import calendar as gregorian
import datetime
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, import_extra
from prefect_ensemble.io.durations import MONTHS_IN, SECONDS_IN, unit_name

STANDARD_CALENDAR = "proleptic_gregorian"
REAL_CALENDARS = (STANDARD_CALENDAR, "standard", "gregorian")
_MONTH_NAMES = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_TIME_OF_DAY = re.compile(
    r"[T,\s]+(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?\s*([ap]m)?\s*"
    r"([a-z]{1,4}|[-+]\d\d:?(?:\d\d)?)?$",
    re.IGNORECASE,
)
_OFFSET = re.compile(r"(?:utc|gmt)?\s*([-+]?)(\d\d?)(?::?(\d\d)|(\.\d+))?", re.IGNORECASE)
# CST, IST, BST and AST each name several zones, so they are not here.
_ZONES: dict[str, float] = {"Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1}
_ZONES |= {"CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "JST": 9, "AWST": 8, "ACST": 9.5}
_ZONES |= {"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "HST": -10, "HDT": -9, "AKST": -9}
_ZONES |= {"AKDT": -8, "PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CDT": -5, "EST": -5, "EDT": -4}
_ZONES |= {"MET": 1, "MEST": 2}
ZONE_ABBREVIATIONS = frozenset(_ZONES)
_ROUND_SECONDS = (1, 10, 60, 300, 900, 3600, 86400)


class Date(NamedTuple):
    """A date in no particular calendar; `second` counts from that day's midnight, in UTC."""

    year: int
    month: int
    day: int
    second: int

    def in_calendar(self, calendar: str) -> Any:
        """Make a datetime of it, which is cftime's in a calendar other than the standard one.

        Raises ValueError or OverflowError if that calendar has no such day.
        """
        if calendar == STANDARD_CALENDAR:
            midnight = datetime.datetime(self.year, self.month, self.day)
        else:
            midnight = _cftime(calendar).datetime(*self[:3], calendar=calendar)
        return midnight + datetime.timedelta(seconds=self.second)


def split_time_of_day(text: str) -> tuple[str, float]:
    """Split a date into the text of its day, and the seconds from that midnight in UTC."""
    time = _TIME_OF_DAY.search(text)
    if time is None:
        return text, 0
    hours, minutes, seconds, half, zone = time.groups("0")
    hour = int(hours) if half == "0" else int(hours) % 12 + 12 * (half.lower() == "pm")
    if int(hours) > 24 or int(minutes) > 59 or float(seconds) >= 60:
        raise InputError(f"'{text}' has no such time of day. Write one such as 06:30.")
    second = (hour * 60 + int(minutes)) * 60 + float(seconds)
    return text[: time.start()], second - zone_offset(zone)


def zone_offset(zone: str) -> float:
    """Give the seconds by which a zone such as +01:00, -5, UTC+1 or CET is ahead of UTC."""
    if zone.upper() in _ZONES:
        return _ZONES[zone.upper()] * 3600
    offset = _OFFSET.fullmatch(zone)
    if offset is None or int(offset[2]) > 14:
        raise InputError(f"'{zone}' does not name one time zone. Write its offset, as in +01:00.")
    sign, hours, minutes, fraction = offset.groups("0")
    return (-1 if sign == "-" else 1) * ((int(hours) + float(fraction)) * 3600 + int(minutes) * 60)


def month_number(word: str) -> int | None:
    start = word[:3].lower()
    return _MONTH_NAMES.index(start) + 1 if start in _MONTH_NAMES else None


def parse_date(value: object) -> Date:
    """Read 2012-01-31, 2012/1/31 06:00, 31.1.2012, 31 Jan 2012 or 2012-01; never guess 1/2/2012."""
    text = (value.isoformat() if hasattr(value, "isoformat") else str(value)).strip()
    calendar_part, second = split_time_of_day(text)
    words = re.findall(r"[^\s,./-]+", calendar_part.lower())
    named = [month for month in map(month_number, words) if month]
    digits = [word for word in words if word.isdecimal()]
    years = [word for word in digits if len(word) == 4]
    rest = [int(word) for word in digits if len(word) <= 2]
    parts = [*named, *rest]
    if len(years) != 1 or len(parts) + 1 != len(words) or len(parts) not in (1, 2) or second % 1:
        raise InputError(f"'{text}' is not a date. Write it as 2012-01-31 or 2012-01-31 06:00.")
    month, day = [*parts, 1][:2]
    if not named and len(rest) == 2 and words[0] != years[0]:
        if "." in calendar_part or month > 12:
            month, day = day, month
        elif day <= 12 and day != month:
            raise InputError(
                f"'{text}' could be day first or month first. Write {years[0]}-{day:02}-{month:02} "
                f"or {years[0]}-{month:02}-{day:02}."
            )
    return Date(int(years[0]), month, day, int(second))


def add_months(date: Any, months: int) -> Any:
    """Move a date by whole months, to the same day or else to the last one of that month."""
    year, month = divmod(date.year * 12 + date.month - 1 + months, 12)
    first = date.replace(year=year, month=month + 1, day=1)
    days = getattr(first, "daysinmonth", None) or gregorian.monthrange(year, month + 1)[1]
    return first.replace(day=min(date.day, days))


def add_seconds(dates: NDArray[Any], seconds: NDArray[Any]) -> NDArray[Any]:
    """Add whole seconds to each date, whether that is a datetime64 or cftime's."""
    if not seconds.any():
        return dates
    lengths = np.round(seconds).astype("m8[s]")
    moved: NDArray[Any] = dates + (lengths if dates.dtype.kind == "M" else lengths.astype(object))
    return moved


def spell_date(date: Any) -> str:
    """Write a date as 2012-01-31, followed by the time of day unless that is midnight."""
    if isinstance(date, np.datetime64):
        date = str(date.astype("M8[s]")).replace("T", " ")
    return str(date).removesuffix(" 00:00:00")


def as_dates(values: NDArray[Any], attributes: Mapping[str, Any]) -> NDArray[Any] | None:
    """Decode numbers whose CF units are such as "days since 2012-01-01".

    The dates are datetime64, or cftime's in other calendars. Returns None for any other units.
    """
    units = str(attributes.get("units"))
    calendar = str(attributes.get("calendar", STANDARD_CALENDAR)).lower()
    if " since " not in units or values.dtype.kind not in "iuf":
        return None
    import xarray as xr

    if calendar not in REAL_CALENDARS:
        _cftime(calendar)
    if values.dtype.kind == "f" and values.itemsize < 8:
        values, units = _roundest(values, units)
    # A clock counts whole seconds. A model's own times may be any number.
    coder = xr.coders.CFDatetimeCoder(time_unit="s" if values.dtype.kind in "iu" else "us")
    stored = xr.Variable("n", values.ravel(), {"units": units, "calendar": calendar})
    try:
        return np.asarray(coder.decode(stored)).reshape(values.shape)
    except (ValueError, OverflowError):
        return None  # such as "days since planting"


def months_as_dates(values: NDArray[Any], units: str, calendar: str) -> NDArray[Any] | None:
    """Decode whole months or years since a date. Returns None for any other units."""
    unit, _, start = units.partition(" since ")
    length = MONTHS_IN.get(unit_name(unit))
    if length is None or not start:
        return None
    if (values % 1 != 0).any():
        raise InputError(
            f"its times are {units}, and {values[values % 1 != 0][0]:g} is not whole. Part of a "
            "month or year has no fixed length: count whole ones, or count days."
        )
    try:
        origin = parse_date(start).in_calendar(calendar)
        dates = [add_months(origin, int(count) * length) for count in values]
    except (ValueError, OverflowError) as error:
        raise InputError(f"its times, in {units}, are no dates ({error}).") from None
    return np.array(dates, "M8[us]" if calendar == STANDARD_CALENDAR else object)


def _roundest(values: NDArray[Any], units: str) -> tuple[NDArray[Any], str]:
    """Convert times in single precision to seconds, each the roundest that it could stand for.

    Single precision misses a whole hour by several seconds.
    """
    unit, since, start = units.partition(" since ")
    length = SECONDS_IN.get(unit_name(unit))
    if length is None:
        return values, units
    seconds = snapped = values.astype(float) * length
    slack = 0.75 * np.spacing(np.abs(values)).astype(float) * length
    for grid in _ROUND_SECONDS:
        nearest = np.round(seconds / grid) * grid
        snapped = np.where(np.abs(nearest - seconds) <= slack, nearest, snapped)
    return snapped, f"seconds{since}{start}"


def _cftime(calendar: str) -> Any:
    return import_extra("cftime", "netcdf", f"The calendar {calendar}")
