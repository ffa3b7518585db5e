"""The main clock: its labels, the length of each step, and the steps at which outputs fall.

A label has two forms. Its *position* is a number: the label itself on a numeric clock, and whole
seconds since the first date on a date clock. Models see it as a float or a datetime.
"""

import bisect
import datetime
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, import_extra, suggest
from prefect_ensemble.io.dates import add_months, parse_date, spell_date
from prefect_ensemble.io.durations import (
    MEAN_SECONDS_IN,
    SECONDS_IN,
    Period,
    parse_period,
    unit_name,
)
from prefect_ensemble.model.variables import stored_units
from prefect_ensemble.study.clock.section import ClockSpec, calendar_name
from prefect_ensemble.study.date_placeholder import today

MAX_STEPS = 1_000_000_000
MAX_LISTED_LABELS = 1_000_000
MAX_SNAPSHOTS = 10_000_000

Steps = range | NDArray[np.int64]


class Clock:
    """The labels through which members step.

    An evenly spaced clock holds no array of them, so that memory does not grow with the number of
    steps.
    """

    def __init__(self, spec: ClockSpec | None) -> None:
        self.spec = spec = spec and spec.on(today())
        spec = spec or ClockSpec(values=[0.0])
        first = spec.start or 0.0 if spec.values is None else next(iter(spec.values), 0.0)
        self.calendar = calendar_name(spec.calendar)
        self.origin: Any = self._date(first) if isinstance(first, str) else None
        """The first date, or None on a numeric clock."""
        self._dt_unit = self._seconds_per_unit(spec.unit)
        self._start = self.position_of(first)
        self._step = 0.0
        self._listed: NDArray[Any] | None = None
        if spec.values is not None:
            self._listed = self._checked(spec.values)
            self.steps = len(self._listed) - 1
        else:
            self._divide(spec.stop, spec.step)

    def positions(self, steps: Steps) -> NDArray[Any]:
        """The position of the label at the start of each step; step `self.steps` is the end."""
        indices = (
            np.arange(steps.start, steps.stop, steps.step) if isinstance(steps, range) else steps
        )
        if self._listed is not None:
            return self._listed[indices]
        if self.origin is not None:
            return indices.astype(np.int64) * int(self._step)
        return rounded_as_typed(self._start + indices * self._step, self._start, self._step)

    def lengths(self, first: int, stop: int) -> NDArray[np.float64]:
        """Give `ctx.dt` for each of the steps from `first` up to `stop`."""
        if self._listed is None:
            return np.full(stop - first, self._step / self._dt_unit)
        return np.diff(self._listed[first : stop + 1]) / self._dt_unit

    def labels(self, steps: Steps) -> list[Any]:
        """Give the labels at the start of some steps, as a model sees them."""
        return [self.label_at(position) for position in self.positions(steps).tolist()]

    def label_at(self, position: float) -> Any:
        if self.origin is None:
            return position
        return self.origin + datetime.timedelta(seconds=position)

    def require_readable_dates(self) -> None:
        """Require cftime for dates that xarray cannot hold as nanoseconds."""
        if self.origin is not None:
            ends = [label.timetuple()[:3] for label in self.labels(np.array([0, self.steps]))]
            if min(ends) < (1677, 9, 22) or max(ends) > (2262, 4, 10):
                import_extra("cftime", "netcdf", "A date before 1678 or after 2261")

    def describe(self, step: int) -> str:
        return self.spell(self.positions(range(step, step + 1))[0].item())

    @property
    def attributes(self) -> dict[str, str]:
        """CF attributes for an array of positions."""
        if self.origin is not None:
            return {"units": f"seconds since {self.origin.isoformat()}", "calendar": self.calendar}
        return {"units": stored_units(self.spec.unit)} if self.spec and self.spec.unit else {}

    def position_of(self, label: object) -> float:
        if isinstance(label, float) == (self.origin is not None):
            kind = "a number" if self.origin is None else "a whole date, such as 2012-01-31"
            raise InputError(f"'{label}' mixes numbers and dates. On this clock, write {kind}.")
        if isinstance(label, float):
            if not np.isfinite(label):
                raise InputError(f"A label cannot be {label}. Give a finite number.")
            return label
        return round((self._date(label) - self.origin).total_seconds())  # type: ignore[no-any-return]

    def steps_at(self, positions: NDArray[Any]) -> NDArray[np.int64]:
        """Find the step that starts at each position. A position that is no label is refused."""
        if self._listed is None:
            estimate = (positions - self._start) / self._step
        else:
            sign = self.direction
            estimate = np.interp(sign * positions, sign * self._listed, np.arange(self.steps + 1))
        steps: NDArray[np.int64] = np.clip(np.rint(estimate), 0, self.steps).astype(np.int64)
        nearest = self.positions(steps)
        missed = np.flatnonzero(np.abs(nearest - positions) > self._tolerance())
        if missed.size:
            raise InputError(
                f"{self.spell(positions[missed[0]].item())} is not a label of the clock. "
                f"The nearest is {self.spell(nearest[missed[0]].item())}."
            )
        return steps

    def every(self, interval: float | str | None, first: int = 0) -> Steps:
        """List the steps whose labels lie a whole number of intervals after that of `first`."""
        stride = 1
        if interval is not None and self.steps:
            period = self._period(interval)
            length = abs(period.seconds)
            if period.months or self._listed is not None:
                return self._steps_by_label(Period(abs(period.months), length), interval, first)
            _limit(length / abs(self._step), 2**62, "steps between snapshots", "Use at: end.")
            stride = round(length / abs(self._step))
            if stride < 1 or abs(stride * abs(self._step) - length) > self._tolerance():
                assert self.spec is not None
                raise InputError(
                    f"every: {interval} is not a whole number of steps of {self.spec.step}. "
                    "Choose a multiple of the step."
                )
        steps = range(first, self.steps + 1, stride)
        _limit(len(steps), MAX_SNAPSHOTS, "snapshots", "Save less often, with every.")
        return steps

    @property
    def unit(self) -> str | None:
        """The unit of `ctx.dt`, if it is known."""
        return (self.spec and self.spec.unit) or (None if self.origin is None else "days")

    @property
    def is_daily(self) -> bool:
        """Whether every label is a midnight."""
        if self.origin is None or any(self.origin.timetuple()[3:6]):
            return False
        steps = np.array([self._step]) if self._listed is None else self._listed
        return not (steps % SECONDS_IN["days"]).any()

    def step_before_end(self, interval: float | str) -> int:
        """Find the first step whose label lies no further than `interval` from the last."""
        period, end = self._period(interval), self.positions(np.array([self.steps])).item()
        if min(period) < 0:
            raise InputError(f"it cannot be {interval}. Give a length of time, such as 7d.")
        span = period.seconds
        if period.months:
            last = self.label_at(end)
            span = abs((add_months(last, -self.direction * period.months) - last).total_seconds())

        def is_within(step: int) -> bool:
            return bool(abs(end - self.positions(np.array([step]))[0]) <= span + self._tolerance())

        return bisect.bisect_left(range(self.steps + 1), True, key=is_within)

    @property
    def direction(self) -> int:
        first, last = self.positions(np.array([0, self.steps]))
        return -1 if last < first else 1

    def agrees_with(self, other: "Clock") -> bool:
        """Whether the shorter of the two is the beginning of the longer."""
        if (self.attributes, self._dt_unit) != (other.attributes, other._dt_unit):
            return False
        if self._listed is None and other._listed is None:
            return (self._start, self._step) == (other._start, other._step)
        shared = min(self.steps, other.steps)
        return np.array_equal(
            self.positions(range(shared + 1)), other.positions(range(shared + 1))
        ) and np.array_equal(self.lengths(0, shared), other.lengths(0, shared))

    def _divide(self, stop: object, step: object) -> None:
        span = self.position_of(stop) - self._start
        period = self._period(step)
        if period.months:
            self._listed = self._monthly(period, span)
            self.steps = len(self._listed) - 1
        else:
            self._step = period.seconds
            if span * self._step < 0:
                raise InputError(
                    f"Steps of {step} lead away from stop: {stop}. Change the sign of the step, "
                    "or swap start and stop."
                )
            _limit(span / self._step, MAX_STEPS, "steps", "Take a longer step.")
            self.steps = int(span / self._step + 1e-6)
        reached = self.positions(range(self.steps, self.steps + 1))[0].item()
        if abs(reached - self._start - span) > self._tolerance():
            raise InputError(
                f"Steps of {step} do not land on stop: {stop}. Stop at {self.spell(reached)}, "
                "or choose a step that divides the span."
            )

    def _period(self, interval: object) -> Period:
        if self.origin is None and not isinstance(interval, float):
            raise InputError(
                f"'{interval}' is not a number. With a numeric clock give a plain number; "
                "durations need a date as start."
            )
        if isinstance(interval, float):
            period = Period(0, interval * self._dt_unit)
        else:
            period = parse_period(interval)
        is_endless = self.origin is not None and abs(period.seconds) > 1e12
        if not any(period) or all(period) or is_endless or not np.isfinite(period.seconds):
            raise InputError(f"An interval cannot be {interval}. Give one such as 1, 6h or 3mo.")
        if self.origin is None:
            return period
        if abs(period.seconds - round(period.seconds)) > 1e-6:
            raise InputError(f"Dates count whole seconds, unlike {interval}. Use a numeric clock.")
        return Period(period.months, round(period.seconds))

    def _steps_by_label(self, period: Period, interval: object, first: int) -> NDArray[np.int64]:
        start, stop = self.positions(np.array([first, self.steps])).tolist()
        span = stop - start
        positions: NDArray[Any]
        if period.months:
            positions = self._monthly(Period(period.months * self.direction, 0), span, start)
        else:
            count = min(abs(span) / period.seconds + 1e-6, self.steps + 1)
            positions = start + np.arange(int(count) + 1) * period.seconds * self.direction
        try:
            return self.steps_at(positions)
        except InputError as error:
            raise InputError(f"every: {interval} does not fit the clock: {error}") from None

    def _monthly(self, period: Period, span: float, start: float = 0) -> NDArray[np.int64]:
        if span * period.months < 0:
            raise InputError("The step leads away from stop. Swap start and stop.")
        first, end = self.label_at(float(start)), self.label_at(float(start + span))
        months = (end.year - first.year) * 12 + end.month - first.month
        positions = []
        for count in range(months // period.months + 1):
            date = add_months(first, count * period.months)
            positions.append(round((date - self.origin).total_seconds()))
        return np.array([each for each in positions if abs(each - start) <= abs(span)])

    def _checked(self, values: list[float | str]) -> NDArray[Any]:
        if not values:
            raise InputError("values is empty. List at least the first label.")
        _limit(len(values), MAX_LISTED_LABELS, "listed labels", "Use start, stop and step.")
        positions = np.array([self.position_of(value) for value in values])
        turns = np.flatnonzero(np.diff(positions) * np.sign(positions[-1] - positions[0]) <= 0)
        if turns.size:
            raise InputError(
                f"values must only rise or only fall, but {values[turns[0] + 1]} follows "
                f"{values[turns[0]]}. Sort them, and remove repeats."
            )
        return positions

    def _tolerance(self) -> float:
        if self.origin is not None:
            return 0
        if self._listed is None:
            return 1e-6 * abs(self._step)
        return 1e-6 * float(np.abs(np.diff(self._listed)).min()) if self.steps else 0

    def spell(self, position: float) -> str:
        """Write the label at a position as a message shows it."""
        if self.origin is None:
            return f"{position:.15g}"
        return spell_date(self.label_at(position))

    def _date(self, label: object) -> Any:
        try:
            return parse_date(label).in_calendar(self.calendar)
        except InputError:
            raise
        except (ValueError, OverflowError) as error:
            raise InputError(f"There is no date {label} ({error}). Correct it.") from None

    def _seconds_per_unit(self, unit: str | None) -> float:
        if self.origin is None:
            return 1
        name = unit_name(unit or "days")
        if name not in MEAN_SECONDS_IN:
            raise InputError(f"unit cannot be '{unit}'. {suggest(unit, MEAN_SECONDS_IN)}")
        return MEAN_SECONDS_IN[name]


def rounded_as_typed(values: NDArray[np.float64], *typed: float) -> NDArray[np.float64]:
    """Round sums of typed numbers to the decimals that were typed, so that 0.1 * 3 is 0.3."""
    decimals = max(-int(Decimal(repr(number)).as_tuple().exponent) for number in typed)
    digits = max(len(Decimal(repr(number)).normalize().as_tuple().digits) for number in typed)
    return np.round(values, max(decimals, 0)) + 0.0 if digits < 14 and decimals < 23 else values


def _limit(count: float, most: int, what: str, remedy: str) -> None:
    if count > most:
        raise InputError(f"That makes {count:,.0f} {what}, and the limit is {most:,}. {remedy}")
