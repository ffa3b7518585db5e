"""NetCDF and Zarr, digests, and what travels to the workers."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import xarray as xr
from scipy.io import netcdf_file

from prefect_ensemble.errors import InputError
from tests.study.inputs.opening import (
    column,
    daily,
    days,
    declared,
    numbers,
    opened,
    refusal,
    series,
)

netCDF4 = pytest.importorskip("netCDF4")  # noqa: N816

WRITERS = {
    "classic.nc": lambda data, path: data.to_netcdf(path, engine="scipy"),
    "modern.nc": lambda data, path: data.to_netcdf(path, engine="netcdf4"),
    "two.zarr": lambda data, path: data.to_zarr(path, zarr_format=2, mode="w"),
    "three.zarr": lambda data, path: data.to_zarr(path, consolidated=False, mode="w"),
    "table.csv": lambda data, path: data.to_dataframe().to_csv(path),
}


def save(data, path):
    WRITERS.get(path.name, WRITERS["modern.nc"])(data, path)
    return path


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_values_and_digest(tmp_path, name, either_size):
    sites = xr.DataArray([1, 10], {"site": np.array(["b", "a"], object)}, ["site"])
    data = (sites * daily([0.5, 0, 3, 4])).rename("rain")
    rain = opened(save(data, tmp_path / name), members=["site"])
    assert rain.read({"site": "a"}, 0, 3).tolist() == [5, 0, 30]
    reordered = opened(data.T.sortby("site").astype("f4"), members=["site"])
    assert [rain.digest(steps) for steps in (2, 3)] == [reordered.digest(2), reordered.digest(3)]


def test_a_digest_does_not_depend_on_the_size_of_pieces(request):
    data = xr.DataArray(np.arange(36.0).reshape(3, 4, 3), dims=["time", "replicate", "site"])
    small = opened(data, members=["replicate", "site"])
    request.getfixturevalue("all_are_large")
    large = opened(data, members=["replicate", "site"])
    assert type(small) is not type(large)
    assert small.digest(3) == large.digest(3)


def test_appended_rows_are_no_change_and_an_edited_row_is(either_size):
    before = opened(daily([1, 2, 3])).digest(3)
    longer = opened(daily([1, 2, 3, 4.5, 5]), days(stop="2012-01-06"))
    assert longer.digest(3) == before != longer.digest(4)
    edited = opened(daily([1, 2, 3.0000001]))
    assert edited.digest(3) != before
    assert edited.digest(2) == longer.digest(2)


def test_a_digest_tells_apart_what_floats_or_joined_text_would_not():
    def digest(values, kind):
        return opened(daily(values), None, declared(kind)).digest(3)

    assert digest([2**53, 0, 0], int) != digest([2**53 + 1, 0, 0], int)
    assert digest(["a", "bc", "d"], str) != digest(["ab", "c", "d"], str)


def test_packing_and_missing_values_are_decoded(tmp_path):
    path = tmp_path / "packed.nc"
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", 3)
        packed = file.createVariable("rain", "i2", "x", fill_value=-1)
        packed[:] = [0, -1, 4]
        packed.scale_factor, packed.add_offset = 0.5, 10.0
        file.createVariable("unfinished", "f4", "x")[:2] = [1, 2]
    along_x = declared(dims="x")
    np.testing.assert_equal(series(path, None, along_x), [[10, np.nan, 12]])
    unfinished = column(path, "unfinished", None, along_x).read({}, 0, 1)
    np.testing.assert_equal(unfinished, [[1, 2, np.nan]])


def test_a_calendar_is_read_from_the_file(tmp_path):
    attrs = {"units": "days since 2001-02-01", "calendar": "360_day"}
    data = xr.Dataset({"rain": ("t", [1, 2, 3])}, {"t": ("t", [28, 29, 30], attrs)})
    clock = days("2001-02-30", "2001-03-02", calendar="360_day")
    assert series(save(data, tmp_path / "a.nc"), clock) == [2, 3]


def test_files_are_joined_by_time_not_by_name(tmp_path, either_size):
    data = (daily(range(7)) * xr.DataArray([1, 10], dims="x")).rename("rain")
    save(data[4:].T, tmp_path / "part1.nc")
    save(data[:2], tmp_path / "part10.nc")
    save(data[2:5], tmp_path / "part2.nc")
    arguments = tmp_path / "part*.nc", days(stop="2012-01-08"), declared(dims="x")
    assert series(*arguments) == data.values.tolist()
    save(data[2:5] + 1, tmp_path / "part2.nc")
    assert "different values for 2012-01-05" in refusal(*arguments)
    (tmp_path / "part2.nc").unlink()
    assert "no value for 2012-01-03" in refusal(*arguments)


def test_time_and_stations_may_be_coordinates_beside_their_dimensions(tmp_path):
    times = daily([0, 0, 0]).time.values
    coords = {"record": [7, 8, 9], "valid": ("record", times), "site": ("station", ["b", "a"])}
    data = xr.DataArray([[1, 4], [2, 5], [3, 6]], coords, ["record", "station"], name="rain")
    save(data[:1], tmp_path / "2.nc")
    save(data[1:], tmp_path / "1.nc")
    for given in (tmp_path / "*.nc", data):
        rain = opened(given, members=["site"], time="valid")
        assert rain.read({"site": "a"}, 0, 3).tolist() == [4, 5, 6]


@pytest.mark.parametrize("chunks", [None, {"time": 1}])
def test_an_xarray_object_that_is_not_loaded_stays_so(tmp_path, chunks):
    path = save(daily([1.0, 2, 3]).expand_dims(x=200_000, axis=1), tmp_path / "a.nc")
    with xr.open_dataset(path, chunks=chunks) as dataset:
        sent = pickle.dumps(opened(dataset, None, declared(dims="x")))
    assert len(sent) < 20_000
    assert pickle.loads(sent).read({}, 1, 3)[:, 0].tolist() == [2, 3]


def test_one_file_for_each_moment(tmp_path):
    for name, moment in zip("cab", daily([1, 2, 3]), strict=True):
        save(moment, tmp_path / f"{name}.nc")
    assert series(tmp_path / "*.nc") == [1, 2, 3]


@pytest.mark.parametrize(
    ("change", "what"),
    [
        (lambda data: data.assign_coords(x=[1, 0]), "labels of 'x'"),
        (lambda data: data.assign_attrs(units="m"), "units"),
        (lambda data: data.convert_calendar("noleap"), "calendars"),
    ],
)
def test_unlike_files_are_not_joined(tmp_path, change, what):
    data = daily([1, 2, 3]).expand_dims(x=[0, 1], axis=1)
    save(data[:2], tmp_path / "a.nc")
    save(change(data[2:]), tmp_path / "b.nc")
    assert f"a.nc and b.nc have different {what}" in refusal(tmp_path / "*.nc")


@pytest.mark.parametrize("name", ["classic.nc", "modern.nc"])
def test_a_file_cut_short_is_refused(tmp_path, name):
    path = save(daily(np.arange(100.0)), tmp_path / name)
    path.write_bytes(path.read_bytes()[:-200])
    assert "damaged, cut short" in refusal(path)


def test_what_is_not_there(tmp_path):
    assert "not a Zarr store" in refusal(tmp_path)
    assert "there is no file" in refusal(tmp_path / "*.nc")


def test_a_large_input_is_checked_in_pieces_and_travels_as_a_path(tmp_path):
    path, steps = tmp_path / "large.nc", 160
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", steps)
        file.createDimension("x", 2**17)
        file.createVariable("time", "i4", "time")[:] = np.arange(steps)
        rain = file.createVariable("rain", "f8", ("time", "x"))
        for step in range(steps):
            rain[step] = step
    tracemalloc.start()
    rain = opened(path, numbers(stop=steps), declared(dims="x"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 2
    sent = pickle.dumps(rain)
    assert len(sent) < 5000
    assert pickle.loads(sent).read({}, 150, 152)[:, -1].tolist() == [150, 151]


@pytest.mark.parametrize("name", ["modern.nc", "three.zarr", "table.csv"])
def test_a_worker_notices_an_edit_but_accepts_more_rows(tmp_path, name, all_are_large):
    path = save(daily([1.0, 2, 3]), tmp_path / name)
    first, second = (pickle.dumps(opened(path)) for _ in range(2))
    save(daily([1.0, 2, 3, 4]), path)
    assert pickle.loads(first).read({}, 0, 3).tolist() == [1, 2, 3]
    save(daily([1.0, 7, 3, 4]), path)
    with pytest.raises(InputError, match=f"{name}: values that this run uses were changed"):
        pickle.loads(second).read({}, 0, 1)


def test_a_small_input_needs_neither_xarray_nor_its_file(tmp_path):
    path = save(daily([1, 2, 3]), tmp_path / "a.nc")
    sent = pickle.dumps(opened(path))
    path.unlink()
    worker = (
        "import pickle, sys; rain = pickle.load(sys.stdin.buffer);"
        "print(rain.read({}, 0, 3), {'xarray', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", worker], input=sent).split() == (
        b"[1. 2. 3.] set()".split()
    )


@pytest.mark.filterwarnings("error")
def test_packed_winds_with_a_fill_value_that_their_type_cannot_hold(tmp_path):
    """ERA-Interim's files are like this, with latitudes that fall."""
    path, packed = tmp_path / "winds.nc", np.arange(-12, 12, dtype="i2").reshape(2, 2, 3, 2) * 2500
    axes = {"month": [1, 7], "level": [200, 500], "latitude": [90, 0, -90], "longitude": [0, 180]}
    with np.errstate(invalid="ignore"), netcdf_file(path, "w", version=2) as file:
        for dim, labels in axes.items():
            file.createDimension(dim, len(labels))
            file.createVariable(dim, "i4", [dim])[:] = labels
        stored = file.createVariable("u", "i2", list(axes))
        stored[:] = packed
        stored.scale_factor, stored.add_offset, stored._FillValue = np.array([-0.0015, 27, np.nan])
    field = declared(dims=("longitude", "latitude"))
    wind = column(path, "u", None, field, select={"month": 7})
    expected = 27 - 0.0015 * packed[1, 1].T
    np.testing.assert_allclose(wind.read({"level": 500}, 0, 1)[0], expected, atol=1e-12)
    assert wind.labels()["latitude"].tolist() == [90, 0, -90]


def test_a_compressed_mask_with_missing_values(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "mask.nc", "w") as file:
        file.createDimension("Y", 2)
        file.createDimension("X", 3)
        stored = file.createVariable("basin", "i1", ["Y", "X"], zlib=True)
        stored.setncatts({"missing_value": np.int8(-100), "valid_min": 1, "valid_max": 58})
        stored[:] = [[1, -100, 58], [-100, 2, 3]]
    basins = opened(path, None, declared(dims=("y", "x"))).read({}, 0, 1)[0]
    np.testing.assert_equal(basins, [[1, np.nan, 58], [np.nan, 2, 3]])
