"""Statistics over time, against xarray's resampling of the full output."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from prefect_ensemble import InputError, Process, Study, diagnostic, param, simulate, state
from tests.analysis.support import gauge, line
from tests.support import assert_same_members, calls, in_memory, results, run

METHODS = ["mean", "sum", "min", "max", "argmin", "argmax"]


class River(Process):
    gain: float = param(1.0, units="1")
    limit: float = param(1e9)
    flow: float = state(units="m3/s")
    layers: np.ndarray = state(dims="layer")
    name: str = state()

    @diagnostic
    def double(self):
        return 2 * self.flow

    def initialize(self, ctx):
        self.flow, self.layers = 100.0, np.zeros((*np.shape(self.gain), 2))

    def step(self, ctx):
        calls["steps"] += 1
        if calls["steps"] == calls["fatal"]:
            raise KeyboardInterrupt
        self.flow = self.gain * (2 + np.sin(ctx.step / 9)) + ctx.rng.random()
        self.layers[..., ctx.step % 2] += self.flow - 2.5
        ctx.stop(ctx.step >= self.limit)


class Rivers(River):
    vectorized = True


def river(model=River, stop="2012-04-10", outputs=None, **keys):
    names = ["flow", "layers"]
    outputs = outputs or [
        {"variables": names},
        {"variables": names, "every": "1mo", "reduce": METHODS, "dim": "month"},
        {"variables": "double", "at": "end", "reduce": ["max", "argmax"], "from": "2012-01-20"},
    ]
    keys.setdefault("clock", {"start": "2012-01-01", "stop": stop, "step": "1d"})
    keys.setdefault("sweep", {"gain": [1, 2], "limit": [10, 30, 44, 1e9]})
    return Study(model=model, outputs=outputs, **keys)


def computed(study):
    run(study, place := in_memory())
    return results(place)


def assert_resampled(stored, name):
    left = stored[name].isel(time=slice(1, None))
    months = left.resample(time="MS", closed="right", label="left")
    for method in ("mean", "sum", "min", "max"):
        expected = getattr(months, method)().where(months.count() > 0).rename(time="month")
        np.testing.assert_allclose(stored[f"{name}_{method}"], expected, rtol=1e-13)
    for month, values in months:
        found = stored.sel(month=month)
        np.testing.assert_array_equal(found[f"{name}_argmin"], values.idxmin("time"))
        np.testing.assert_array_equal(found[f"{name}_argmax"], values.idxmax("time"))


@pytest.fixture(autouse=True)
def _count_afresh():
    calls.clear()


@pytest.mark.parametrize("model", [River, Rivers])
def test_statistics_equal_the_resampled_output(model):
    stored = computed(river(model))
    assert_resampled(stored, "flow")
    assert_resampled(stored, "layers")
    late = 2 * stored.flow.sel(time=slice("2012-01-21", None))
    np.testing.assert_array_equal(stored.double_max, late.max("time"))
    np.testing.assert_array_equal(stored.double_argmax, late.idxmax("time"))


def test_intervals_follow_the_cf_conventions():
    stored = computed(river())
    edges = pd.to_datetime(["2012-01-01", "2012-02-01", "2012-03-01", "2012-04-01", "2012-04-10"])
    assert stored.month.attrs["bounds"] == "month_bounds"
    np.testing.assert_array_equal(stored.month_bounds, np.stack([edges[:-1], edges[1:]], 1))
    assert stored.flow_mean.attrs == {"units": "m3/s", "cell_methods": "month: mean"}
    assert stored.double_max.attrs["cell_methods"] == "time: maximum"


@pytest.mark.slow
@pytest.mark.parametrize("model", [River, Rivers])
def test_a_later_stop_completes_the_interval_that_was_cut_short(model):
    place, keys = in_memory(), {"encoding": {"flow_mean": {"chunks": {"month": 1}}}}
    for stop in ("2012-01-25", "2012-02-01", "2012-02-20", "2012-04-10"):
        run(river(model, stop, **keys), place)
    in_stages = calls["steps"]
    calls.clear()
    assert_same_members(results(place), computed(river(model)))
    assert in_stages <= calls["steps"] + 30  # the probes


@pytest.mark.slow
@pytest.mark.parametrize("model", [River, Rivers])
@pytest.mark.parametrize("fatal", [45, 75])
def test_an_interruption_changes_no_bit(model, fatal):
    place, study = in_memory(), river(model, checkpoint={"every_steps": 7})
    calls["fatal"] = fatal
    with pytest.raises(KeyboardInterrupt):
        run(study, place)
    run(study, place)
    assert_same_members(results(place), computed(study))


class Ramp(Process):
    gap: float = param(-1.0)
    x: float = state()

    def step(self, ctx):
        self.x = np.nan if ctx.time == self.gap else ctx.time + ctx.dt


def test_a_mean_is_weighted_by_dt_and_nan_spoils_its_interval():
    outputs = {"variables": "x", "every": 4, "reduce": METHODS}
    clock = {"values": [0, 1, 4, 6, 8]}
    stored = simulate(Study(model=Ramp, clock=clock, sweep={"gap": [-1, 0]}, outputs=outputs))
    assert stored.x_mean.values[0].tolist() == [(1 * 1 + 4 * 3) / 4, 7]
    assert stored.x_sum.values[0].tolist() == [5, 14]
    assert stored.x_argmin.values[0].tolist() == [1, 6]
    for method in METHODS:
        assert stored[f"x_{method}"][1].isnull().values.tolist() == [True, False]


def test_from_leaves_out_the_warm_up_and_starts_the_intervals():
    outputs = [
        {"variables": "flow", "from": "2012-01-15"},
        {"variables": "layers", "from": "2012-01-15", "every": "30d", "dim": "seldom"},
        {"variables": "flow", "from": "2012-01-15", "every": "1mo", "reduce": "max", "dim": "m"},
    ]
    stored, whole = computed(river(outputs=outputs)), computed(river())
    xr.testing.assert_equal(stored.flow, whole.flow.sel(time=slice("2012-01-15", None)))
    days = ["2012-01-15", "2012-02-14", "2012-03-15"]
    np.testing.assert_array_equal(stored.layers, whole.layers.sel(time=days))
    assert stored.m.dt.day.values.tolist() == [15, 15, 15]
    second = whole.flow.sel(time=slice("2012-02-16", "2012-03-15")).max("time")
    np.testing.assert_array_equal(stored.flow_max[:, 1], second)


def test_monthly_observations_are_scored_against_monthly_means(tmp_path):
    (tmp_path / "q.csv").write_text("date,q\n2012-01-01,3\n2012-02-01,2\n2012-03-01,4\n")
    gauge = {"name": "gauge", "file": tmp_path / "q.csv", "compare": {"flow_mean": "q"}}
    stored = simulate(river(sweep={"gain": [1, 2]}, validation=[gauge | {"metrics": ["rmse"]}]))
    days = stored.flow.values
    means = np.stack([days[:, a:b].mean(1) for a, b in [(1, 32), (32, 61), (61, 92)]], axis=1)
    expected = np.sqrt(((means - [3, 2, 4]) ** 2).mean(1))
    np.testing.assert_allclose(stored.gauge__flow_mean__rmse, expected)


def test_part_of_an_interval_is_not_compared_with_the_whole():
    def scored(stop):
        totals = gauge([6, 15, 24], [0, 3, 6], compare="height_sum", metrics="rmse")
        outputs = {"variables": "height", "every": 3, "reduce": "sum"}
        keys = {"outputs": outputs, "sweep": {"stop_at": [5, 99]}}
        return simulate(line(totals, clock={"stop": stop, "step": 1}, **keys))

    found = scored(8)
    np.testing.assert_array_equal(found.height_sum, [[6, 9, np.nan], [6, 15, 15]])
    np.testing.assert_array_equal(found.gauge__height_sum__rmse, [np.nan, 0])
    assert found.gauge__height_sum__count.values.tolist() == [1, 2]
    with pytest.raises(InputError, match="no whole one to compare"):
        scored(2)


def test_daily_observations_do_not_pass_for_monthly_means(tmp_path):
    file, rows = tmp_path / "q.csv", "date,q\n2011-12-31,1\n2012-01-01,3\n2012-01-02,{}\n"
    study = river(validation={"name": "gauge", "file": file, "compare": {"flow_mean": "q"}})
    file.write_text(rows.format(""))
    found = simulate(study)
    np.testing.assert_array_equal(found.gauge__flow_mean__count, found.end_time.dt.month > 1)
    file.write_text(rows.format(4))
    with pytest.raises(InputError, match="2012-01-02 lies inside one"):
        simulate(study)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"reduce": "mean"}, "Give every, or at: end"),
        ({"reduce": "median", "every": "1mo"}, "'mean', 'sum'"),
        ({"at": "end", "from": "2012-02-01"}, "Remove from"),
        ({"from": "2013-01-01"}, "from: the clock stops before it"),
        ({"from": "2012-02-01 12:00"}, "from: .* is not a label"),
        ({"form": "2012-02-01"}, "unknown key 'form'.*'from'"),
        ({"from": "2012-04-10", "at": "end", "reduce": "sum"}, "no step is left"),
        ({"variables": "name", "at": "end", "reduce": "max"}, "not a real number"),
        ({"every": "1d", "reduce": "max"}, "different times on the dimension 'time'"),
    ],
)
def test_refusals(entry, message):
    with pytest.raises(InputError, match=message):
        simulate(river(outputs=["layers", {"variables": "flow", **entry}]))


def test_another_from_is_another_study():
    place, entry = in_memory(), {"variables": "flow", "at": "end", "reduce": "max"}
    run(river(outputs=[entry]), place)
    with pytest.raises(InputError, match="flow_max is saved differently"):
        run(river(outputs=[entry | {"from": "2012-02-01"}]), place)
