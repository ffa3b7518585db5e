"""Marks for missing values, and times of low precision, never reach a model as numbers."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

from prefect_ensemble.io.missing import declared_marks
from tests.study.inputs.opening import daily, days, declared, numbers, opened, refusal, series

NAN = float("nan")
MAY_LACK = declared(default=NAN)


def rows(*values):
    return "time,rain\n" + "".join(f"{at},{value}\n" for at, value in enumerate(values))


@pytest.mark.parametrize("mark", [-999, -9999, -99.9, -9999.0, 999.9, 1e20])
def test_an_undeclared_mark_is_refused_until_the_user_says(table, either_size, mark):
    path = table(rows(1, mark, 3))
    assert f"add missing: [{mark:g}]; if it is real, add missing: []" in refusal(path, numbers())
    assert series(path, numbers(), missing=mark, fill="interpolate") == [1, 2, 3]
    assert series(path, numbers(), missing=[]) == [1, mark, 3]


def test_a_mark_is_found_wherever_it_has_an_effect(table):
    assert "-999" in refusal(table(rows(1, -999)), numbers(0, 1, 0.5), fill="interpolate")
    assert "missing: [-999]" in refusal(table(rows(1, -999, 3)), numbers(), declared(ge=0))
    assert "-9999" in refusal(table(rows(1, -999, -9999)), numbers(), MAY_LACK, missing=-999)
    assert "-999.9" in refusal(daily(np.array([1, -999.9, 3], "f4")))


@pytest.mark.parametrize(
    "values", [(-1200, -999, -700), (8000, 9999, 12000), (1, 2, 3, -999), (1, 2, 9999, 5000)]
)
def test_a_number_among_its_like_or_unused_is_no_mark(table, values):
    assert series(table(rows(*values)), numbers()) == list(values[:3])


@pytest.mark.parametrize(
    ("line", "marks"),
    [
        ("# Missing months are denoted by -99.99.", [-99.99]),
        ("# missing_value = 1e20", [1e20]),
        ("NODATA_value -1", [-1]),
        ("Flow in m3/s (-1 = no data)", [-1]),
        ("Missing data: 9999", [9999]),
        ("# Missing values: 12", []),
        ("# No missing data from 1990-01-01", []),
        ("# Elevation: -5 m, no days missing", []),
        ("RH: rain in 0.1 mm (-1 for <0.05 mm)", []),
    ],
)
def test_what_a_header_declares(line, marks):
    assert sorted(set(declared_marks([line]))) == marks


def netcdf(path, kind, stored, form="NETCDF4", **attributes):
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.createDimension("time", 3)
        file.createVariable("time", "f8", ("time",))[:] = [0, 1, 2]
        rain = file.createVariable("rain", kind, ("time",))
        for at, value in enumerate(stored):
            if value is not None:
                rain[at] = value
        rain.setncatts(attributes)
    return path


@pytest.mark.parametrize(
    ("kind", "stored", "attributes"),
    [
        *((kind, (1, None, 3), {}) for kind in ("i2", "i4", "i8", "u2", "u4", "u8", "f4", "f8")),
        ("i2", (100, None, 300), {"scale_factor": np.float32(0.01)}),
        ("i2", (100, None, 300), {"scale_factor": -0.01, "add_offset": 4.0}),
        ("i2", (100, 301, 300), {"scale_factor": 0.01, "valid_range": np.array([0, 300], "i2")}),
        ("f4", (0.1, 7, 0.3), {"valid_range": np.array([0.1, 0.3], "f4")}),
        ("i4", (0, -1, 3), {"valid_min": np.int32(0)}),
        ("f8", (1, 1e9, 3), {"valid_max": 3.0}),
    ],
)
def test_what_netcdf_declares_is_what_its_library_masks(tmp_path, kind, stored, attributes):
    path = netcdf(tmp_path / "a.nc", kind, stored, **attributes)
    with netCDF4.Dataset(path) as file:
        expected = file["rain"][:].astype(float).filled(NAN)
    assert np.isnan(expected).tolist() == [False, True, False]
    np.testing.assert_allclose(series(path, numbers(), MAY_LACK), expected, rtol=1e-6)
    in_memory = xr.load_dataset(path).rain
    np.testing.assert_allclose(series(in_memory, numbers(), MAY_LACK), expected, rtol=1e-6)


def test_integers_stay_integers_where_none_is_missing(tmp_path):
    path = netcdf(tmp_path / "a.nc", "i2", (1, 2, 3), "NETCDF3_CLASSIC", valid_min=np.int16(0))
    assert opened(path, numbers(), declared(None)).read({}, 0, 3).dtype == np.int16


@pytest.mark.parametrize(
    ("units", "start", "step"),
    [("days since 1900-01-01", 40907, 1 / 24), ("seconds since 1970-01-01", 1325376000, 3600)],
)
def test_times_in_single_precision_are_the_round_times_that_they_stand_for(units, start, step):
    times = (start + step * np.arange(48)).astype("f4")
    rain = xr.DataArray(np.arange(48.0), {"time": ("time", times, {"units": units})})
    assert series(rain, days(stop="2012-01-03", step="1h"), fill="hold") == list(range(48))


def test_whole_months_since_a_date():
    def counted(*months):
        return xr.DataArray(
            [5.0, 6], {"time": ("time", [*months], {"units": "months since 2011-12"})}
        )

    clock = days(stop="2012-03-01", step="1mo")
    assert series(counted(1, 2), clock) == series(counted(1, 2), numbers(1, 3)) == [5, 6]
    assert "1.5 is not whole" in refusal(counted(1.5, 2.5), clock)
