"""The types of a study's keys that take numbers, durations, dates and lists as people type them."""

import datetime
import sys
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator

from prefect_ensemble.io.durations import SECONDS_IN, parse_period
from prefect_ensemble.io.numbers import as_number

Entry = TypeVar("Entry")

SPACINGS = {
    "linspace": "`[first, last, count]` gives values that are evenly spaced.",
    "logspace": "`[first, last, count]` gives the powers of ten with evenly spaced exponents.",
    "geomspace": "`[first, last, count]` gives values that each have one ratio to the one before.",
}


def listed(value: object) -> object:
    """Put a single entry into a list, and leave a list as it is."""
    is_many = isinstance(value, Iterable) and not isinstance(value, str | Mapping | BaseModel)
    return value if is_many else [value]


def plain(value: Any) -> Any:
    """Convert a label or a duration to a number or text, whichever library it came from."""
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


def _no_truth(value: object) -> object:
    """Refuse true and false, which pydantic would take for 1 and 0."""
    if isinstance(value, bool | np.bool_):
        raise ValueError(f"expected a number, not {str(value).lower()}.")
    return value


def _label(value: object) -> object:
    label = plain(_no_truth(value))
    if isinstance(label, int) and abs(label) > sys.float_info.max:
        raise ValueError("this number is too large. Give a smaller one.")
    return label


def _labels(values: object) -> object:
    labels = plain(values)
    return list(map(_label, labels)) if isinstance(labels, list) else labels


def _seconds(value: object) -> object:
    number = as_number(_no_truth(value))
    if number is not None or value is None:
        return number
    period = parse_period(value)
    return period.seconds + period.months * 30 * SECONDS_IN["days"]


def _number(value: object) -> object:
    number = as_number(_no_truth(value))
    return value if number is None else number


def _moment(value: object) -> datetime.datetime:
    """Read a date and time. It keeps its zone, in which it may fall on another day than in UTC."""
    if isinstance(value, datetime.datetime) and value.tzinfo:
        return value
    try:
        when = datetime.datetime.fromisoformat(str(value))
    except ValueError:
        raise ValueError(
            f"{value!r:.60} is not a date. Write it as 2012-01-31 or 2012-01-31 06:00."
        ) from None
    return when if when.tzinfo else when.replace(tzinfo=datetime.UTC)


Listed = Annotated[list[Entry], BeforeValidator(listed)]
Seconds = Annotated[float, BeforeValidator(_seconds, json_schema_input_type=float | str)]
Count = Annotated[int, BeforeValidator(_number)]
Real = Annotated[float, BeforeValidator(_number)]
Moment = Annotated[datetime.datetime, BeforeValidator(_moment, json_schema_input_type=str)]
Label = Annotated[float | str, BeforeValidator(_label)]
Labels = Annotated[list[float | str], BeforeValidator(_labels)]
