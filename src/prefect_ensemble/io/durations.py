"""Durations: reading them as people type them, and spelling them."""

import datetime
import math
import re
from typing import NamedTuple

import numpy as np

from prefect_ensemble.errors import InputError

SECONDS_IN = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 604800}
MEAN_SECONDS_IN = {**SECONDS_IN, "years": 31_557_600, "months": 2_629_800}
"""With the Julian year and a twelfth of it, for units that must not change from step to step."""
_FIXED = {**SECONDS_IN, "milliseconds": 1e-3}
MONTHS_IN = {"months": 1, "years": 12}
_LONGEST_TEXT = 100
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
_ON_A_CLOCK = re.compile(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)")


class Period(NamedTuple):
    """A length of time. Months are counted apart from seconds, as they have no fixed length."""

    months: int
    seconds: float


def unit_name(text: str) -> str:
    """Give the full name of a unit of time, such as "hours" for "h", or else empty text."""
    return _UNITS.get(text.strip().lower(), "")


def parse_period(value: object) -> Period:
    """Read 90s, 10m, 1h30m, 2 days, 3mo, 1 year, 4:30:00 or a timedelta."""
    if isinstance(value, np.timedelta64):
        value = value.astype("timedelta64[us]").item()
    if isinstance(value, datetime.timedelta):
        return Period(0, value.total_seconds())
    text = str(value).strip()
    if parts := _ON_A_CLOCK.fullmatch(text):
        text = "{}d {}h {}min {}s".format(*parts.groups("0"))
    sign, rest = (-1, text[1:]) if text.startswith("-") else (1, text)
    months = seconds = 0.0
    for count, word in _TERM.findall(rest[:_LONGEST_TEXT]):
        # Pandas means a month by M, and most other tools a minute.
        if word in ("M", "MS"):
            raise InputError(f"'{text}' could mean months or minutes. Write mo or min.")
        if (unit := unit_name(word)) in MONTHS_IN:
            months += float(count or 1) * MONTHS_IN[unit]
        else:
            seconds += float(count or 1) * _FIXED.get(unit, np.nan)
    is_all_read = 0 < len(rest) <= _LONGEST_TEXT and not _TERM.sub("", rest)
    if not is_all_read or not np.isfinite(seconds) or months % 1:
        raise InputError(
            f"'{text}' is not a duration. Write one such as 30s, 10min, 6h, 1d or 3mo."
        )
    return Period(sign * int(months), sign * seconds)


def spell_duration(seconds: float) -> str:
    """Write a duration for people to read, rounded as in 3 min 20 s."""
    if seconds < 0.1:
        return f"{1000 * seconds:.2g} ms"
    if seconds < 59.5:
        return f"{seconds:.2g} s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    if hours >= 48:
        return f"{seconds / SECONDS_IN['days']:,.0f} days"
    return f"{hours} h {minute} min" if hours else f"{minute} min {second} s"


def spell_walltime(seconds: float) -> str:
    """Write a duration as queue systems take it, such as 04:30:00."""
    minutes, second = divmod(math.ceil(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{second:02}"
