"""The keys that a refusal advises, pasted into the study as they are printed."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from prefect_ensemble.study.document import parse
from tests.study.inputs.opening import daily, days, monthly_means, numbers, refusal, series

VALUE = r"""(?:\{.*?\}(?=[.,])|"[^"]*"|'[^']*'|[\w-]+(?:\.\d+)?)"""
KEYS = re.compile(rf"\b(?:add|change to|as in) (\w+: {VALUE})(?: and (\w+: {VALUE}))?")
SPRING = days("2012-02-01", "2012-06-01", "1mo")
HOURS = days("2012-01-01 01:00", "2012-01-01 04:00", "1h")


def followed(given, clock=None, **options):
    """The values, once the first advice of the refusal has been taken."""
    advice = KEYS.search(refusal(given, clock, **options))
    return series(given, clock, **options | parse("\n".join(advice.groups(""))))


def at(*times):
    stamps = pd.to_datetime([f"2012-01-01 {time}" for time in times], format="ISO8601")
    return xr.DataArray(np.arange(1, len(times) + 1), {"time": stamps})


@pytest.mark.parametrize(
    ("data", "clock", "options", "values"),
    [
        (monthly_means().rain, SPRING, {}, [2, 3, 4, 5]),
        (monthly_means().rain, SPRING, {"tolerance": "16d"}, [2, 3, 4, 5]),
        (monthly_means().rain[1:], SPRING, {}, [2, 3, 4, 5]),
        (monthly_means(1).rain[1:], SPRING, {}, [2, 3, 4, 5]),
        (monthly_means(0.99).rain, SPRING, {"fill": "interpolate"}, [2, 3, 4, 5]),
        (monthly_means(0).rain, days("2012-01-31", "2012-02-02"), {}, [1, 2]),
        (daily([1, 2, 3, 4], "2011-12-31T12"), None, {"tolerance": "12h"}, [2, 3, 4]),
        (daily([1, 2, 3, 4], "2011-12-31T12"), None, {"shift": "-6h"}, [2, 3, 4]),
        (at("01:00:01", "02:00:50", "02:57"), HOURS, {}, [1, 2, 3]),
        (at("00:30", "01:28", "02:33", "03:30"), HOURS, {}, [2, 3, 4]),
        (at("01:00", "01:50", "03:00"), HOURS, {}, [1, 2 + 1 / 7, 3]),
        (at("01:00"), HOURS, {}, [1]),
        (xr.DataArray([1, 2, 3], {"time": [2.5, 1.5, 0.5]}), numbers(2, 0, -1), {}, [2, 3]),
        (daily([1, 2, 3]).assign_coords(time=[20120101, 20120102, 20120103]), None, {}, [1, 2, 3]),
    ],
)
def test_advice_on_times(data, clock, options, values):
    assert followed(data, clock, **options) == pytest.approx(values)


@pytest.mark.parametrize(
    "labels",
    [
        pd.date_range("2011-12-01 06:00", periods=2),
        pd.to_timedelta([6, 12], "h"),
        np.array([0.1, 1e-7], "f4"),
        np.array([1e-7, 0.1]),
        np.array([b"north", b"south"]),
        ["007", "7"],
        ["Bonn, Rhine: [left]", "Mainz"],
        ["true", "null"],
        ["1.10", "1.1"],
    ],
    ids=lambda labels: str(labels[0]),
)
def test_a_label_is_spelled_as_select_takes_it(labels):
    both = daily([1, 2, 3]) * xr.DataArray([1, 10], {"run [a]": labels})
    assert followed(both, time="time") == [1, 2, 3]


@pytest.mark.parametrize("label", ["Bonn, Rhine", "#1", "true", "007", "a: b", ""])
def test_a_row_is_spelled_as_select_takes_it(table, label):
    rows = (f'2012-01-0{n},"{label}",{n}\n2012-01-0{n},other,9\n' for n in (1, 2, 3))
    assert followed(table('date,"site: [id]",rain\n' + "".join(rows))) == [1, 2, 3]


def test_rows_that_the_header_does_not_fit_are_read_by_number(table):
    path = table("A run\n\n day area gis rainSNOW\nREACH 0 3 0 1.5 7\nREACH 1 3 0 2.5 8\n")
    assert followed(path, numbers(stop=2), time=2, ignore=[1, 3, 4, 6]) == [1.5, 2.5]


def test_a_line_of_numbers_above_the_table_is_skipped(table):
    path = table("* Site and rain\n* by day\n5.6 51.9\n" + "2012 1 1 7\n2012 1 2 8\n2012 1 3 9\n")
    assert followed(path, time=[1, 2, 3]) == [7, 8, 9]


def test_a_time_of_day_that_fits_no_step_is_doubted(table):
    rows = "2011-12-31,15:00,9\n2012-01-01,09:41,1\n2012-01-02,17:05,2\n2012-01-03,02:37,3\n"
    assert followed(table("Datum,Zeit der Spitze,rain\n" + rows)) == [1, 2, 3]


def test_a_row_that_is_too_long_is_not_to_be_skipped(table):
    assert "skip" not in refusal(table("date,rain\n2012-01-01,1\n2012-01-02,2\n2012-01-03,3,5\n"))


@pytest.mark.parametrize("fill", [None, "hold", "interpolate"])
@pytest.mark.parametrize("year", [1994, 2007])
def test_a_typical_year_is_not_filled(fill, year):
    hours = pd.date_range("2003-01-31 21:00", periods=6, freq="h")
    mixed = [hour.replace(year=year) if hour.month == 2 else hour for hour in hours]
    rain = xr.DataArray(np.arange(7), {"time": [*mixed, pd.Timestamp("2003-03-01")]})
    said = refusal(rain, days("2003-01-31 22:00", "2003-02-01 02:00", "1h"), fill=fill)
    assert "typical year" in said
    assert "fill" not in said
    assert series(rain, days("2003-01-31 21:00", "2003-02-01", "1h"), fill=fill) == [0, 1, 2]
