"""Matching the rows of an input to the labels of the clock."""

import functools
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.dates import REAL_CALENDARS, STANDARD_CALENDAR
from prefect_ensemble.io.durations import SECONDS_IN
from prefect_ensemble.io.wording import as_yaml
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.inputs.advice import (
    MOST_LABELS,
    OWN_READER,
    SLIGHTLY,
    TimeMismatch,
    is_typical_year,
)
from prefect_ensemble.study.inputs.intervals import are_month_ends, follows_stamps, intervals_of
from prefect_ensemble.study.inputs.spec import InputSpec
from prefect_ensemble.study.inputs.times import (
    TIME_ADVICE,
    holds_dates,
    label_positions,
    nearest_within,
    precision_of,
    rounding_slack,
    shift_offset,
    tolerance_of,
)

_DAY = SECONDS_IN["days"]


class MatchedRows(NamedTuple):
    """For each label: the row at or before it, the row after, and the weight of the latter."""

    before: NDArray[np.intp]
    after: NDArray[np.intp]
    weights: NDArray[np.float64]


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
        """Sort the rows by their time, and pass over those that are not `present`."""
        self._clock, self._fill, self._sign = clock, spec.fill, clock.direction
        self._needed = self._sign * clock.positions(np.array([0, labels_used - 1]))
        self._calendar = _calendar_of(times.to_numpy())
        self._shift, self._time_advice = (
            shift_offset(spec.shift, clock),
            times.attrs.get(TIME_ADVICE),
        )
        stamps = label_positions(times, clock)
        starts = _interval_starts(times, stamps, spec, clock)
        self._has_intervals = starts is not None
        self._is_typical_year = clock.origin is not None and is_typical_year(stamps)
        positions = self._sign * (stamps + self._shift if starts is None else starts)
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

    def match(self, first: int, stop: int) -> MatchedRows:
        """Find the rows for the steps from `first` up to `stop`. A gap is refused."""
        wanted = self._sign * self._clock.positions(range(first, stop))
        before = np.searchsorted(self._positions, wanted + self._tolerance, side="right") - 1
        if self._tolerance > self._rounding:
            nearest = nearest_within(wanted, self._positions, self._tolerance)
            before = np.where(nearest < 0, before, nearest)
            self._refuse_shared_rows(first, stop)
        past = wanted - self._positions[before]
        between = past > self._tolerance
        if self._is_typical_year and self._leaves_the_month(before[between], past[between]):
            raise self._typical_year()
        if self._fill is None and between.any():
            step = int(between.argmax())
            raise self._gap(first + step, before[step])
        after, weights = before, np.zeros(len(wanted))
        if self._fill == "interpolate":
            after = before + between
            spans = self._positions[after] - self._positions[before]
            np.divide(past, spans, out=weights, where=between)
        return MatchedRows(self._rows[before], self._rows[after], weights)

    def repeats(self, rows: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """List those of `rows` whose time comes again, and the rows where it does."""
        used = np.isin(self._repeated_firsts, rows)
        return self._repeated_firsts[used], self._repeated_rows[used]

    def ends(self, rows: NDArray[np.intp]) -> list[str]:
        """The first and the last time among these rows."""
        return [self._text(end) for end in self._positions[np.isin(self._rows, rows)][[0, -1]]]

    def describe(self, row: int) -> str:
        return self._text(self._positions[self._rows == row][0])

    def _matching_tolerance(self, dtype: np.dtype[Any]) -> float:
        if self._clock.origin is None:
            return rounding_slack(self._positions, precision_of(dtype), np.abs(self._needed).max())
        # Dates stored as fractions of a day miss the second slightly.
        return float(np.diff(self._positions).min(initial=1) / 2)

    @functools.cached_property
    def _spacing(self) -> float:
        """The usual distance between rows."""
        return float(np.median(np.diff(self._positions))) if len(self._rows) > 1 else np.inf

    def _leaves_the_month(self, before: NDArray[np.intp], past: NDArray[np.float64]) -> bool:
        """Whether labels that lie `past` these rows fall into a gap of days or more."""
        is_wide = np.append(np.diff(self._positions), np.inf)[before] > 2 * _DAY
        is_held = (self._fill == "hold") & (past < self._spacing)
        return bool((is_wide & ~is_held).any())

    def _refuse_shared_rows(self, first: int, stop: int) -> None:
        """Refuse a tolerance that gives a step the row of the step before."""
        first = max(first - 1, 0)
        labels = self._sign * self._clock.positions(range(first, stop))
        rows, lengths = nearest_within(labels, self._positions, self._tolerance), np.diff(labels)
        is_halfway = np.abs(labels[1:] - self._positions[rows[1:]] - lengths / 2) <= self._rounding
        shared = (rows[1:] >= 0) & ((rows[1:] == rows[:-1]) | is_halfway)
        if self._fill:
            # Rows that are further apart than the steps are meant to serve several.
            shared &= self._spacing < 1.5 * lengths
        if shared.any():
            at = int(shared.argmax())
            steps = " and ".join(self._clock.describe(first + at + each) for each in (0, 1))
            remedy = "Give a smaller tolerance. To use a value again, ask for fill: hold."
            raise InputError(
                f"with this tolerance, the row for {self._text(self._positions[rows[at + 1]])} "
                f"fits two steps: {steps}. {self._shift_advice() or remedy}"
            )

    def _refuse_short_range(self) -> None:
        start, end = self._positions[[0, -1]]
        reach = end + self._tolerance
        if self._fill == "hold" and len(self._positions) > 1:
            # December's value lasts through December, but not through the years after it.
            reach = end + np.diff(self._positions).max() - self._tolerance
        if self._needed[0] < start - self._tolerance or self._needed[1] > reach:
            if self._is_typical_year:
                raise self._typical_year()
            raise InputError(
                f"the values run from {self._text(start)} to {self._text(end)}, but the clock "
                f"needs them from {self._text(self._needed[0])} to {self._text(self._needed[1])}. "
                f"Add data, or shorten the clock.{self._range_hint()}{self._calendar_hint()}"
            )

    def _refuse_lost_days(self, dates: NDArray[Any], positions: NDArray[np.float64]) -> None:
        """Refuse dates such as 30 February, which a clock of real dates would skip.

        A clock in another calendar may skip some, as choosing noleap means to drop 29 February.
        """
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
        """Make the refusal for a label that has no row.

        Holding is advised only for a real gap, since beside a near miss it would take the wrong
        row.
        """
        around = self._positions[before : before + 2]
        label, following = self._sign * self._clock.positions(
            np.array([step, step + 1 if step < self._clock.steps else step - 1])
        )
        miss, length = np.abs(around - label).min(), abs(following - label)
        if self._time_advice and self._mismatch.shift_to_starts() == "":
            remedy = self._time_advice
        elif miss < SLIGHTLY * min(length, np.ptp(around)) and self._mismatch.tolerance():
            remedy = self._mismatch.tolerance()
        elif np.ptp(around) < 1.5 * length:
            remedy = f"{self._shift_advice()} If each marks an instant, add fill: interpolate."
        elif self._clock.origin is not None and self._spacing > max(27 * _DAY, 1.5 * length):
            remedy = self._advice_for_months()
        else:
            remedy = "Add it, or ask for fill: hold or fill: interpolate."
        return InputError(
            f"there is no value for {self._clock.describe(step)}: the nearest are for "
            f"{' and '.join(map(self._text, around))}. {remedy.strip()}{self._calendar_hint()}"
        )

    def _typical_year(self) -> InputError:
        year = self._clock.origin.year
        return InputError(
            "its months come from different years, as in a typical year. To read it as one year, "
            f"add {OWN_READER}, with a function that gives all rows the clock's year. For an EPW "
            f"file it can return pvlib.iotools.read_epw(path, coerce_year={year})[0]."
        )

    def _range_hint(self) -> str:
        if len(self._repeated_rows) >= len(self._rows):
            return " Times repeat: if a column gives a finer part of them, name it under time."
        if len(self._rows) == 1:
            only = self._text(self._positions[0])
            return f" To use its one value throughout, add select: {{time: {as_yaml(only)}}}."
        late = self._positions[0] - self._needed[0]
        first_step = np.diff(self._mismatch.labels[:2])
        miss = max(late, self._needed[1] - self._positions[-1])
        if not first_step.size:
            return ""
        if miss < SLIGHTLY * min(first_step[0], np.ptp(self._positions)):
            return f" {self._mismatch.tolerance()}".rstrip()
        if self._clock.origin is None or self._has_intervals or not 0 < late <= first_step[0]:
            return ""
        return f" {self._mismatch.shift_to_starts() or self._time_advice or ''}".rstrip()

    @functools.cached_property
    def _mismatch(self) -> TimeMismatch:
        labels = self._clock.positions(range(min(self._clock.steps + 1, MOST_LABELS)))
        return TimeMismatch(self._positions, self._sign * labels, self._clock, self._shift)

    def _shift_advice(self) -> str:
        """Advise a shift, unless that would move rows off the labels that they are on."""
        on_labels = nearest_within(self._mismatch.labels, self._positions, self._rounding) >= 0
        return "" if self._has_intervals or on_labels.any() else self._mismatch.shift_to_starts()

    def _advice_for_months(self) -> str:
        """Advise on rows that are a month or more apart, where the clock's steps are shorter."""
        reshape = f"If a row has a column for each day, reshape the table with {OWN_READER}."
        if self._has_intervals:
            return "To keep each value throughout its interval, add fill: hold."
        if all(self._clock.label_at(self._sign * each).day == 1 for each in self._positions[:2]):
            return (
                "If each value lasts until the next, add fill: hold. If it marks an instant, add "
                f"fill: interpolate. {reshape}"
            )
        place = (
            "last day" if are_month_ends(self._sign * self._positions, self._clock) else "middle"
        )
        return (
            "If each value marks an instant, add fill: interpolate. If it is the mean of a month "
            f"that is stamped at its {place}, move it to the month's start with {OWN_READER}, and "
            "hold it."
        )

    def _calendar_hint(self) -> str:
        if self._calendar in (None, *REAL_CALENDARS, self._clock.calendar):
            return ""
        return f" To run in the calendar of the data, add calendar: {self._calendar} to the clock."

    def _text(self, position: float) -> str:
        position = self._sign * float(position) + 0.0
        return self._clock.spell(position if self._clock.origin is None else round(position))


def _interval_starts(
    times: xr.DataArray, stamps: NDArray[np.float64], spec: InputSpec, clock: Clock
) -> NDArray[np.float64] | None:
    """Give the start of each row's interval, or None if its stamp is what counts."""
    step = clock.positions(range(min(clock.steps + 1, 2)))
    intervals = None if spec.shift is not None else intervals_of(times, stamps, clock, step)
    if intervals is None:
        return None
    length = abs(step[-1] - step[0])
    slack = max(tolerance_of(spec, clock), 0.5 if clock.origin else 1e-6 * length)
    if spec.fill != "hold" and follows_stamps(step[0], stamps, intervals, slack):
        return None
    if spec.fill == "interpolate" and not intervals.are_declared:
        rows = np.unique(stamps[np.isfinite(stamps)])
        labels = clock.positions(range(min(clock.steps + 1, MOST_LABELS)))
        raise InputError(
            "its times are the last days of months, which may stand for those months or for "
            f"instants. {TimeMismatch(rows, labels, clock, 0).shift_to_starts()} If each marks an "
            "instant, add shift: 0d."
        )
    # For steps of another length, a line through the middles of the intervals is the better one.
    if spec.fill == "interpolate" and intervals.last_about(length).mean() < 0.5:
        return None
    return intervals.starts


def _calendar_of(labels: NDArray[Any]) -> str | None:
    if not holds_dates(labels):
        return None
    return getattr(labels[0], "calendar", STANDARD_CALENDAR) if labels.size else STANDARD_CALENDAR
