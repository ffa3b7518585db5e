"""Counts and values as messages, reports and pictures show them."""

import datetime

import numpy as np

from prefect_ensemble.io.dates import spell_date


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some_of(some: int, total: int) -> str:
    """As in 20 of 500, or 500 alone if those are all."""
    return f"{some:,} of " * (some < total) + f"{total:,}"


def with_units(name: str, units: object) -> str:
    return f"{name} ({units})" if units else name


def spell_value(value: object) -> str:
    """Short enough for a title or a cell."""
    if isinstance(value, np.datetime64 | datetime.datetime) or hasattr(value, "calendar"):
        return spell_date(value)
    return f"{value:g}" if isinstance(value, float | np.floating) else f"{value!s:.60}"
