"""Where an advance stops, and dates in paths."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from prefect_ensemble import InputError
from prefect_ensemble.integration.schedules.stops import stop_after, stop_at
from prefect_ensemble.study.clock import Clock, ClockSpec
from prefect_ensemble.study.date_placeholder import fill_date


def clock(start, stop, step, **more):
    return Clock(ClockSpec(start=start, stop=stop, step=step, **more))


DAILY = clock("2024-01-01", "2024-01-31", "1d")
MONTHLY = clock("2024-01-31", "2024-02-29", "1mo")


@pytest.mark.parametrize(
    ("before", "period", "stop"),
    [
        (clock(0, 0.2, 0.1), 0.1, 0.3),
        (clock(10, 8, -1), "3", 5),
        (DAILY, "2d", "2024-02-02"),
        (DAILY, 7, "2024-02-07"),
        (DAILY, "1mo", "2024-02-29"),
        (MONTHLY, "1mo", "2024-03-31"),
        (clock("2024-01-01", "2024-01-02", "6h", unit="hours"), 6, "2024-01-02 06:00:00"),
        (clock("2024-01-01", "2024-02-29", "1d", calendar="360_day"), "1d", "2024-02-30"),
    ],
)
def test_a_period_is_added_to_the_end(before, period, stop):
    assert stop_after(before, period) == stop


@pytest.mark.parametrize(
    ("before", "when", "stop"),
    [
        (DAILY, datetime(2024, 3, 5, 2, tzinfo=UTC), "2024-03-05"),
        (DAILY, datetime(2024, 3, 5, tzinfo=UTC), "2024-03-05"),
        (DAILY, datetime(2024, 3, 5, 2, tzinfo=ZoneInfo("Asia/Tokyo")), "2024-03-04"),
        (MONTHLY, datetime(2024, 5, 30, tzinfo=UTC), "2024-04-30"),
        (MONTHLY, datetime(2024, 5, 31, tzinfo=UTC), "2024-05-31"),
    ],
)
def test_a_scheduled_time_is_rounded_down_to_a_label(before, when, stop):
    assert stop_at(before, when) == stop


@pytest.mark.parametrize("period", ["-1d", 0, -2, "soon", "99999y"])
def test_a_period_must_lead_forward_and_stay_in_the_calendar(period):
    with pytest.raises(InputError, match=str(period)):
        stop_after(DAILY, period)


def test_a_clock_that_cannot_follow_the_schedule_is_refused():
    with pytest.raises(InputError, match="by=10"):
        stop_at(clock(0, 1, 1), datetime(2024, 1, 1, tzinfo=UTC))
    with pytest.raises(InputError, match="starts at 2024-01-01"):
        stop_at(DAILY, datetime(2023, 1, 1, tzinfo=UTC))


def test_only_dates_are_filled_in():
    path = fill_date("{date:%Y/%H}/{other}-{date}.zarr", datetime(2024, 3, 5, 6))
    assert path == "2024/06/{other}-2024-03-05.zarr"
