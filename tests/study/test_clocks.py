import datetime

import numpy as np
import pandas as pd
import pytest

from prefect_ensemble import InputError, Process, Study, simulate, state
from prefect_ensemble.io.dates import parse_date
from prefect_ensemble.io.durations import parse_period
from prefect_ensemble.study.clock import Clock


def make(**keys):
    return Clock(Study(model="sir", clock=keys).clock)


def labels(clock):
    return clock.labels(range(clock.steps + 1))


class Ticks(Process):
    time_was: float = state()
    dt_was: float = state()
    step_was: float = state()

    def step(self, ctx):
        self.time_was, self.dt_was, self.step_was = ctx.time, ctx.dt, ctx.step


@pytest.mark.parametrize(
    ("clock", "times", "lengths"),
    [
        ({"values": [0, 1, 3, 6]}, [0, 1, 3], [1, 2, 3]),
        ({"start": 1, "stop": -1, "step": -1}, [1, 0], [-1, -1]),
        ({"stop": "3e-1", "step": "1/10"}, [0, 0.1, 0.2], [0.1] * 3),
    ],
)
def test_every_step_has_its_time_and_length(clock, times, lengths):
    stored = simulate(Study(model=Ticks, clock=clock)).isel(member=0, time=slice(1, None))
    assert stored.time_was.values.tolist() == times
    assert stored.dt_was.values.tolist() == lengths
    assert stored.step_was.values.tolist() == list(range(len(times)))


def test_labels_do_not_drift():
    outputs = {"variables": "step_was", "every": 0.3}
    stored = simulate(Study(model=Ticks, clock={"stop": 3000, "step": 0.1}, outputs=outputs))
    assert stored.time.values.tolist() == [3 * n / 10 for n in range(10001)]
    assert stored.step_was.values[0, 1:].tolist() == list(range(2, 30000, 3))


def test_months_keep_their_day_and_have_their_own_lengths():
    clock = make(start="2012-01-31", stop="2012-04-30", step="1mo")
    assert [date.day for date in labels(clock)] == [31, 29, 31, 30]
    assert clock.lengths(0, 3).tolist() == [29, 31, 30]


def test_years_units_and_calendars():
    years = {"start": "2011-01-01", "stop": "2013-01-01", "step": "1 year"}
    assert make(**years).lengths(0, 2).tolist() == [365, 366]
    assert make(**years, unit="h").lengths(0, 1).tolist() == [365 * 24]
    assert make(**years, calendar="360_day").lengths(0, 2).tolist() == [360, 360]


@pytest.mark.parametrize(
    "clock",
    [
        {"start": datetime.date(2012, 1, 1), "stop": np.datetime64("2012-01-02"), "step": "12h"},
        {"start": pd.Timestamp(2012, 1, 1), "stop": "2 Jan 2012", "step": pd.Timedelta(hours=12)},
        {"start": "2012-01-01T01:00+01:00", "stop": "2012/1/2", "step": 0.5},
        {"values": pd.date_range("2012-01-01", periods=3, freq="12h")},
    ],
)
def test_dates_come_in_many_forms(clock):
    expected = [datetime.datetime(2012, 1, *rest) for rest in [(1,), (1, 12), (2,)]]
    assert labels(make(**clock)) == expected


@pytest.mark.parametrize(
    "text", ["2012-3-14", "14.3.2012", "14/3/2012", "3/14/2012", "March 14, 2012"]
)
def test_spellings_of_a_date(text):
    assert parse_date(text) == (2012, 3, 14, 0)


@pytest.mark.parametrize(
    ("text", "period"),
    [("10m", (0, 600)), ("1h30min", (0, 5400)), ("2 Days", (0, 172800)), ("1.5y", (18, 0))],
)
def test_spellings_of_a_duration(text, period):
    assert parse_period(text) == period


@pytest.mark.parametrize(
    ("clock", "message"),
    [
        ({"stop": 1, "step": 0.3}, "do not land on stop: 1.0. Stop at 0.9"),
        ({"stop": -1, "step": 1}, "lead away"),
        ({"stop": 1, "step": 0}, "cannot be 0"),
        ({"stop": 1e12, "step": 1e-3}, "limit is 1,000,000,000"),
        ({"stop": 1}, "give start, stop and step"),
        ({"values": [0, 2, 1, 3]}, "1.0 follows 2.0"),
        ({"values": []}, "empty"),
        ({"values": ["2012-01-01 25:99"]}, "no such time"),
        ({"values": ["9999-12-31 24:00"]}, "no date"),
        ({"start": "2012-01-01", "stop": "2013-01-01", "step": "1e30d"}, "cannot be"),
        ({"stop": 5, "step": "1d"}, "durations need a date"),
        ({"start": "2012-01-01", "stop": 5, "step": "1d"}, "mixes numbers .* a whole date"),
        ({"start": "01/02/2012", "stop": "2013-01-01", "step": "1d"}, "day first or month first"),
        ({"start": "2012-01-01", "stop": "2012-02-30", "step": "1d"}, "no date 2012-02-30"),
        ({"start": "2012-01-01", "stop": "2013-01-01", "step": "1M"}, "months or minutes"),
        ({"start": "2012-01-01", "stop": "2013-01-01", "step": "1 fortnight"}, "not a duration"),
    ],
)
def test_a_clock_that_does_not_fit_is_explained(clock, message):
    with pytest.raises(InputError, match=message):
        make(**clock)
