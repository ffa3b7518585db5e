"""Matching the times of an input to the labels of the clock."""

import datetime
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.dates import REAL_CALENDARS, STANDARD_CALENDAR, months_as_dates, spell_date
from prefect_ensemble.io.durations import parse_period, unit_name
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.inputs.spec import InputSpec

_SLIGHTLY = 0.1
"""The share of a step within which a time has more likely missed a label than meant another."""


class Match(NamedTuple):
    """For each label: the row at or before it, the row after, and the weight of the latter."""

    before: NDArray[np.intp]
    after: NDArray[np.intp]
    weights: NDArray[np.float64]


def holds_dates(labels: NDArray[Any]) -> bool:
    return labels.dtype.kind == "M" or (labels.size > 0 and hasattr(labels.flat[0], "timetuple"))


def find_time_dim(
    array: xr.DataArray, named: Sequence[str], declared: Collection[str]
) -> Hashable | None:
    """The dimension that is named, or called time, or holds dates that the model does not claim."""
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


class Timeline:
    """The rows of an input, in the order in which the clock meets them."""

    def __init__(
        self,
        times: xr.DataArray,
        present: NDArray[np.bool_] | None,
        spec: InputSpec,
        clock: Clock,
        labels_used: int,
    ) -> None:
        """Rows that are not `present` are passed over."""
        self._clock, self._fill, self._sign = clock, spec.fill, clock.direction
        self._needed = self._sign * clock.positions(np.array([0, labels_used - 1]))
        self._calendar = _calendar_of(times.to_numpy())
        positions = self._sign * (label_positions(times, clock) + shift_offset(spec.shift, clock))
        self._refuse_lost_days(times.to_numpy(), positions)
        usable = np.isfinite(positions) if present is None else np.isfinite(positions) & present
        rows = np.flatnonzero(usable)
        if not rows.size:
            raise InputError("there are no values. Check the variable, and the file.")
        rows = rows[np.argsort(positions[rows], kind="stable")]
        is_first = np.append(True, np.diff(positions[rows]) > 0)
        self._rows, self._positions = rows[is_first], positions[rows[is_first]]
        self._repeated_rows = rows[~is_first]
        self._repeated_firsts = self._rows[np.cumsum(is_first)[~is_first] - 1]
        self._rounding = self._matching_tolerance(times.dtype)
        self._tolerance = max(self._rounding, tolerance_of(spec, clock))
        self._refuse_short_range()

    def match(self, first: int, stop: int) -> Match:
        """Where the values for the steps from `first` up to `stop` are. A gap is refused."""
        wanted = self._sign * self._clock.positions(range(first, stop))
        before = np.searchsorted(self._positions, wanted + self._tolerance, side="right") - 1
        if self._tolerance > self._rounding:
            nearest = nearest_within(wanted, self._positions, self._tolerance)
            before = np.where(nearest < 0, before, nearest)
        past = wanted - self._positions[before]
        between = past > self._tolerance
        if self._fill is None and between.any():
            step = int(between.argmax())
            raise self._gap(first + step, before[step])
        after, weights = before, np.zeros(len(wanted))
        if self._fill == "interpolate":
            after = before + between
            spans = self._positions[after] - self._positions[before]
            np.divide(past, spans, out=weights, where=between)
        return Match(self._rows[before], self._rows[after], weights)

    def repeats(self, rows: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Those of `rows` whose time comes again, and the rows where it does."""
        used = np.isin(self._repeated_firsts, rows)
        return self._repeated_firsts[used], self._repeated_rows[used]

    def ends(self, rows: NDArray[np.intp]) -> list[str]:
        """The first and the last time among these rows."""
        return [self._text(end) for end in self._positions[np.isin(self._rows, rows)][[0, -1]]]

    def describe(self, row: int) -> str:
        return self._text(self._positions[self._rows == row][0])

    def _matching_tolerance(self, dtype: np.dtype[Any]) -> float:
        spacing = np.diff(self._positions).min() if len(self._positions) > 1 else 1.0
        if self._clock.origin is not None:
            # Dates stored as fractions of a day miss the second slightly.
            return float(min(0.5, spacing / 2))
        precision = np.finfo(dtype if dtype.kind == "f" else float).eps
        rounding = 2 * float(precision) * np.abs(self._needed).max()
        return float(min(max(1e-6 * spacing, rounding), spacing / 4))

    def _refuse_short_range(self) -> None:
        start, end = self._positions[[0, -1]]
        reach = end + self._tolerance
        if self._fill == "hold" and len(self._positions) > 1:
            # December's value lasts through December, but not through the years after it.
            reach = end + np.diff(self._positions).max() - self._tolerance
        if self._needed[0] < start - self._tolerance or self._needed[1] > reach:
            raise InputError(
                f"the values run from {self._text(start)} to {self._text(end)}, but the clock "
                f"needs them from {self._text(self._needed[0])} to {self._text(self._needed[1])}. "
                f"Add data, or shorten the clock.{self._range_hint()}{self._calendar_hint()}"
            )

    def _refuse_lost_days(self, dates: NDArray[Any], positions: NDArray[np.float64]) -> None:
        """Choosing noleap means to drop 29 February; nobody means to drop 30 February unasked."""
        if self._clock.calendar != STANDARD_CALENDAR or self._calendar is None:
            return
        lost = np.isnan(positions)
        # A date that the calendar lacks has no position, so its neighbours say where it lies.
        rows = np.flatnonzero(~lost)
        if self._calendar in REAL_CALENDARS or not lost.any() or not rows.size:
            return
        near = np.interp(np.flatnonzero(lost), rows, positions[rows])
        within = dates[lost][(self._needed[0] < near) & (near < self._needed[1])]
        if within.size:
            raise InputError(
                f"it has the date {within[0]}, which the clock would skip.{self._calendar_hint()}"
            )

    def _gap(self, step: int, before: int) -> InputError:
        """Holding is advised only for a real gap: beside a near miss it takes the wrong row."""
        around = self._positions[before : before + 2]
        label, following = self._sign * self._clock.positions(
            np.array([step, step + 1 if step < self._clock.steps else step - 1])
        )
        miss, length = np.abs(around - label).min(), abs(following - label)
        remedy = "Add it, or ask for fill: hold or fill: interpolate."
        if miss < _SLIGHTLY * min(length, np.ptp(around)):
            remedy = f"If the times are slightly off, add tolerance: {self._span(2 * miss)}."
        elif np.ptp(around) < 1.5 * length:
            remedy = (
                "If each time marks the middle or end of its step, add shift: "
                f"-{self._span(around[-1] - label)}. If it marks an instant, add fill: interpolate."
            )
        return InputError(
            f"there is no value for {self._clock.describe(step)}: the nearest are for "
            f"{' and '.join(map(self._text, around))}. {remedy}{self._calendar_hint()}"
        )

    def _range_hint(self) -> str:
        if len(self._repeated_rows) >= len(self._rows):
            return " Times repeat: if a column gives a finer part of them, name it under time."
        if len(self._rows) == 1:
            only = self._text(self._positions[0])
            return f" To use its one value throughout, add select: {{time: {only}}}."
        late = self._sign * (self._positions[0] - self._needed[0])
        first_step = np.diff(self._clock.positions(range(min(2, self._clock.steps + 1))))
        miss = max(self._positions[0] - self._needed[0], self._needed[1] - self._positions[-1])
        if first_step.size and miss < _SLIGHTLY * min(abs(first_step[0]), np.ptp(self._positions)):
            return f" If the times are slightly off, add tolerance: {self._span(2 * miss)}."
        if self._clock.origin is None or not first_step.size or not 0 < late <= first_step[0]:
            return ""
        return f" If each time marks the middle or end of its step, add shift: -{self._span(late)}."

    def _span(self, length: float) -> str:
        if self._clock.origin is None:
            return f"{length:.6g}"
        return f"{length / 3600:g}h" if length % 3600 == 0 else f"{np.ceil(length):.0f}s"

    def _calendar_hint(self) -> str:
        if self._calendar in (None, *REAL_CALENDARS, self._clock.calendar):
            return ""
        return f" To run in the calendar of the data, add calendar: {self._calendar} to the clock."

    def _text(self, position: float) -> str:
        position = self._sign * float(position) + 0.0
        if self._clock.origin is None:
            return f"{position:.15g}"
        return spell_date(self._clock.label_at(round(position)))


def _calendar_of(labels: NDArray[Any]) -> str | None:
    if not holds_dates(labels):
        return None
    return getattr(labels[0], "calendar", STANDARD_CALENDAR) if labels.size else STANDARD_CALENDAR


def label_positions(times: xr.DataArray, clock: Clock) -> NDArray[np.float64]:
    """Times as the clock counts them; NaN for a date that its calendar lacks."""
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
        raise InputError(f"its times are of type {labels.dtype}. Make them numbers or dates.")
    if clock.origin is not None:
        raise InputError(
            f"its times are numbers{f' ({units})' if units else ''}, but the clock has dates. Use "
            "a numeric clock, or give the times units such as 'days since 2012-01-01'."
        )
    theirs, ours = unit_name(units), unit_name(clock.attributes.get("units", ""))
    if theirs and ours and theirs != ours:
        raise InputError(f"its times are in {theirs}, but the clock is in {ours}. Convert one.")
    return labels.astype(float)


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
    """The position of the label nearest to each wanted one, or -1 if none is near enough."""
    order = np.argsort(labels)
    after = np.searchsorted(labels[order], wanted).clip(max=len(labels) - 1)
    earlier, later = order[(after - 1).clip(min=0)], order[after]
    is_later = np.abs(labels[later] - wanted) < np.abs(labels[earlier] - wanted)
    nearest = np.where(is_later, later, earlier)
    return np.where(np.abs(labels[nearest] - wanted) <= slack, nearest, -1)


def shift_offset(shift: float | str | None, clock: Clock, key: str = "shift") -> float:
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
