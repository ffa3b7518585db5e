"""Matching an input to the clock."""

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble.study.clock import Clock, ClockSpec
from tests.study.inputs.opening import daily, days, declared, numbers, opened, refusal, series

pytestmark = pytest.mark.usefixtures("either_size")


def at(times, values):
    return xr.DataArray(np.array(values), {"time": times}, ["time"])


def in_calendar(calendar, start, count):
    times = xr.date_range(start, periods=count, calendar=calendar, use_cftime=True)
    return at(times, np.arange(count))


def test_a_step_takes_the_value_at_its_start():
    rain = opened(daily([9, 1, 2, 3], "2011-12-31"))
    assert rain.varies_in_time
    assert rain.read({}, 0, 3).tolist() == [1, 2, 3]
    assert rain.read({}, 1, 2).tolist() == [2]


def test_a_clock_with_no_steps_needs_its_only_label():
    assert opened(daily([7]), days(stop="2012-01-01")).read({}, 0, 1).tolist() == [7]


def test_uneven_falling_and_inexact_labels():
    squares = at(np.arange(7), np.arange(7) ** 2)
    assert series(squares, Clock(ClockSpec(values=[0, 1, 3, 6]))) == [0, 1, 9]
    assert series(squares, numbers(6, 0, -2)) == [36, 16, 4]
    tenths = at(np.arange(1000, dtype="f4") * np.float32(0.1), np.arange(1000))
    assert series(tenths, numbers(99.1, 99.4, 0.1)) == [991, 992, 993]


def test_a_gap_is_refused_with_its_dates():
    said = refusal(daily([1, 2, 3]).isel(time=[0, 2]))
    assert "no value for 2012-01-02: the nearest are for 2012-01-01 and 2012-01-03" in said


@pytest.mark.parametrize("fill", [None, "hold", "interpolate"])
def test_a_short_range_is_refused_with_its_dates(fill):
    assert (
        "run from 2012-01-01 to 2012-01-02, but the clock needs them from 2012-01-01 to 2012-01-03"
        in refusal(daily([1, 2]), fill=fill)
    )
    assert "run from 2012-01-02" in refusal(daily([1, 2, 3], "2012-01-02"), fill=fill)


def test_holding_and_interpolating_agree_with_numpy():
    times, values = [0, 1.5, 2, 4, 7], [1, 4, np.nan, -2, 10]
    labels = np.arange(0, 7, 0.5)
    clock = numbers(0, 7, 0.5)
    expected = np.interp(labels, [0, 1.5, 4, 7], [1, 4, -2, 10])
    np.testing.assert_allclose(series(at(times, values), clock, fill="interpolate"), expected)
    assert series(at(times, values), clock, fill="hold") == [1] * 3 + [4] * 5 + [-2] * 6


def test_the_last_month_is_held_to_its_end():
    monthly = at(xr.date_range("2012-10-01", periods=3, freq="MS"), [10, 11, 12])
    assert series(monthly, days("2012-11-30", "2013-01-01"), fill="hold") == [11] + [12] * 31


def test_means_stamped_at_noon_are_shifted_on_request():
    noon = daily([1, 2, 3], "2012-01-01T12")
    assert "add shift: -12h" in refusal(noon)
    assert series(noon, shift="-12h") == [1, 2, 3]


def test_only_the_used_range_is_checked():
    positive = declared(ge=0)
    assert series(daily([1, 2, 3, -1, np.nan]), None, positive) == [1, 2, 3]
    assert "2012-01-03: 'rain' must be at least 0" in refusal(daily([1, 2, -3]), None, positive)
    assert "2012-01-02: 'rain' takes a whole" in refusal(daily([1, 2.5, 3]), None, declared(int))


def test_a_mark_for_missing_values():
    marked = daily(np.array([1, -999.9, 3], "f4"))
    assert "2012-01-02 is missing" in refusal(marked, missing=-999.9)
    assert series(marked, missing=-999.9, fill="interpolate") == [1, 2, 3]


def test_a_model_whose_default_is_nan_takes_missing_values():
    assert np.isnan(series(daily([1, np.nan, 3]), None, declared(default=np.nan))[1])


def test_calendars():
    noleap, thirty = in_calendar("noleap", "2012-02-27", 9), in_calendar("360_day", "2012-02-27", 9)
    span = ("2012-02-28", "2012-03-02")
    assert series(noleap, days(*span, calendar="noleap")) == [1, 2]
    assert series(thirty, days(*span, calendar="360_day")) == [1, 2, 3, 4]
    assert series(daily(range(9), "2012-02-27"), days(*span, calendar="noleap")) == [1, 3]
    assert series(noleap, days("2012-03-01", "2012-03-03")) == [2, 3]
    assert "add calendar: noleap to the clock" in refusal(noleap, days(*span))
    assert "2012-02-30 00:00:00, which the clock would skip" in refusal(thirty, days(*span))


def test_dates_and_numbers_do_not_mix():
    assert "Give the clock dates" in refusal(daily([1, 2, 3]), numbers())
    assert "its times are numbers" in refusal(at([0, 1, 2], [1, 2, 3]))


def test_any_dimension_of_dates_is_the_time():
    assert series(daily([1, 2, 3]).rename(time="valid")) == [1, 2, 3]
    assert series(at([0, 1, 2], [1, 2, 3]).rename(time="age"), numbers(), time="age") == [1, 2, 3]


def test_a_time_axis_with_no_labels_must_have_the_length_of_the_clock():
    assert series(xr.DataArray([1, 2, 3], dims="time")) == [1, 2, 3]
    assert "no labels and 5 values" in refusal(xr.DataArray(range(5), dims="time"))


def test_a_parameter_along_time_takes_the_whole_series():
    data = daily(range(6), "2011-12-31") * xr.DataArray([1, 10], dims="x")
    whole = opened(data, None, declared(dims=("x", "time")))
    assert (whole.varies_in_time, whole.dims) == (False, ("x", "time"))
    assert whole.read({}, 0, 3).tolist() == [[[1, 2, 3, 4], [10, 20, 30, 40]]]
    assert "to 2012-01-04" in refusal(daily([1, 2, 3]), None, declared(dims="time"))


def test_with_no_clock_time_is_a_dimension_like_any_other():
    whole = opened(daily([1, 2]), Clock(None), declared(np.ndarray))
    assert whole.read({}, 0, 1).tolist() == [[1, 2]]
