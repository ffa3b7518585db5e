"""Values that stand for an interval, wherever in it they are stamped."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.study.inputs.opening import days, monthly_means, refusal, series

SPRING = days("2012-02-01", "2012-06-01", "1mo")
MONTHS = [2, 3, 4, 5]


@pytest.mark.parametrize("place", [0, 0.5, 1])
@pytest.mark.parametrize("options", [{}, {"tolerance": "16d"}, {"fill": "interpolate"}])
def test_bounds_give_each_step_its_own_month(tmp_path, either_size, place, options):
    means = monthly_means(place)
    means.time.encoding |= {"units": "days since 1850-01-01", "dtype": float}
    means.isel(time=slice(3)).to_netcdf(tmp_path / "b.nc")
    means.isel(time=slice(3, None)).to_netcdf(tmp_path / "a.nc")
    assert series(tmp_path / "*.nc", SPRING, **options) == MONTHS
    assert series({"data": means, **options}, SPRING) == MONTHS


def test_bounds_in_another_calendar():
    time = {"units": "days since 2012-01-01", "calendar": "360_day", "bounds": "edges"}
    means = xr.Dataset(
        {"rain": ("time", [1, 2]), "edges": (("time", "n"), [[0, 30], [30, 60]])},
        {"time": ("time", [15, 45], time)},
    )
    assert series(means, days("2012-01-01", "2012-03-01", "1mo", calendar="360_day")) == [1, 2]


def test_a_month_is_held_from_its_start_and_interpolated_from_its_middle():
    means, clock = monthly_means(), days("2012-01-31", "2012-02-02")
    assert "fill: hold" in refusal(means, clock)
    assert series(means, clock, fill="hold") == [1, 2]
    # The middles are 16 January at noon and 15 February at noon.
    assert series(means, clock, fill="interpolate") == pytest.approx([1 + 14.5 / 30, 1 + 15.5 / 30])


def test_stamps_count_where_the_study_or_the_file_says_so():
    assert series(monthly_means(), SPRING, shift="-15d", tolerance="2d") == MONTHS
    on_stamps = days("2012-01-16 12:00", "2012-03-16 12:00", "30d")
    assert series(monthly_means(), on_stamps) == [1, 2]
    instants = monthly_means(1)
    instants.rain.attrs["cell_methods"] = "time: point"
    assert series(instants, SPRING) == [1, 2, 3, 4]
    totals = monthly_means(1)
    totals.edges[:, 0] = totals.edges[0, 0]
    assert series(totals, SPRING) == [1, 2, 3, 4]


@pytest.mark.parametrize("options", [{}, {"fill": "hold"}])
def test_a_tolerance_gives_no_row_to_two_steps(either_size, options):
    assert "fits two steps" in refusal(monthly_means().rain, SPRING, tolerance="16d", **options)


def test_a_tolerance_does_not_bridge_a_gap_unasked():
    rows = xr.DataArray([1, 3], {"time": pd.to_datetime(["2012-01-01", "2012-01-03"])})
    assert "fits two steps" in refusal(rows, tolerance="1d")
    assert series(rows, tolerance="1d", fill="hold") == [1, 1, 3]


@pytest.mark.parametrize(("frequency", "step"), [("ME", "1mo"), ("QE", "3mo"), ("YE", "1y")])
@pytest.mark.parametrize("options", [{}, {"tolerance": "1d"}, {"fill": "hold"}])
def test_means_that_are_stamped_on_the_last_day_belong_to_their_period(frequency, step, options):
    ends = pd.date_range("2011-12-31", periods=5, freq=frequency)
    means, clock = (
        xr.DataArray(np.arange(5), {"time": ends}),
        days(stop=ends[3] + pd.Timedelta(days=1), step=step),
    )
    assert series({"data": means, **options}, clock) == [1, 2, 3]
    assert series(means, clock, shift="1d") == [0, 1, 2]


def test_one_month_does_not_pass_for_its_year():
    ends = pd.date_range("2012-01-31", periods=24, freq="ME")
    assert refusal(xr.DataArray(np.arange(24), {"time": ends}), days(stop="2014-01-01", step="1y"))


@pytest.mark.parametrize("interval", ["{}T00:00:00.0/{}T00:00:00.0", "{}/{}", "{}T01:00+01:00/P1D"])
def test_an_interval_in_a_table_is_labelled_with_its_start(table, interval):
    cells = (interval.format(f"2012-01-0{day}", f"2012-01-0{day + 1}") for day in (1, 2, 3))
    rows = "".join(f"{cell};{day}\n" for day, cell in enumerate(cells, 1))
    assert series(table("# Period;rain\n" + rows)) == [1, 2, 3]


@pytest.mark.parametrize(
    ("labels", "pattern"),
    [
        ([20120101, 20120102, 20120103], "%Y%m%d"),
        ([2012001.0, 2012002.0, 2012003.0], "%Y%j"),
        (["1.1.12", "2.1.12", "3.1.12"], "%d.%m.%y"),
        ([0, 1, 2], "days since 2012-01-01"),
    ],
)
def test_date_format_reads_the_axis_of_a_netcdf_file(tmp_path, labels, pattern):
    xr.DataArray([1, 2, 3], {"date": labels}, name="rain").to_netcdf(path := tmp_path / "a.nc")
    assert "date_format" in refusal(path, time="date")
    assert series(path, time="date", date_format=pattern) == [1, 2, 3]
