"""The filters against the exact Kalman filter, and against published errors on Lorenz-96."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from prefect_ensemble import Process, Study, index, simulate, state
from prefect_ensemble.engine.assimilation import patches
from prefect_ensemble.methods.filters.localization import gaspari_cohn
from tests.engine.assimilation.models import Levels, Lorenz96, runge_kutta, series


def nile(method):
    """The ensemble's errors in each year: of its mean in deviations, and of its variance."""
    from statsmodels.datasets import nile

    flows, noise, error = nile.load().data["volume"].to_numpy(), 1469.1, 15099.0
    mean, variance, exact = 1000.0, 400.0**2, []
    for flow in flows:
        gain = variance / (variance + error)
        exact.append((mean := mean + gain * (flow - mean), variance := (1 - gain) * variance))
        variance += noise
    means, variances = np.transpose(exact)
    assert (means[-1], variances[-1]) == pytest.approx((798.370, 4032.16), abs=0.01)
    gauge = {"name": "g", "data": series(flows), "compare": "level", "metrics": "bias"}
    study = Study(
        model=Levels,
        clock={"stop": 99, "step": 1},
        parameters={"noise": noise**0.5, "prior": 400, "start": 1000},
        replicates=10_000,
        validation=[gauge | {"error": {"normal": error**0.5}}],
        assimilate={"observations": "g", "update": "level", "method": method},
    )
    level = simulate(study).level.values
    return np.abs(level.mean(0) - means) / variances**0.5, np.abs(level.var(0) / variances - 1)


def test_the_kalman_filter_follows_the_nile_as_the_exact_one_does():
    of_mean, of_variance = nile("kalman")
    assert of_mean.max() < 0.06
    assert of_variance.max() < 0.05


@pytest.mark.slow
def test_the_particle_filter_comes_close():
    of_mean, of_variance = nile("particle")
    assert max(of_mean.mean(), of_variance.mean()) < 0.03
    assert max(of_mean.max(), of_variance.max()) < 0.2


def lorenz_error(seed, members, **section):
    rng, truth = np.random.default_rng(seed), [np.eye(40)[0]]
    truth[0] = truth[0] + rng.normal(0, 0.001**0.5, 40)
    for _ in range(1000):
        truth.append(runge_kutta(truth[-1], 0.05))
    coordinates = {"time": np.arange(1, 1001) * 0.05, "x": np.arange(40)}
    seen = xr.DataArray(truth[1:] + rng.normal(size=(1000, 40)), coordinates, ["time", "x"])
    study = Study(
        model=Lorenz96,
        clock={"stop": 50, "step": 0.05},
        replicates=members,
        seed=seed,
        validation=[{"name": "all", "data": seen, "compare": "u", "error": {"normal": 1}}],
        assimilate={"observations": "all", "update": "u", **section},
    )
    misses = simulate(study).u.mean("member").values - truth
    return np.sqrt((misses[401:] ** 2).mean(axis=1)).mean()


LOCAL = {"inflation": 1.04, "localize": {"x": {"half_width": 7.28, "period": 40}}}


@pytest.mark.parametrize(
    ("members", "section", "limit", "seeds"),
    [
        (7, LOCAL, 0.26, 1),
        pytest.param(7, LOCAL, 0.26, 5, marks=pytest.mark.slow),
        pytest.param(40, {"inflation": 1.02}, 0.21, 5, marks=pytest.mark.slow),
    ],
)
def test_lorenz_96_is_tracked_as_published(members, section, limit, seeds):
    errors = [lorenz_error(seed, members, **section) for seed in range(seeds)]
    assert np.median(errors) <= limit


def test_the_taper_has_the_values_of_its_polynomials():
    found = gaspari_cohn(np.array([0, 0.5, 1, 1.5, 2, 9]))
    np.testing.assert_allclose(found, [1, 263 / 384, 5 / 24, 19 / 1152, 0, 0], atol=1e-15)


class Sheet(Process):
    y = index()
    x = index()
    depth: np.ndarray = state(dims=("y", "x"))

    def initialize(self, ctx):
        self.y, self.x = np.arange(3) * 10.0, np.arange(8) * 10.0
        self.depth = ctx.rng.normal() + ctx.rng.normal(size=(3, 8))
        self.depth[0, 0] = np.nan  # land

    def step(self, ctx):
        pass


@pytest.mark.parametrize("is_spread", [False, True])
@pytest.mark.parametrize("half_width", [None, 12.0])
def test_each_cell_of_a_field_gets_the_kalman_update(monkeypatch, half_width, is_spread):
    """One observation, whose error grows by the taper where it is localized."""
    monkeypatch.setattr(patches, "PATCH_VALUES", 60)
    seen = xr.DataArray([[[2.0]]], {"time": [1], "y": [10.0], "x": [20.0]}, ["time", "y", "x"])
    rule = {dim: {"half_width": half_width} for dim in "yx" if half_width}
    study = Study(
        model=Sheet,
        clock={"stop": 1, "step": 1},
        replicates=12,
        encoding={"depth": {"chunks": {"member": 4}}} if is_spread else {},
        validation=[{"name": "well", "data": seen, "compare": "depth", "error": {"normal": 0.5}}],
        assimilate={"observations": "well", "update": "depth", "localize": rule},
    )
    found = simulate(study)
    prior, posterior = found.depth.isel(time=0), found.depth.isel(time=1)
    np.testing.assert_array_equal(found.well__depth__forecast.isel(time=1), prior)
    there = prior.sel(y=10, x=20, drop=True)
    distance = np.hypot(found.y - 10, found.x - 20) / (half_width or np.inf)
    weight, covariance = (
        distance.copy(data=gaspari_cohn(distance.values)),
        xr.cov(prior, there, "member"),
    )
    gain = weight * covariance / (weight * there.var(ddof=1) + 0.25)
    expected = prior.mean("member") + gain * (2 - there.mean())
    np.testing.assert_allclose(posterior.mean("member"), expected, atol=1e-12)
    variance = prior.var("member", ddof=1) - gain * covariance
    np.testing.assert_allclose(posterior.var("member", ddof=1), variance, atol=1e-12)


@pytest.mark.parametrize("method", ["kalman", "particle"])
def test_the_log_likelihood_and_the_skill_are_those_of_the_exact_filter(method):
    """Two gauges read one random walk, and one of them misses a reading."""
    first, second = np.array([1, 3, 2, 4.0]), np.array([2, np.nan, 1, 5])
    times = np.array([0, 1, 2, 3, 0, 2, 3])
    covariance = 9 + np.minimum.outer(times, times) + 4 * np.eye(7)
    readings = np.append(first, second[[0, 2, 3]])
    gauges = [
        {"name": name, "data": series(values), "compare": "level", "error": {"normal": 2}}
        for name, values in (("a", first), ("b", second))
    ]
    section = {"observations": ["a", "b"], "update": "level", "method": method}
    keys = {"validation": gauges, "assimilate": section, "replicates": 4000}
    found = simulate(Study(model=Levels, clock={"stop": 3, "step": 1}, **keys))
    exact = stats.multivariate_normal(cov=covariance).logpdf(readings)
    assert found.log_likelihood == pytest.approx(exact, abs=0.1)
    forecasts = []
    for time in (1, 2, 3):
        past = times < time
        weights = np.linalg.solve(covariance[past][:, past], covariance[time, past])
        forecasts.append(weights @ readings[past])
    skill = 1 - np.sum((forecasts - first[1:]) ** 2) / np.sum(np.diff(first) ** 2)
    assert found.a__level__skill_over_persistence == pytest.approx(skill, abs=0.1)
