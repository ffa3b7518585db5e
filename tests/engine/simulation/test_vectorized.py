"""One instance for many members, each with its own random numbers and its own end."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from prefect_ensemble import EnsembleError, Process, Study, param, simulate, state
from prefect_ensemble.engine.simulation.streams import MemberStreams
from prefect_ensemble.study.identity import keys_of
from tests.support import assert_same_members, calls, clock, in_memory, results, run


class Swarm(Process):
    vectorized = True
    drift: float = param(0.0)
    limit: float = param(6.0)
    weights: np.ndarray = param([1.0, 2.0], dims="axis")
    kind: str = param("calm")
    x: np.ndarray = state()
    spread: np.ndarray = state(dims="axis")
    last: np.ndarray = state()

    def initialize(self, ctx):
        assert self.limit.shape == self.drift.shape
        assert self.weights.shape == (len(self.drift), 2)
        assert isinstance(self.kind, str)
        self.x = self.last = np.zeros_like(self.drift)
        self.spread = np.zeros_like(self.weights)

    def step(self, ctx):
        calls["widest"] = max(calls["widest"], len(self.x))
        calls["steps"] += len(self.x)
        self.x = self.last = self.x + self.drift + ctx.rng.normal() + (self.kind == "wild")
        self.spread += ctx.rng.poisson(self.weights)
        ctx.stop(where=self.x > self.limit)


def swarm(stop=10, drift=(0, 0.5, 1, 2), **keys):
    return Study(
        model=Swarm,
        clock=clock(stop),
        sweep={"drift": drift, "kind": ["calm", "wild"]},
        outputs=[{"variables": ["x", "spread"]}, {"variables": "last", "at": "end"}],
        **keys,
    )


def test_a_member_does_not_depend_on_its_companions():
    calls.clear()
    together = simulate(swarm())
    assert calls["widest"] == 4
    assert set(together.status.values) == {1, 3}
    assert_same_members(simulate(swarm(batch_size=1)), together)
    assert_same_members(simulate(swarm(drift=[2, 1, 0.5, 0])), together)


def test_each_member_ends_where_it_was_stopped():
    stored = simulate(swarm())
    at_end = stored.x.sel(time=stored.end_time)
    np.testing.assert_array_equal(at_end, stored["last"])
    np.testing.assert_array_equal(at_end > 6, stored.status == 3)
    np.testing.assert_array_equal(stored.x.count("time"), stored.end_time + 1)


def test_growth_continues_and_equals_a_fresh_run():
    place = in_memory()
    run(swarm(4, [0, 2]), place)
    run(swarm(4), place)
    calls.clear()
    run(swarm(10), place)
    assert 0 < calls["steps"] <= 8 * 6
    assert_same_members(results(place), simulate(swarm(10)))


def test_forcing_has_the_member_axis_too():
    rain = xr.DataArray([1.0, 2.0], coords={"time": [0, 1]})

    class Buckets(Process):
        vectorized = True
        rain: float = param()
        area: float = param()
        water: np.ndarray = state()

        def initialize(self, ctx):
            self.water = 0.0

        def step(self, ctx):
            assert self.rain.shape == self.area.shape
            self.water = self.water + self.rain * self.area

    study = Study(model=Buckets, clock=clock(2), parameters={"rain": rain}, sweep={"area": [1, 10]})
    assert simulate(study).water.values.tolist() == [[0, 1, 3], [0, 10, 30]]


def streams(count):
    return MemberStreams(keys_of({"replicate": np.arange(count)}, count), lambda: 0)


@pytest.mark.parametrize(
    ("name", "arguments", "law"),
    [
        ("random", (), stats.uniform()),
        ("uniform", (2, 5), stats.uniform(2, 3)),
        ("normal", (1, 2), stats.norm(1, 2)),
        ("lognormal", (0, 0.5), stats.lognorm(0.5)),
        ("exponential", (3,), stats.expon(scale=3)),
        ("gamma", (2, 3), stats.gamma(2, scale=3)),
    ],
)
def test_draws_follow_their_law_across_members_and_along_a_stream(name, arguments, law):
    one = streams(1)
    for draws in (
        getattr(streams(3000), name)(*arguments),
        getattr(streams(1), name)(*arguments, size=(1, 3000))[0],
        np.concatenate([getattr(one, name)(*arguments) for _ in range(1000)]),
    ):
        assert stats.kstest(draws, law.cdf).pvalue > 1e-3
        assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 4 / len(draws) ** 0.5


def test_a_draw_without_the_member_axis_is_explained():
    with pytest.raises(ValueError, match="member axis first"):
        streams(4).normal(size=3)


def test_a_state_without_the_member_axis_is_explained():
    class Confused(Process):
        vectorized = True
        k: float = param(0.0)
        x: float = state()

        def initialize(self, ctx):
            self.x = np.zeros(77)

    with pytest.raises(EnsembleError, match="'x' has shape"):
        simulate(Study(model=Confused, sweep={"k": [1, 2]}, retries=0))
