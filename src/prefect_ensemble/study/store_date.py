"""Dates in a store's path: `{date}`, or `{date:%Y/%m/%dT%H}` with a format of strftime's."""

import datetime
import re

_FIELD = re.compile(r"\{date(?::([^{}]+))?\}")


def has_date(path: str) -> bool:
    return bool(_FIELD.search(path))


def fill_date(path: str, when: datetime.datetime) -> str:
    return _FIELD.sub(lambda field: when.strftime(field[1] or "%Y-%m-%d"), path)
