"""Counts and values as messages, reports and pictures show them."""

import datetime
import json
import re

import numpy as np

from prefect_ensemble.io.dates import spell_date


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some_of(some: int, total: int) -> str:
    """Write a part of a total as "20 of 500", or as "500" if it is the whole."""
    return f"{some:,} of " * (some < total) + f"{total:,}"


def as_yaml(text: object) -> str:
    """Spell a name or a label so that it means the same when it is pasted into a study."""
    text = str(text)
    is_word = re.fullmatch(r"(?!(true|false|null)$)[^\W\d][\w./-]*( [\w./-]+)*", text, re.I)
    is_number = re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d*[1-9])?", text)
    is_date = re.fullmatch(r"\d{4}-\d\d-\d\d", text)
    return text if is_word or is_number or is_date else json.dumps(text, ensure_ascii=False)


def with_units(name: str, units: object) -> str:
    return f"{name} ({units})" if units else name


def spell_value(value: object) -> str:
    """Write a value briefly enough for a title or a cell."""
    if isinstance(value, np.datetime64 | datetime.datetime) or hasattr(value, "calendar"):
        return spell_date(value)
    return f"{value:g}" if isinstance(value, float | np.floating) else f"{value!s:.60}"
