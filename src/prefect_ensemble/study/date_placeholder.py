"""Dates in paths and clocks: `{date}`, or `{date:%Y/%m/%dT%H}` with a format of strftime's."""

import datetime
import re

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.dates import add_months, parse_date, spell_date
from prefect_ensemble.io.durations import parse_period

_OFFSET = re.compile(r"([-+])\s*([\d.]+\s*[A-Za-z][\w. ]*)(?<=[A-Za-z])\s*$")
_FIELD = re.compile(r"\{date(?::([^{}]+))?\}")


def has_date(path: str) -> bool:
    return bool(_FIELD.search(path))


def fill_date(path: str, when: datetime.datetime) -> str:
    return _FIELD.sub(lambda field: when.strftime(field[1] or "%Y-%m-%d"), path)


def today() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)


def fill_label(label: str, when: datetime.datetime, calendar: str) -> str:
    """Fill in a clock's label, which may add or subtract a period, as in `{date} + 10d`."""
    offset = _OFFSET.search(label, label.rfind("}"))
    text = fill_date(label[: offset.start()] if offset else label, when)
    try:
        date = parse_date(text).in_calendar(calendar)
        if offset:
            sign, period = int(f"{offset[1]}1"), parse_period(offset[2])
            date = add_months(date, sign * period.months)
            date += datetime.timedelta(seconds=sign * period.seconds)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"'{label}' gives no date: {error}", remedy="Write as in {date} + 10d."
        ) from None
    return spell_date(date)
