"""Ensembles and observations that a plain filter would get wrong without a word."""

import numpy as np
import pytest

from prefect_ensemble import Process, Study, param, simulate, state
from tests.engine.assimilation.models import Level, Levels, series


class Still(Process):
    vectorized = True
    a: float = param(0.0)
    b: float = param(0.0)
    level: float = state()
    hidden: float = state()

    def initialize(self, ctx):
        self.level, self.hidden = self.a + 0, self.b + 0

    def step(self, ctx):
        pass


def watched(model, readings, error=1.0, update="level", options=(), **keys):
    gauge = {"name": "g", "data": readings, "compare": "level", "error": {"normal": error}}
    return Study(
        model=model,
        clock={"stop": int(readings.time.max()), "step": 1},
        validation=[gauge | {"metrics": "crps"}],
        assimilate={"observations": "g", "update": update, **dict(options)},
        **keys,
    )


@pytest.mark.parametrize("block", [2, 5])
@pytest.mark.parametrize("wild", [{"a": 1e19, "b": 0}, {"a": -1e200, "b": 0}, {"a": 1, "b": 1e19}])
def test_a_member_that_has_diverged_counts_as_failed(wild, block):
    sound = np.array([4.0, 9, 12, 17])
    cases = [*({"a": a, "b": a} for a in sound), wild]
    keys = {"cases": cases, "encoding": {"level": {"chunks": {"member": block}}}}
    found = simulate(watched(Still, series([10], [1]), 1, ["level", "hidden"], **keys)).isel(time=1)
    gain = sound.var(ddof=1) / (sound.var(ddof=1) + 1)
    expected = (
        sound.mean() + gain * (10 - sound.mean()) + (1 - gain) ** 0.5 * (sound - sound.mean())
    )
    np.testing.assert_allclose([found.level[:4], found.hidden[:4]], [expected] * 2)
    assert abs(found.hidden[4] - 10) < 3
    assert np.isnan(found.g__level__forecast[4])


def test_an_error_of_next_to_nothing_sets_the_members_to_the_observation():
    found = simulate(watched(Levels, series([3, 2]), 1e-200, replicates=5))
    np.testing.assert_allclose(found.level, [[3, 2]] * 5)


def test_the_jitter_keeps_particles_on_a_ridge():
    class Sum(Still):
        def step(self, ctx):
            self.level = self.a + self.b

    readings = series(np.random.default_rng(0).normal(0.5, 0.1, 25), range(1, 26))
    sample = {"n": 1024, "ranges": {"a": [-2, 2], "b": [-2, 2]}}
    update, options = ["a", "b", "level", "hidden"], {"method": "particle"}
    end = simulate(watched(Sum, readings, 0.1, update, options, sample=sample)).isel(time=-1)
    assert (end.a_estimate + end.b_estimate).std() == pytest.approx(0.1 / 25**0.5, rel=0.3)
    assert end.a_estimate.std() > 0.5


def test_a_second_set_on_the_same_gauge_is_scored_on_the_forecast():
    study = watched(Levels, series([1, -1, 2]), 0.01, replicates=8)
    again = dict(study.validation[0]) | {"name": "again", "error": None}
    found = simulate(study.replace(validation=[*study.validation, again]))
    assert found.again__level__crps == found.g__level__crps > 0.3


def test_an_early_warning_does_not_hide_a_worse_one(caplog):
    keys = {"replicates": 8, "parameters": {"prior": 0}, "options": {"inflation": 1}}
    simulate(watched(Level, series([1e6, 0, 20, 20, 5000]), 0.1, **keys))
    assert [text.split(" at ")[1][0] for text in caplog.messages] == ["2", "4"]


@pytest.mark.parametrize(("reading", "factor"), [(3, 1), (30, 1.2)])
def test_automatic_inflation_acts_only_on_a_clear_miss(reading, factor):
    prior = np.linspace(-2, 2, 21)
    found = simulate(watched(Still, series([reading]).assign_coords(time=[1]), sweep={"a": prior}))
    variance = factor**2 * prior.var(ddof=1)
    gain = variance / (variance + 1)
    moments = found.level[:, 1].mean(), found.level[:, 1].var(ddof=1)
    np.testing.assert_allclose(moments, [gain * reading, (1 - gain) * variance])
