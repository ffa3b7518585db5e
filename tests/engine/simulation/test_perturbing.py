"""Noise that the study adds to inputs and states."""

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import InputError, Process, Study, param, simulate, state


class Butt(Process):
    rain: float = param(2.0, ge=0)
    tap: float = param(1.0)
    count: int = param(1)
    caught: float = state()
    drawn: float = state()
    walk: float = state()
    pools: np.ndarray = state(dims="pool", ge=0)

    def initialize(self, ctx):
        self.caught = self.drawn = self.walk = 0.0
        self.pools = np.zeros(2)

    def step(self, ctx):
        self.caught, self.drawn = self.rain, self.tap


class Butts(Butt):
    vectorized = True

    def initialize(self, ctx):
        self.caught = self.drawn = self.walk = 0 * self.tap
        self.pools = np.zeros((len(self.tap), 2))


class Compiled(Butt):
    compiled = True


NOISE = {
    "rain": {"lognormal": 0.5},
    "tap": {"normal": 0.25},
    "walk": {"normal": 3},
    "pools": {"normal": 1},
}
RAIN = xr.DataArray(np.arange(1.0, 9), {"time": range(8)})


def butts(model, stop=4, **keys):
    keys = {"parameters": {"rain": RAIN}, "perturb": NOISE, "replicates": 3} | keys
    return Study(model=model, clock={"stop": stop, "step": 1}, **keys)


def test_the_noise_has_its_size_and_is_new_for_each_step_member_and_variable():
    found = simulate(butts(Butts, replicates=4000))
    factors = found.caught.values[:, 1:] / RAIN.values[:4]
    draws = np.hstack(
        [
            (np.log(factors) + 0.5**2 / 2) / 0.5,
            (found.drawn.values[:, 1:] - 1) / 0.25,
            np.diff(found.walk) / 3,
        ]
    )
    np.testing.assert_allclose(draws.mean(axis=0), 0, atol=0.07)
    np.testing.assert_allclose(np.cov(draws.T), np.eye(12), atol=0.09)
    is_dry = found.pools.values[:, 1] == 0
    assert (found.pools.min(), is_dry.all(axis=1).mean()) == (0, pytest.approx(0.25, abs=0.03))


@pytest.mark.parametrize("model", [Butt, pytest.param(Compiled, marks=pytest.mark.slow)])
def test_every_kind_gets_the_same_noise_in_one_run_or_two(model, tmp_path):
    outputs = ["caught", "drawn", "walk", "pools"]
    outputs += [{"variables": "walk", "reduce": "max", "at": "end"}]
    simulate(butts(model, 2, outputs=outputs), tmp_path / "s")
    found = simulate(butts(model, outputs=outputs), tmp_path / "s")
    xr.testing.assert_allclose(found, simulate(butts(Butts, outputs=outputs)), rtol=1e-12)
    np.testing.assert_array_equal(found.walk_max, found.walk[:, 1:].max("time"))
    with pytest.raises(InputError, match="the noise that perturb gives walk"):
        other = NOISE | {"walk": {"normal": 2}}
        simulate(butts(model, outputs=outputs, perturb=other), tmp_path / "s")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"perturb": {"rian": {"normal": 1}}}, "Did you mean 'rain'"),
        ({"perturb": {"count": {"normal": 1}}}, "not a real number"),
        ({"perturb": {"rain": {}}}, "give one kind of noise"),
        ({"perturb": {"rain": {"normal": -1}}}, "perturb.rain.normal"),
        ({"model": lambda rain=1.0: {"caught": rain}, "parameters": {}}, "runs in one go"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(InputError, match=message):
        simulate(butts(**{"model": Butt} | keys))
