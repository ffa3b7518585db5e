import dataclasses
import functools
import os
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from prefect_ensemble import FunctionModel, InputError, Study, index, param, simulate, state
from prefect_ensemble.model.adapters import discovery


@pytest.fixture
def in_this_process(monkeypatch):
    """A child costs a second where it has to import xarray, and other tests start real ones."""
    monkeypatch.setattr(discovery, "discover", lambda trial, *_: discovery._attempt(trial))


class Pair(NamedTuple):
    double: float
    square: float


@dataclasses.dataclass
class Record:
    double: float
    square: float


@pytest.mark.usefixtures("in_this_process")
class TestResults:
    @pytest.mark.parametrize("name", ["q/s", "../up", ".zattrs", "zarr.json", ""])
    def test_a_name_that_the_store_cannot_hold_is_refused(self, name):
        with pytest.raises(InputError, match="cannot name an array"):
            simulate(Study(model=lambda: {name: 1.0}))

    def test_results_never_take_each_others_labels(self):
        load = xr.DataArray([1, 3], {"site": ["north", "west"]}, ["site"])
        found = simulate(Study(model=lambda: {"load": load, "west": load.sel(site="west")}))
        assert (found["load"].sel(site="north"), found.west) == (1, 3)
        with pytest.raises(InputError, match="'ranked' has other labels of 'site'"):
            simulate(Study(model=lambda: {"load": load, "ranked": load[::-1]}, retries=0))

    @pytest.mark.parametrize(
        ("pack", "outputs", "names"),
        [
            (lambda a, b: {"double": a, "square": b}, None, ["double", "square"]),
            (Pair, None, ["double", "square"]),
            (Record, None, ["double", "square"]),
            (lambda a, b: xr.Dataset({"double": a, "square": b}), None, ["double", "square"]),
            (lambda a, b: (a, b), None, ["result_0", "result_1"]),
            (lambda a, b: (a, b), ["double", "square"], ["double", "square"]),
        ],
    )
    def test_several_values(self, pack, outputs, names):
        model = FunctionModel(lambda x=1: pack(2 * x, x * x), outputs=outputs)
        results = simulate(Study(model=model, sweep={"x": [3, 0.5]}))
        assert [results[name].values.tolist() for name in names] == [[6, 1], [9, 0.25]]

    def test_arrays_of_different_lengths_are_padded(self):
        def count(n: int, /):
            return np.arange(float(n))

        results = simulate(Study(model=count, sweep={"n": [1, 3]}))
        np.testing.assert_array_equal(results.result, [[0, np.nan, np.nan], [0, 1, 2]])

    def test_a_dataset_keeps_dimensions_labels_and_attributes(self):
        def field(k):
            values = xr.DataArray(
                k * np.arange(6.0).reshape(2, 3),
                coords={"site": ["a", "b"], "x": ("x", [0, 5, 10], {"units": "m"})},
                dims=("site", "x"),
                attrs={"units": "K"},
            )
            return xr.Dataset({"heat": values if k == 1 else values.T})

        results = simulate(Study(model=field, sweep={"k": [1, 2]}), grid=True)
        assert results.heat.sel(k=2, site="b", x=5) == 8
        assert (results.heat.units, results.x.units) == ("K", "m")

    def test_a_table_keeps_its_own_dates(self):
        def series(k):
            days = pd.date_range("2020-02-28", periods=3, name="time")
            return pd.DataFrame({"level": k * np.arange(3.0)}, days)

        results = simulate(Study(model=series, sweep={"k": [1, 2]}))
        assert results.level.sel(time="2020-03-01").values.tolist() == [2, 4]
        with pytest.raises(InputError, match="Remove the clock"):
            simulate(Study(model=series, parameters={"k": 1}, clock={"values": [0, 1]}))

    @pytest.mark.parametrize(
        "days",
        [
            pd.date_range("2020-02-28", periods=4),
            xr.date_range("2020-02-28", periods=4, calendar="360_day", use_cftime=True),
            ["2020-02-28", "2020-02-29", "2020-03-01", "2020-03-02"],
        ],
    )
    def test_its_own_dates_are_scored(self, days):
        def series(k):
            return xr.DataArray(k * np.arange(4.0), {"time": days}, name="level")

        Path("gauge.csv").write_text("date,level\n2020-02-27,9\n2020-02-28,3\n2020-02-29,9\n")
        gauge = {"name": "g", "file": "gauge.csv", "compare": "level", "metrics": "bias"}
        gauge |= {"shift": "1d", "window": ["2020-02-28", "2020-02-28"]}
        results = simulate(Study(model=series, sweep={"k": [1, 2]}, validation=[gauge]))
        assert results.g__level__bias.values.tolist() == [1 - 3, 2 - 3]

    def test_labels_that_differ_between_members(self):
        def line(n):
            return xr.DataArray(np.ones(n), {"x": np.linspace(0, 1, n)}, name="height")

        study = Study(model=FunctionModel(line, varying_indexes=["x"]), sweep={"n": [2, 3]})
        np.testing.assert_array_equal(simulate(study).x, [[0, 1, np.nan], [0, 0.5, 1]])
        survey = {"name": "s", "data": 3 * line(2), "compare": "height", "metrics": "bias"}
        assert simulate(study.replace(validation=[survey])).s__height__bias.values.tolist() == [
            -2,
            -2,
        ]

    @pytest.mark.parametrize("has_dates", [False, True])
    def test_members_with_their_own_time_steps_are_scored_where_they_meet_the_times(
        self, has_dates
    ):
        def times(days):
            return np.datetime64("2021-03-01") + pd.to_timedelta(days, "D") if has_dates else days

        def rise(dt):
            days = np.cumsum(np.full(round(6 / dt), dt))
            return xr.DataArray(days * dt, {"time": times(days)}, name="level")

        # No member gets as far as day 50, and steps of 2 pass over day 3.
        observed = xr.DataArray([9.0, 0, 0], {"time": times(np.array([50.0, 6, 3]))}, name="level")
        gauge = {"name": "g", "data": observed, "compare": "level", "metrics": "bias"}
        model = FunctionModel(rise, varying_indexes=["time"])
        results = simulate(Study(model=model, sweep={"dt": [0.1, 1.5, 2]}, validation=[gauge]))
        np.testing.assert_allclose(results.g__level__bias, [0.45, 6.75, np.nan])
        assert results.g__level__count.values.tolist() == [2, 2, 1]

    def test_a_member_with_other_outputs_fails(self):
        study = Study(model=lambda name: {name: 1.0}, sweep={"name": ["a", "b"]}, retries=0)
        with pytest.warns(RuntimeWarning, match="gave b, but its outputs are a"):
            assert simulate(study).status.values.tolist() == [1, 2]

    def test_arguments_keep_their_types_defaults_and_inputs(self):
        def describe(scale, values, size=(2, 3), mode: Literal["sum", "max"] = "sum", extra=None):
            assert (size, extra) == ((2, 3), None)
            return scale * getattr(np, mode)(values)

        Path("values.csv").write_text("values\n1\n2\n4\n")
        study = Study(
            model=functools.partial(describe, 10.0),
            parameters={"values": {"file": "values.csv"}},
            sweep={"mode": ["sum", "max"]},
        )
        assert simulate(study).result.values.tolist() == [70, 40]

    def test_a_clock_cuts_a_series_and_gives_no_steps(self):
        rain = xr.DataArray([1.0, 2.0, 4.0, 8.0], {"time": range(4)})
        keys = {"parameters": {"rain": rain}, "clock": {"stop": 2, "step": 1}}
        whole = param(dims="time")
        results = simulate(Study(model=lambda rain=whole: rain.sum(), **keys))
        assert results.result.values.tolist() == [7]
        for clock in (keys["clock"], None):
            with pytest.raises(InputError, match="varies in time, but the model takes no steps"):
                simulate(Study(model=lambda rain=0.0: rain, **keys | {"clock": clock}))

    def test_random_numbers_belong_to_the_member(self):
        study = Study(model=lambda rng: (rng.random(), np.random.rand()), replicates=3)
        np.random.seed(1)
        first = simulate(study)
        assert np.random.rand() == np.random.RandomState(1).rand()
        xr.testing.assert_equal(first, simulate(study))
        assert len({*first.result_0.values, *first.result_1.values}) == 6

    @pytest.mark.parametrize(
        ("model", "message"),
        [
            (lambda x=1.0: None, "returned None"),
            (lambda x=1.0: {"x": x}, "both a parameter and an output"),
            (lambda x=1.0: {"status": x}, "the store itself uses"),
            (lambda x=param(-1.0, ge=0): x, "at least 0"),  # noqa: B008
            (lambda x: x, "no default"),
            (FunctionModel(lambda: [1.0], outputs={"y": "time"}), "needs labels"),
            (FunctionModel(lambda: 1.0, varying_indexes=["x"]), "no index 'x'"),
        ],
    )
    def test_refusals(self, model, message):
        with pytest.raises(InputError, match=message):
            simulate(Study(model=model))


def test_declared_outputs():
    outputs = {"time": index(units="s"), "height": state(dims="time", units="m")}
    model = FunctionModel(lambda v: ([0, 1, 2], v * np.arange(3.0)), outputs=outputs)
    results = simulate(Study(model=model, sweep={"v": [1, 2]}))
    assert results.height.sel(time=2).values.tolist() == [2, 4]


COUNTED = """
def cube(x):
    with open("calls", "a") as file:
        file.write(f"{x} ")
    return {"volume": x**3}

def square(x):
    return {"volume": x**2}
"""


def test_a_wider_sweep_calls_only_the_new_members():
    Path("shapes.py").write_text(COUNTED)
    study = Study(model="shapes.py:cube", sweep={"x": [1, 2]})
    simulate(study, "a.zarr")
    Path("calls").unlink()
    results = simulate(study.replace(sweep={"x": [1, 2, 3]}), "a.zarr")
    assert Path("calls").read_text() == "3 "
    assert results.volume.values.tolist() == [1, 8, 27]
    with pytest.raises(InputError, match=r"from cube\b.* to square"):
        simulate(study.replace(model="shapes.py:square"), "a.zarr")


def test_a_crash_while_outputs_are_sought_is_reported():
    def crash():
        os._exit(7)

    with pytest.raises(InputError, match="exit code 7"):
        simulate(Study(model=crash, retries=0), workers=2)


def test_outputs_are_sought_with_another_member_if_one_fails():
    study = Study(model=lambda x: 1 / x, sweep={"x": [0, 4]}, retries=0)
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        np.testing.assert_array_equal(simulate(study).result, [np.nan, 0.25])
