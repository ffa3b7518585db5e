"""Where an advance stops: a period after a clock's end, or the last label up to a given time."""

import datetime

import numpy as np

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.dates import add_months, spell_date
from prefect_ensemble.io.durations import Period, parse_period
from prefect_ensemble.io.numbers import as_number
from prefect_ensemble.study.clock import Clock, rounded_as_typed


def stop_after(clock: Clock, period: object) -> float | str:
    """A number counts in the clock's own unit."""
    end, number = clock.positions(np.array([clock.steps])).item(), as_number(period)
    if clock.origin is None:
        step = float(_step_as_given(clock))
        if number is None or not 0 < number < np.inf:
            raise InputError(f"this clock counts in numbers. Give one above 0, not '{period}'.")
        return float(rounded_as_typed(np.array(end + np.sign(step) * number), end, float(number)))
    length = period_of(clock, period)
    if min(length) < 0 or not any(length):
        raise InputError(f"'{period}' does not lead forward. Give a period such as 1d or 6h.")
    step_months = period_of(clock, _step_as_given(clock)).months
    try:
        # From the start where steps are months, or the 31st would stay the 28th after February.
        if step_months:
            date = add_months(clock.origin, clock.steps * step_months + length.months)
        else:
            date = add_months(clock.label_at(end), length.months)
        return spell_date(date + datetime.timedelta(seconds=length.seconds))
    except (OverflowError, ValueError):
        raise InputError(f"'{period}' leads beyond the calendar. Give a shorter period.") from None


def stop_at(clock: Clock, when: datetime.datetime) -> str:
    """The last label that is not after `when`. A clock's dates are in UTC."""
    require_dates(clock)
    step = period_of(clock, _step_as_given(clock))
    moment = when.astimezone(datetime.UTC).strftime("%Y-%m-%d %H:%M:%S")
    position = clock.position_of(moment)
    if position < 0 or min(step) < 0:
        raise InputError(
            f"The clock starts at {clock.describe(0)} and never reaches {moment}, the time that "
            "this run is scheduled for. Start the clock earlier, and let it run forward."
        )
    if not step.months:
        return spell_date(clock.label_at(position // step.seconds * step.seconds))
    date, origin = clock.label_at(position), clock.origin
    months = ((date.year - origin.year) * 12 + date.month - origin.month) // step.months
    labels = (add_months(origin, count * step.months) for count in (months, months - 1))
    return spell_date(next(label for label in labels if label <= date))


def require_dates(clock: Clock) -> None:
    if clock.origin is None:
        raise InputError(
            "This clock counts in numbers, so it cannot follow the schedule's dates. Say how far "
            "to advance, as in by=10, or start the clock at a date."
        )


def _step_as_given(clock: Clock) -> float | str:
    assert clock.spec is not None and clock.spec.step is not None
    return clock.spec.step


def period_of(clock: Clock, given: object) -> Period:
    """On a date clock, where a number counts in the clock's unit."""
    assert clock.spec is not None
    number = as_number(given)
    if number is not None and number < 0:
        return Period(0, number)
    return parse_period(given if number is None else f"{number} {clock.spec.unit or 'days'}")
