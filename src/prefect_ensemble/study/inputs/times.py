"""The times of an input, as the clock counts them."""

import datetime
import re
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.dates import STANDARD_CALENDAR, months_as_dates
from prefect_ensemble.io.durations import parse_period, unit_name
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.inputs.spec import InputSpec

START, END = "__start", "__end"
"""Coordinates along time: the ends of the interval that each value stands for."""
TIME_ADVICE = "__time_advice"
"""An attribute of the times: how else they could be read, to be said if they do not fit."""
_DATES_AS_DIGITS = {
    "": "%Y",
    r"[01]\d": "%Y%m",
    r"[0-3]\d\d": "%Y%j",
    r"[01]\d[0-3]\d": "%Y%m%d",
    r"[01]\d[0-3]\d[0-2]\d": "%Y%m%d%H",
}


def holds_dates(labels: NDArray[Any]) -> bool:
    return labels.dtype.kind == "M" or (labels.size > 0 and hasattr(labels.flat[0], "timetuple"))


def find_time_dim(
    array: xr.DataArray, named: Sequence[str], declared: Collection[str]
) -> Hashable | None:
    """Find the time dimension, if there is one.

    It is the one that the study names, or that is called time, or that holds dates and is not
    `declared` by the model.
    """
    if named:
        if named[0] in array.dims:
            return named[0]
        hint = suggest(named[0], map(str, array.dims))
        raise InputError(f"time: there is no dimension '{named[0]}'. {hint}")
    found = [dim for dim in array.dims if str(dim).lower() == "time"] or [
        dim
        for dim in array.dims
        if dim not in declared and dim in array.coords and holds_dates(array[dim].to_numpy())
    ]
    if len(found) > 1:
        raise InputError(
            f"both '{found[0]}' and '{found[1]}' hold dates. Say which is the time, as in "
            f"time: {found[0]}."
        )
    return found[0] if found else None


def label_positions(times: xr.DataArray, clock: Clock) -> NDArray[np.float64]:
    """Convert times to the clock's positions, with NaN for a date that its calendar lacks."""
    labels = times.to_numpy()
    units = str(times.attrs.get("units", ""))
    if clock.origin is not None and labels.dtype.kind in "iuf":
        dates = months_as_dates(labels, units, clock.calendar)
        labels = labels if dates is None else dates
    if holds_dates(labels):
        if clock.origin is None:
            raise InputError(
                "its times are dates, but the clock has none. Give the clock dates, such as "
                f"start: {str(labels[0])[:10] if labels.size else '2012-01-01'}, or pick one time "
                "with select."
            )
        return _date_positions(labels, clock)
    if labels.dtype.kind == "m" and clock.origin is not None:
        return np.asarray(labels / np.timedelta64(1, "s"))
    if labels.dtype.kind not in "iuf":
        raise InputError(
            f"its times are of type {labels.dtype}. Make them numbers or dates, or give their "
            "date_format, such as '%Y-%m-%d'."
        )
    if clock.origin is not None:
        raise InputError(
            f"its times are numbers{f' ({units})' if units else ''}, but the clock has dates. "
            + _how_to_date(labels)
        )
    theirs, ours = unit_name(units), unit_name(clock.attributes.get("units", ""))
    if theirs and ours and theirs != ours:
        raise InputError(f"its times are in {theirs}, but the clock is in {ours}. Convert one.")
    return labels.astype(float)


def _how_to_date(numbers: NDArray[Any]) -> str:
    first = f"{numbers[0]:.15g}" if numbers.size else ""
    for digits, pattern in _DATES_AS_DIGITS.items():
        if re.fullmatch(rf"(1[6-9]|2[0-2])\d\d{digits}", first):
            return f"If {first} is a date, add date_format: '{pattern}'."
    return "Use a numeric clock, or say what they count, as in date_format: days since 2012-01-01."


def _date_positions(dates: NDArray[Any], clock: Clock) -> NDArray[np.float64]:
    if dates.dtype.kind == "M":
        dates = dates.astype("M8[us]")
        if clock.calendar == STANDARD_CALENDAR:
            return np.asarray((dates - np.datetime64(clock.origin)) / np.timedelta64(1, "s"))
    midnight = clock.origin.replace(hour=0, minute=0, second=0)
    positions = np.full(len(dates), np.nan)
    for row, date in enumerate(dates.tolist()):
        try:
            day = midnight.replace(year=date.year, month=date.month, day=date.day)
        except (ValueError, AttributeError):
            continue
        positions[row] = (day - clock.origin + _time_of_day(date)).total_seconds()
    return positions


def _time_of_day(date: Any) -> datetime.timedelta:
    if not hasattr(date, "hour"):
        return datetime.timedelta()
    return datetime.timedelta(
        0, (date.hour * 60 + date.minute) * 60 + date.second, date.microsecond
    )


def nearest_within(wanted: NDArray[Any], labels: NDArray[Any], slack: float) -> NDArray[np.intp]:
    """Find the label nearest to each wanted one, with -1 where none is within `slack`."""
    order = np.argsort(labels)
    after = np.searchsorted(labels[order], wanted).clip(max=len(labels) - 1)
    earlier, later = order[(after - 1).clip(min=0)], order[after]
    is_later = np.abs(labels[later] - wanted) < np.abs(labels[earlier] - wanted)
    nearest = np.where(is_later, later, earlier)
    return np.where(np.abs(labels[nearest] - wanted) <= slack, nearest, -1)


def rounding_slack(labels: NDArray[Any], precision: float, largest: float | None = None) -> float:
    """Give the distance by which rounding may move a number away from the label that it means.

    `precision` is relative, and `largest` is the greatest magnitude that matters, which is by
    default that of the labels. The slack is never more than a quarter of their spacing.
    """
    distinct = np.unique(labels)
    spacing = np.diff(distinct).min() if len(distinct) > 1 else 1.0
    largest = np.abs(distinct).max(initial=0) if largest is None else largest
    return float(min(max(1e-6 * spacing, 2 * precision * largest), spacing / 4))


def precision_of(dtype: np.dtype[Any]) -> float:
    return float(np.finfo(dtype if dtype.kind == "f" else float).eps)


def shift_offset(shift: float | str | None, clock: Clock, key: str = "shift") -> float:
    """Convert a `shift` or a `tolerance` to the units of the clock's positions."""
    if shift is None or (isinstance(shift, float) and (clock.origin is None or not shift)):
        return shift or 0.0
    if isinstance(shift, str) and clock.origin is not None:
        period = parse_period(shift)
        if not period.months:
            return period.seconds
    example = "a number" if clock.origin is None else "a fixed duration, such as 12h or 1d"
    raise InputError(f"{key} cannot be {shift}. Give {example}.")


def tolerance_of(spec: InputSpec, clock: Clock) -> float:
    tolerance = shift_offset(spec.tolerance, clock, "tolerance")
    if not tolerance >= 0:
        raise InputError(
            f"tolerance cannot be {spec.tolerance}. It holds both ways: drop the sign."
        )
    return tolerance
