"""What the store holds, as plain xarray and `open_results` show it."""

import datetime
import json
import sys
import warnings

import dask.array
import numpy as np
import pytest
import xarray as xr
import zarr

from prefect_ensemble import (
    EnsembleError,
    InputError,
    Process,
    Study,
    diagnostic,
    index,
    open_results,
    param,
    simulate,
    state,
)
from tests.support import clock, contents, results, run, walk


class Kinds(Process):
    bad: bool = param(False)
    count: int = state(units="people", description="how many", attrs={"source": ["a", 1]})
    flag: bool = state()
    word: str = state()
    wave: complex = state()
    record: dict = state()
    field: np.ndarray = state(dims=("y", "x"))
    wait: float = state(units="days")

    def initialize(self, ctx):
        self.count, self.flag, self.word, self.wave, self.wait = 0, False, "a", 0, 1
        self.record, self.field = {"seen": []}, np.zeros((2, 3), np.int16)

    def step(self, ctx):
        if self.bad:
            raise RuntimeError("broken")
        self.word += "a"
        self.wave += 1j
        self.wait += 0.5
        self.record["seen"].append(ctx.step)
        self.field += 1


@pytest.fixture
def kinds(tmp_path):
    study = Study(model=Kinds, clock=clock(2), sweep={"bad": [False, True]}, retries=0)
    run(study, tmp_path / "kinds.zarr")
    return tmp_path / "kinds.zarr"


def test_plain_xarray_opens_every_type_without_a_warning(kinds):
    with warnings.catch_warnings(action="error"):
        stored = xr.open_zarr(kinds).load()
    good = stored.isel(member=0)
    assert stored.status.values.tolist() == [1, 2]
    assert stored.status.flag_meanings == "pending done failed stopped"
    assert stored.error.values[1].startswith("RuntimeError: broken")
    assert (good["count"].dtype, good.flag.dtype, good.field.dtype) == (np.int64, bool, np.int16)
    assert good["count"].values.tolist() == [0, 0, 0]
    assert good.word.values.tolist() == ["a", "aa", "aaa"]
    assert good.wave.values.tolist() == [0, 1j, 2j]
    assert good.wait.values.tolist() == [1, 1.5, 2]
    assert [json.loads(each)["seen"] for each in good.record.values] == [[], [0], [0, 1]]
    assert good.field.dims == ("time", "y", "x")
    assert good["count"].attrs == {"units": "people", "description": "how many", "source": ["a", 1]}
    assert stored.prefect_ensemble_format == 1
    xr.testing.assert_equal(stored, xr.open_zarr(kinds, consolidated=False).load())


def test_open_results_tells_missing_from_zero(kinds):
    stored = open_results(kinds)
    assert isinstance(stored["count"].data, dask.array.Array)
    for name in ("count", "flag", "field", "word", "wave"):
        assert stored[name][0].notnull().all()
        assert stored[name][1].isnull().all()
    assert not stored["count"].persist()[0].any()
    assert stored["count"].units == "people"
    assert open_results(kinds, mask=False)["count"].dtype == np.int64


def test_a_flipped_bit_is_an_error_and_not_a_number(kinds):
    chunk = kinds / "wait/c/0/0"
    data = bytearray(chunk.read_bytes())
    data[20] ^= 1
    chunk.write_bytes(data)
    with pytest.raises(ValueError, match="checksum"):
        xr.open_zarr(kinds).wait.load()


def later(value, first=1):
    class Changing(Process):
        x = state()

        def initialize(self, ctx):
            self.x = first

        def step(self, ctx):
            self.x = value if ctx.step > 5 else first

    return Study(model=Changing, clock=clock(8), retries=0)


@pytest.mark.parametrize(
    ("first", "value"),
    [(1, 1.5), (1.0, 1j), (1.0, "a"), ("a", 2), (True, 2), (1.0, np.ones(2)), (1, 2**70)],
)
def test_a_value_that_does_not_fit_is_named_and_never_cut(first, value):
    with pytest.raises(EnsembleError, match="OutputError: 'x'"):
        simulate(later(value, first))


def test_a_value_that_fits_is_kept():
    assert simulate(later(2.0)).x.values[0, -1] == 2


def test_encoding_comes_from_the_variable_and_the_study_overrides_it(tmp_path):
    class Third(Process):
        a: float = state(encoding={"dtype": "float32", "compressor": "gzip"})
        b: float = state(encoding={"dtype": np.float32, "chunks": {"time": 2}})

        def initialize(self, ctx):
            self.a = self.b = 1 / 3

    encoding = {"b": {"dtype": "float64", "compressor": "none"}}
    run(Study(model=Third, clock=clock(4), encoding=encoding), tmp_path / "s.zarr")
    group = zarr.open_group(tmp_path / "s.zarr")
    assert (group["a"][0, 0], group["b"][0, 0]) == (np.float32(1 / 3), 1 / 3)
    assert [codec.to_dict()["name"] for codec in group["a"].compressors] == ["gzip", "crc32c"]
    assert [codec.to_dict()["name"] for codec in group["b"].compressors] == ["crc32c"]
    assert group["b"].chunks == (1, 2)


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ({"position": {"chunks": {"member": 2}}, "trail": {"chunks": {"member": 3}}}, "writers"),
        ({"position": {"shards": [4, 4]}}, "two writers"),
        ({"position": {"chunks": {"tiem": 2}}}, "Did you mean 'time'"),
        ({"position": {"chunks": {"time": 10**9}}}, "limit"),
        ({"position": {"dtype": "int8", "fill_value": 300}}, "cannot hold"),
        ({"position": {"dtype": "double-ish"}}, "float32"),
    ],
)
def test_an_encoding_that_cannot_work_is_refused_before_any_work(tmp_path, encoding, message):
    with pytest.raises(InputError, match=message):
        run(walk(encoding=encoding), tmp_path / "s.zarr")
    assert not list(tmp_path.iterdir())


class Ragged(Process):
    extra: int = param(0)
    items: np.ndarray = state(dims="item")

    def initialize(self, ctx):
        self.items = np.array([0])

    def step(self, ctx):
        self.items = np.arange([1, 1, 1, 1, 3, 2][ctx.step] + self.extra * (ctx.step > 3))


@pytest.mark.parametrize("first_stop", [6, 4, 5])
def test_outputs_of_changing_length_are_padded_to_the_longest(tmp_path, first_stop):
    for stop in (first_stop, 6):
        study = Study(model=Ragged, clock=clock(stop), sweep={"extra": [0, 100]})
        run(study, tmp_path / "s.zarr")
    stored = results(tmp_path / "s.zarr")["items"]
    assert stored.shape == (2, 7, 103)
    assert stored.count("item").values.tolist() == [[1] * 5 + [3, 2], [1] * 5 + [103, 102]]
    np.testing.assert_array_equal(stored[1, 5], np.arange(103))
    assert xr.open_zarr(tmp_path / "s.zarr")["items"].dtype == np.int64


def gridded(varies):
    class Gridded(Process):
        cells: int = param(2)
        x: np.ndarray = index(units="m", varies=varies)
        height: np.ndarray = state(dims="x")

        def initialize(self, ctx):
            self.x = np.linspace(0, 1, self.cells)
            self.height = 2 * self.x

    return Study(model=Gridded, clock=clock(1), sweep={"cells": [2, 3]}, retries=0)


def test_members_keep_their_own_grids_where_the_model_says_so():
    stored = simulate(gridded(varies=True))
    np.testing.assert_array_equal(stored.x, [[0, 1, np.nan], [0, 0.5, 1]])
    np.testing.assert_array_equal(stored.height[:, 0], [[0, 2, np.nan], [0, 1, 2]])


def test_another_grid_is_otherwise_an_error():
    with pytest.warns(RuntimeWarning, match=r"varies=True"):
        stored = simulate(gridded(varies=False))
    assert stored.status.values.tolist() == [1, 2]
    assert (stored.x.values.tolist(), stored.x.units) == ([0, 1], "m")


class Stopper(Process):
    until: float = param(3.0)
    now: float = state()
    last: float = state()

    def initialize(self, ctx):
        self.now = self.last = 0.0

    def step(self, ctx):
        self.now = self.last = ctx.time + ctx.dt
        if self.now >= self.until:
            ctx.stop()


def test_a_stopped_member_has_nothing_labelled_after_its_stop():
    outputs = [{"variables": ["now"], "every": 5}, {"variables": ["last"], "at": "end"}]
    stored = simulate(
        Study(model=Stopper, clock=clock(10), sweep={"until": [3, 5, 99]}, outputs=outputs)
    )
    np.testing.assert_array_equal(stored.now, [[0, np.nan, np.nan], [0, 5, np.nan], [0, 5, 10]])
    assert stored.status.values.tolist() == [3, 3, 1]
    assert stored.end_time.values.tolist() == stored["last"].values.tolist() == [3, 5, 10]


def test_several_output_clocks_and_decoding_options(tmp_path):
    class Dated(Process):
        days: float = state()

        def initialize(self, ctx):
            self.days = 0.0

        def step(self, ctx):
            self.days += ctx.dt

        @diagnostic
        def monthly(self):
            return self.days

        @diagnostic
        def chosen(self):
            return self.days

    study = Study(
        model=Dated,
        clock={"start": "2012-01-01", "stop": "2012-03-01", "step": "12h"},
        outputs=[
            {"variables": "days", "every": "30d"},
            {"variables": "monthly", "every": "1mo", "dim": "month"},
            {"variables": "chosen", "at": ["2012-01-03"], "dim": "visit"},
        ],
    )
    stored = simulate(study, tmp_path / "s.zarr").isel(member=0)
    assert stored.days.values.tolist() == [0, 30, 60]
    assert stored.monthly.values.tolist() == [0, 31, 60]
    assert stored.chosen.sel(visit="2012-01-03") == 2
    assert stored.month[1] == np.datetime64("2012-02-01")
    assert open_results(tmp_path / "s.zarr", decode_times=False).month[1] == 31 * 86400


def test_fixed_inputs_are_stored_and_large_ones_are_not():
    class Inputs(Process):
        depth: float = param(2.0, units="m")
        name: str = param("lake")
        bed: np.ndarray = param(dims="x")
        huge: np.ndarray = param(dims="cell")
        rain: float = param()
        total: float = state()

        def initialize(self, ctx):
            self.total = 0.0

        def step(self, ctx):
            self.total += self.rain

    rain = xr.DataArray([1.0, 2, 4], coords={"time": [0, 1, 2]})
    given = {"bed": [1, 2], "huge": np.zeros(10**6), "rain": rain}
    stored = simulate(Study(model=Inputs, clock=clock(3), parameters=given))
    assert stored.total.values.tolist() == [[0, 1, 3, 7]]
    assert (stored.depth.item(), stored.depth.units, stored["name"].item()) == (2, "m", "lake")
    assert (stored.bed.dims, stored.rain.dims) == (("x",), ("rain_time",))
    assert "huge" not in stored


def test_the_grid_labels_unsorted_sweeps_rightly(tmp_path):
    class Echo(Process):
        level: str = param("low")
        n: int = param(0)
        k: float = param(0.0)
        said: str = state()

        def initialize(self, ctx):
            self.said = f"{self.level} {self.n} {self.k}"

    sweep = {"level": ["low", "mid", "high"], "n": [30, 10, 20, 10]}
    study = Study(model=Echo, sweep=sweep, cases=[{"k": 2}, {"k": 1}], replicates=2)
    stored = simulate(study, tmp_path / "s.zarr", grid=True).load()
    assert dict(stored.said.sizes) == {"case": 2, "level": 3, "n": 3, "replicate": 2}
    for level in sweep["level"]:
        for n in sweep["n"]:
            said = stored.said.sel(level=level, n=n, replicate=1).values.tolist()
            assert said == [f"{level} {n} 2.0", f"{level} {n} 1.0"]
    assert stored.k.values.tolist() == [2, 1]


def test_a_grid_with_holes_marks_them(tmp_path):
    run(walk(sweep={"drift": [0], "scale": [1]}), tmp_path / "s.zarr")
    run(walk(sweep={"drift": [1], "scale": [2]}), tmp_path / "s.zarr")
    stored = open_results(tmp_path / "s.zarr", grid=True)
    assert stored.status.values.tolist() == [[1, 0], [0, 1]]
    assert stored.highest.notnull().values.tolist() == [[True, False], [False, True]]


def test_simulate_fills_a_group_and_spares_one_with_data():
    group = zarr.create_group({}).create_group("inner")
    expected = simulate(walk(), group)
    stored = xr.open_zarr(group.store, group="inner", consolidated=False)
    np.testing.assert_array_equal(stored.position, expected.position)
    with pytest.raises(InputError, match="not empty"):
        simulate(walk(), group)
    simulate(walk(drift=[5]), group, overwrite=True)
    assert zarr.open_group(group.store, path="inner")["position"].shape[0] == 1


def test_a_file_url_is_a_path(tmp_path):
    simulate(walk(), (tmp_path / "a b.zarr").as_uri())
    assert open_results(tmp_path / "a b.zarr").sizes["member"] == 3


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_other_data_is_replaced_only_on_request(tmp_path, zarr_format):
    store = tmp_path / "s.zarr"
    xr.Dataset({"mine": ("x", [1])}).to_zarr(store, zarr_format=zarr_format, consolidated=False)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="holds other data"):
        run(walk(), store)
    assert contents(tmp_path) == before
    run(walk(), store, overwrite=True)
    assert not (store / "mine").exists()
    assert "position" in xr.open_zarr(store)


def test_a_folder_that_is_no_store_is_never_replaced(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    for target in (tmp_path, tmp_path / "thesis.tex"):
        with pytest.raises(InputError, match="not a Zarr store"):
            run(walk(), target, overwrite=True)
    assert contents(tmp_path) == {tmp_path / "thesis.tex": b"years of work"}


def test_a_newer_format_is_refused_by_name(kinds):
    root = json.loads((kinds / "zarr.json").read_text())
    root["attributes"]["prefect_ensemble_format"] = 99
    (kinds / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        open_results(kinds)


def test_dates_come_back_as_dates():
    class Flood(Process):
        now = state()
        times = state(dims="pair")
        peak: datetime.datetime = state()

        def initialize(self, ctx):
            self.now, self.peak = ctx.time, None
            self.times = np.array(["2000-01-01T06", "NaT"], "M8[ns]")

        def step(self, ctx):
            self.now, self.peak = None, ctx.time

    days = {"start": "2012-03-01", "stop": "2012-03-02", "step": "1d"}
    found = simulate(Study(model=Flood, clock=days)).isel(member=0)
    np.testing.assert_array_equal(found.now, np.array(["2012-03-01", "NaT"], "M8[ns]"))
    np.testing.assert_array_equal(found.times[1], np.array(["2000-01-01T06", "NaT"], "M8[ns]"))
    assert json.loads(found.peak.values[1]) == "2012-03-01T00:00:00"


def test_a_data_array_is_stored_by_the_names_of_its_dimensions():
    class Turned(Process):
        flux = state(dims=("a", "b"))

        def initialize(self, ctx):
            self.flux = xr.DataArray([[1, 2], [3, 4], [5, 6]], dims=("b", "a"))

    assert simulate(Study(model=Turned)).flux.values.tolist() == [[[1, 3, 5], [2, 4, 6]]]
    with pytest.raises(InputError, match="one name twice"):
        state(dims=("z", "z"))


@pytest.mark.parametrize("key", ["_FillValue", "scale_factor", "add_offset"])
def test_attributes_that_would_change_the_values_are_refused(key):
    class Packed(Process):
        level: float = state(attrs={key: 0.1})

        def initialize(self, ctx):
            self.level = 1.0

    with pytest.raises(InputError, match=f"hold {key}"):
        simulate(Study(model=Packed))


def test_dates_that_need_cftime_are_refused_without_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cftime", None)
    centuries = {"start": "2000-01-01", "stop": "2300-01-01", "step": "100y"}
    with pytest.raises(InputError, match=r"after 2261 needs 'cftime'.*netcdf"):
        simulate(walk().replace(clock=centuries))
