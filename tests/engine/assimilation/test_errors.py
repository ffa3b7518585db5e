"""Each way to give the observations' error, against the Kalman filter's closed form."""

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import Process, Study, index, param, simulate, state
from prefect_ensemble.engine.assimilation import patches
from tests.engine.assimilation.models import Levels, series


def filtered(model, **gauge):
    study = Study(
        model=model,
        clock={"stop": 3, "step": 1},
        replicates=20,
        validation={"name": "g", "compare": "level", **gauge},
        assimilate={"observations": "g", "update": "level"},
    )
    found = simulate(study)
    return found.g__level__forecast.values, found.level.values


def test_each_observation_has_the_error_of_its_row(tmp_path):
    (file := tmp_path / "gauge.csv").write_text("time,level,sd\n0,1,0.5\n1,,\n2,-2,4\n3,3,0.1\n")
    forecast, analysis = filtered(Levels, file=file, error={"normal": "sd"})
    observed, errors = np.array([1, 0, -2, 3]), np.array([0.5, np.inf, 4, 0.1])
    mean, variance = forecast.mean(axis=0), forecast.var(axis=0, ddof=1)
    gain = variance / (variance + errors**2)
    np.testing.assert_allclose(analysis.mean(axis=0), mean + gain * (observed - mean))
    np.testing.assert_allclose(analysis.var(axis=0, ddof=1), (1 - gain) * variance)


def test_lognormal_errors_are_normal_ones_of_the_logarithm():
    class Growth(Process):
        logarithm: float = state()
        level: float = state()

        def initialize(self, ctx):
            self.logarithm = ctx.rng.normal(2, 1)
            self.level = np.exp(self.logarithm)

        def step(self, ctx):
            pass

    gauge = {"name": "g", "data": series([30], [1]), "compare": "level"}
    study = Study(
        model=Growth,
        clock={"stop": 1, "step": 1},
        replicates=20,
        validation=gauge | {"error": {"lognormal": 0.5}},
        assimilate={"observations": "g", "update": ["logarithm", "level"]},
    )
    results = simulate(study)
    np.testing.assert_allclose(results.level, np.exp(results.logarithm))
    prior, posterior = results.logarithm.values.T
    gain = prior.var(ddof=1) / (prior.var(ddof=1) + 0.5**2)
    assert posterior.mean() == pytest.approx(prior.mean() + gain * (np.log(30) - prior.mean()))
    assert posterior.var(ddof=1) == pytest.approx((1 - gain) * prior.var(ddof=1))


@pytest.mark.parametrize(("block", "piece"), [(20, 1000), (7, 20)])
def test_a_field_is_updated_in_logarithms_where_observed_or_well_above_zero(
    monkeypatch, block, piece
):
    class Field(Process):
        z: float = param(0.0)
        x = index()
        level: np.ndarray = state(dims="x")

        def initialize(self, ctx):
            self.x = np.arange(4)
            self.level = np.array([np.nan, self.z, 9 * np.exp(self.z / 2), np.exp(self.z)])
            self.level[3] *= self.z > -6

        def step(self, ctx):
            pass

    monkeypatch.setattr(patches, "PATCH_VALUES", piece)
    z = np.array([np.log(1e-3), *np.linspace(-5, 5, 19)])  # the first is 0, and counts as this
    data = xr.DataArray([[1.0]], {"time": [1], "x": [3]})
    study = Study(
        model=Field,
        clock={"stop": 1, "step": 1},
        sweep={"z": z.tolist()},
        validation={"name": "g", "data": data, "compare": "level", "error": {"lognormal": 0.5}},
        assimilate={"observations": "g", "update": "level"},
        encoding={"level": {"chunks": {"member": block}}},
    )
    gain = z.var(ddof=1) / (z.var(ddof=1) + 0.5**2)
    z = (1 - gain) * z.mean() + np.sqrt(1 - gain) * (z - z.mean())
    expected = np.stack([np.nan * z, z, 9 * np.exp(z / 2), np.exp(z)], axis=1)
    expected[0, 3] -= 1e-3
    np.testing.assert_allclose(simulate(study).level[:, 1], expected)


def test_a_parameter_stays_when_the_state_that_began_as_it_is_updated():
    class Spring(Process):
        vectorized = True
        rest: float = param(0.0)
        level: float = state()

        def initialize(self, ctx):
            self.level = self.rest

        def step(self, ctx):
            self.level = self.rest + 0

    study = Study(
        model=Spring,
        clock={"stop": 1, "step": 1},
        sweep={"rest": [1, 2, 3]},
        validation={"name": "g", "data": series([4]), "compare": "level", "error": {"normal": 1}},
        assimilate={"observations": "g", "update": "level"},
    )
    level = simulate(study).level.values
    assert level[:, 0].mean() == pytest.approx(3)
    assert level[:, 1].tolist() == [1, 2, 3]
