"""Numbers, durations and dates, as people type them."""

import datetime
import re
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BeforeValidator

from prefect_ensemble.errors import InputError
from prefect_ensemble.model.values import parse_number

SECONDS_IN = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 604800}
_SPELLINGS = {
    "milliseconds": "ms msec millisecond",
    "seconds": "s sec secs second",
    "minutes": "m min mins minute",
    "hours": "h hr hrs hour",
    "days": "d day",
    "weeks": "w wk week",
    "months": "mo mon month",
    "years": "y yr yrs a year",
}
_UNITS = {word: unit for unit, words in _SPELLINGS.items() for word in [unit, *words.split()]}
_TERM = re.compile(r"\s*(\d*\.?\d+(?:e[-+]?\d+)?)?\s*([a-z]+)\s*", re.IGNORECASE)
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_TIME_OF_DAY = re.compile(
    r"[T ]\s*(\d{1,2}):(\d\d)(?::(\d\d)(?:\.0+)?)?\s*(?:Z|UTC|([-+])(\d\d):?(\d\d))?$"
)


class Period(NamedTuple):
    """Months have no fixed length, so they are counted apart."""

    months: int
    seconds: float


class Date(NamedTuple):
    """A date in no particular calendar; `second` counts from that day's midnight, in UTC."""

    year: int
    month: int
    day: int
    second: int


def unit_name(text: str) -> str | None:
    return _UNITS.get(text.strip().lower())


def parse_period(value: object) -> Period:
    """Read 90s, 10m, 1h30m, 2 days, 3mo, 1 year or a timedelta."""
    if isinstance(value, np.timedelta64):
        value = value.astype("timedelta64[us]").item()
    if isinstance(value, datetime.timedelta):
        return Period(0, value.total_seconds())
    text = str(value).strip()
    sign, rest = (-1, text[1:]) if text.startswith("-") else (1, text)
    months = seconds = 0.0
    for count, word in _TERM.findall(rest[:100]):
        # Pandas means a month by M, and most other tools a minute.
        if word in ("M", "MS"):
            raise InputError(f"'{text}' could mean months or minutes. Write mo or min.")
        unit = unit_name(word)
        if unit in ("months", "years"):
            months += float(count or 1) * (12 if unit == "years" else 1)
        else:
            seconds += float(count or 1) * {**SECONDS_IN, "milliseconds": 1e-3}.get(
                unit or "", np.nan
            )
    if not rest or _TERM.sub("", rest[:100]) or not np.isfinite(seconds) or months % 1:
        raise InputError(
            f"'{text}' is not a duration. Write one such as 30s, 10min, 6h, 1d or 3mo."
        )
    return Period(sign * int(months), sign * seconds)


def parse_date(value: object) -> Date:
    """Read 2012-01-31, 2012/1/31 06:00, 31.1.2012, 31 Jan 2012 or 2012-01; never guess 1/2/2012."""
    text = (value.isoformat() if hasattr(value, "isoformat") else str(value)).strip()
    second = 0
    if clock := _TIME_OF_DAY.search(text):
        hour, minute, seconds, sign, zone_hours, zone_minutes = clock.groups("0")
        if int(hour) > 24 or int(minute) > 59 or int(seconds) > 59:
            raise InputError(f"'{text}' has no such time of day. Write one such as 06:30.")
        zone = (int(zone_hours) * 3600 + int(zone_minutes) * 60) * (-1 if sign == "-" else 1)
        second = int(hour) * 3600 + int(minute) * 60 + int(seconds) - zone
    calendar_part = text[: clock.start()] if clock else text
    words = re.findall(r"[^\s,./-]+", calendar_part.lower())
    named = [_MONTHS.index(word[:3]) + 1 for word in words if word[:3] in _MONTHS]
    digits = [word for word in words if word.isdecimal()]
    years = [word for word in digits if len(word) == 4]
    rest = [int(word) for word in digits if len(word) <= 2]
    parts = [*named, *rest]
    if len(years) != 1 or len(parts) + 1 != len(words) or not 1 <= len(parts) <= 2:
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
    return Date(int(years[0]), month, day, second)


def as_number(value: object) -> int | float | None:
    """The number that `value` is or spells, or else None."""
    if isinstance(value, bool | np.timedelta64):
        return None
    if isinstance(value, np.number):
        value = value.item()
    if isinstance(value, int | float):
        return value
    try:
        return parse_number(value) if isinstance(value, str) else None
    except ValueError:
        return None


def plain(value: Any) -> Any:
    """A label or duration as a number or text, whichever library it came from."""
    if hasattr(value, "to_numpy") and not hasattr(value, "isoformat"):
        value = value.to_numpy()
    if isinstance(value, np.ndarray | range | tuple | list):
        return [plain(item) for item in value]
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return f"{parse_period(value).seconds:.15g}s"
    if isinstance(value, np.datetime64):
        return str(value.astype("datetime64[s]"))
    if hasattr(value, "isoformat"):
        return value.isoformat()
    number = as_number(value)
    return value if number is None else number


def _seconds(value: object) -> object:
    number = as_number(value)
    if number is not None or value is None:
        return number
    period = parse_period(value)
    return period.seconds + period.months * 30 * SECONDS_IN["days"]


def _number(value: object) -> object:
    number = as_number(value)
    return value if number is None else number


Seconds = Annotated[float, BeforeValidator(_seconds)]
Count = Annotated[int, BeforeValidator(_number)]
Real = Annotated[float, BeforeValidator(_number)]
Label = Annotated[float | str, BeforeValidator(plain)]
Labels = Annotated[list[float | str], BeforeValidator(plain)]
