"""NetCDF and Zarr, written by worker processes and read back by xarray."""

import json

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import FunctionModel, InputError, Study
from prefect_ensemble.analysis.export.request import Export
from tests.analysis.export.models import Counter
from tests.support import results, run, walk

pytestmark = [pytest.mark.xdist_group("export"), pytest.mark.usefixtures("small_pieces")]

NETCDF = [
    ("netcdf4", "NETCDF4"),
    ("netcdf4", "NETCDF4_CLASSIC"),
    ("netcdf4", "NETCDF3_64BIT"),
    ("netcdf4", "NETCDF3_CLASSIC"),
    ("h5netcdf", "NETCDF4"),
    ("scipy", "NETCDF3_64BIT"),
    ("scipy", "NETCDF3_CLASSIC"),
]
EACH_WRITER = [NETCDF[0], NETCDF[4], NETCDF[5], (None, "ZARR2"), (None, "ZARR3")]


def read(path, **options):
    found = xr.load_dataset(path, engine="zarr" if path.is_dir() else "netcdf4", **options)
    if "wave_real" in found:
        found["wave"] = found.wave_real + 1j * found.wave_imag
    return found.drop_vars(["wave_real", "wave_imag"], errors="ignore")


def assert_same(found, expected):
    """Text is compared as such; its gaps are empty in a file."""

    def plain(dataset):
        dataset = dataset.copy().load()
        for name in {"word", "label", "site", "error"} & set(dataset.variables):
            text = dataset[name].variable.astype(object)
            dataset[name] = text.where(text == text, "")
        return dataset

    xr.testing.assert_equal(plain(found), plain(expected))


@pytest.mark.slow
@pytest.mark.parametrize("engine, format", NETCDF)
def test_netcdf_round_trip(stores, executor, tmp_path, engine, format):
    import netCDF4

    out = Export(stores["whole"], tmp_path / "out.nc", engine=engine, format=format).write(executor)
    found = read(out)
    assert_same(found, results(stores["whole"]))
    assert [found[name].dtype.kind for name in ("count", "wet", "höhe")] == ["i", "b", "f"]
    assert (found.depth.item(), found.site.item()) == (2.5, "Zürich")
    np.testing.assert_array_equal(found.mass, np.outer([0, 0.5, 1, 1.5, 2], range(5)) / 3)
    assert found.mass.attrs["units"] == "µg"
    assert list(found.mass.attrs["levels"]) == [1, 2]
    assert json.loads(found.mass.attrs["source"]) == {"a": 1}
    assert found.attrs["prefect_ensemble_export_format"] == 1
    with netCDF4.Dataset(out) as file:
        assert file.data_model.removesuffix("_OFFSET") == format
    with xr.open_dataset(out, engine=engine) as own:
        xr.testing.assert_equal(
            own.mass.reset_coords(drop=True), found.mass.reset_coords(drop=True)
        )
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.slow
@pytest.mark.parametrize("consolidated", [True, False])
@pytest.mark.parametrize("version", [2, 3])
def test_zarr_round_trip_with_other_chunks(stores, executor, tmp_path, version, consolidated):
    options = {"format": f"zarr{version}", "consolidated": consolidated}
    chunks = {"member": 3, "time": -1, "x": 1}
    out = Export(stores["whole"], tmp_path / "out.zarr", chunks=chunks, **options).write(executor)
    found = xr.open_zarr(out, zarr_format=version, consolidated=consolidated)
    assert found["höhe"].encoding["chunks"] == (3, 5, 1)
    assert_same(found, results(stores["whole"]))
    assert [found[name].dtype for name in ("count", "wet", "höhe")] == ["i8", "bool", "f4"]
    assert found.mass.attrs == results(stores["whole"]).mass.attrs
    if not consolidated:
        with pytest.raises((ValueError, FileNotFoundError)):
            xr.open_zarr(out, zarr_format=version, consolidated=True)


@pytest.mark.slow
@pytest.mark.parametrize("engine, format", EACH_WRITER)
def test_failed_and_stopped_members_leave_gaps(stores, executor, tmp_path, engine, format):
    found = read(
        Export(stores["gaps"], tmp_path / "out", engine=engine, format=format).write(executor)
    )
    assert_same(found, results(stores["gaps"]))
    np.testing.assert_array_equal(found["count"][1:3], [[np.nan] * 5, [0, 1, 2, np.nan, np.nan]])
    assert "négative" in found.error.values[1]


@pytest.mark.parametrize(
    "engine, format, calendar",
    [(*writer, "360_day") for writer in EACH_WRITER] + [("scipy", "NETCDF3", "noleap")],
)
def test_cftime_axes(stores, executor, tmp_path, engine, format, calendar):
    export = Export(
        stores[calendar], tmp_path / "o", variables="mass", engine=engine, format=format
    )
    found = read(export.write(executor))
    assert found.time.dt.calendar == calendar
    assert (
        found.time.values[3].strftime("%m-%d") == {"360_day": "02-30", "noleap": "03-02"}[calendar]
    )
    np.testing.assert_array_equal(found.mass, results(stores[calendar]).mass)
    assert found.end_time.values[-1] == found.time.values[2]


@pytest.mark.parametrize("engine, format", EACH_WRITER[:3])
@pytest.mark.slow
def test_many_files_opened_in_parallel(stores, client, tmp_path, engine, format):
    options = {"variables": ["mass", "count"], "engine": engine, "format": format}
    files = [
        Export(stores["whole"], tmp_path / f"{n}.nc", members=[n], **options).write()
        for n in range(5)
    ]
    # Each task opens, reads and closes its file. With `open_mfdataset(parallel=True)` a handle
    # keeps the lock of the process that opened it, so a worker may close one file while it reads
    # another, and that crashes HDF5.
    parts = client.gather(client.map(xr.load_dataset, files, engine=engine))
    joining = {"data_vars": "minimal", "coords": "minimal", "compat": "override"}
    expected = results(stores["whole"])[["mass", "count"]]
    assert_same(xr.combine_by_coords(parts, combine_attrs="override", **joining), expected)
    with xr.open_mfdataset(files, engine=engine, **joining) as joined:
        assert_same(joined.compute(scheduler="synchronous"), expected)


def test_padding_is_masked_and_its_lengths_come_along(tmp_path):
    run(walk(), tmp_path / "store")
    expected = results(tmp_path / "store")
    found = read(Export(tmp_path / "store", tmp_path / "trail.nc", variables="trail").write())
    assert_same(found, expected[["trail"]])
    assert found.trail.isnull().any()
    other = read(Export(tmp_path / "store", tmp_path / "other.nc", variables="position").write())
    assert "trail_mark_length" not in other.variables


def test_without_masking_types_are_kept(stores, tmp_path):
    found = read(Export(stores["gaps"], tmp_path / "out.nc", mask=False).write())
    assert found["count"].dtype == "i8"
    np.testing.assert_array_equal(found["count"], xr.open_zarr(stores["gaps"])["count"])


def test_a_name_that_netcdf_cannot_hold_is_refused(tmp_path):
    run(Study(model=FunctionModel(lambda: 1.0, outputs=["(q)"])), tmp_path / "s")
    with pytest.raises(InputError, match=r"cannot hold the name '\(q\)'"):
        Export(tmp_path / "s", tmp_path / "out.nc")


def test_integers_are_never_cut(tmp_path):
    firsts = [0, 2**40, 2**60 + 1]
    run(Study(model=Counter, clock={"stop": 2, "step": 1}, sweep={"first": firsts}), tmp_path / "s")

    def counts(members, format):
        export = Export(
            tmp_path / "s", tmp_path / "o", members=members, format=format, overwrite=True
        )
        return [int(each) for each in read(export.write())["count"].values[-1]]

    assert counts([1], "NETCDF3") == [2**40, 2**40 + 1, 2**40 + 2]
    assert counts([2], "NETCDF4") == [2**60 + 1, 2**60 + 2, 2**60 + 3]
    with pytest.raises(InputError, match="too large for NETCDF3"):
        counts([2], "NETCDF3")
    with pytest.raises(InputError, match="too large for a float"):
        counts([0, 2], "NETCDF4")
