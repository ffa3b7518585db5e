"""Each way to give the observations' error, against the Kalman filter's closed form."""

import numpy as np
import pytest

from prefect_ensemble import Process, Study, param, simulate, state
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
