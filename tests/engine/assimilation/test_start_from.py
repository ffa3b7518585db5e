"""An outlook goes on with all that a filter has learnt."""

import contextlib

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import InputError, Study, posterior, simulate
from tests.engine.assimilation.models import FLOWS, Tank, Tanks, series, tank


class CompiledTank(Tank):
    compiled = True

    def step(self, ctx):
        self.storage = self.storage + ctx.rng.uniform(0, 2) - self.leak * self.storage


KINDS = pytest.mark.parametrize(
    "model", [Tank, Tanks, pytest.param(CompiledTank, marks=pytest.mark.slow)]
)


def outlook(model, origin, **keys):
    keys = {"clock": {"start": 8, "stop": 9, "step": 1}, "outputs": ["storage", "flow"]} | keys
    return Study(model=model, start_from=origin, **keys)


@KINDS
@pytest.mark.parametrize("replicates", [1, 2])
def test_every_member_goes_on_with_its_estimate_under_each_scenario(tmp_path, model, replicates):
    sample = {"n": 4, "ranges": {"leak": [0.1, 0.6]}}
    study = tank(8, model, sweep={}, sample=sample, replicates=replicates)
    nightly = simulate(study, store := tmp_path / "nightly.zarr").isel(time=-1)
    found = simulate(outlook(model, store, sweep={"breaks_at": [-1, -2]}))
    assert not np.allclose(nightly.leak, nightly.leak_estimate)
    for scenario in (-1, -2):
        own = found.isel(member=found.breaks_at.values == scenario)
        np.testing.assert_array_equal(own.leak, nightly.leak)
        np.testing.assert_array_equal(own.storage[:, 0], nightly.storage)
        np.testing.assert_array_equal(own.flow, nightly.leak_estimate.values[:, None] * own.storage)


@KINDS
def test_an_estimate_outlives_the_outlooks_own_checkpoints(tmp_path, model):
    nightly = simulate(tank(8, model), store := tmp_path / "nightly.zarr").isel(time=-1)
    simulate(study := outlook(model, store), tmp_path / "outlook.zarr")
    longer = study.replace(clock={"start": 8, "stop": 11, "step": 1})
    found = simulate(longer, tmp_path / "outlook.zarr")
    np.testing.assert_array_equal(found.flow, nightly.leak_estimate * found.storage)


@KINDS
def test_another_value_beats_the_estimate(tmp_path, model):
    estimate = simulate(tank(8, model), store := tmp_path / "nightly.zarr").leak_estimate[1, -1]
    origin = {"store": store, "member": 1}
    for keys, leaks in (({"sweep": {"leak": [0.2, 0.7]}}, [estimate, 0.7]), ({}, [estimate])):
        found = simulate(outlook(model, origin, **keys))
        np.testing.assert_allclose((found.flow / found.storage)[:, -1], leaks)


def test_a_replacement_keeps_the_parameters_that_it_was_given(tmp_path):
    section = {"observations": "gauge", "update": "storage"}
    study = tank(8, observed=FLOWS[1:], parameters={"breaks_at": 0}, assimilate=section)
    nightly = simulate(study, store := tmp_path / "nightly.zarr").isel(time=-1)
    with pytest.raises(InputError, match="made with values for breaks_at, and this study would"):
        simulate(outlook(Tank, store))
    found = simulate(outlook(Tank, store, parameters={"breaks_at": -1})).isel(time=0)
    assert found.flow[5] / found.storage[5] < 0.6 < found.leak[5]
    np.testing.assert_array_equal(found.flow, nightly.flow)


def test_the_cases_of_a_filter_do_not_pass_for_its_estimates(tmp_path):
    simulate(tank(2), store := tmp_path / "nightly.zarr")
    with pytest.raises(InputError, match=r"has updated 'leak'.* start_from"):
        simulate(Study(model=Tank, clock={"stop": 1, "step": 1}, cases={"store": store}))


def test_members_that_differ_only_in_their_noise_are_all_taken(tmp_path):
    section = {"observations": "gauge", "update": "storage"}
    study = tank(8, sweep={}, replicates=3, assimilate=section)
    nightly = simulate(study, store := tmp_path / "nightly.zarr")
    found = simulate(outlook(Tank, store))
    np.testing.assert_array_equal(found.storage[:, 0], nightly.storage[:, -1])


def test_an_observation_that_would_be_taken_in_twice_is_refused(tmp_path):
    for stop in (7, 8):  # the gauge has a reading at 8, and none at 7
        simulate(tank(stop), store := tmp_path / "nightly.zarr")
        later = tank(observed=series([1], [stop]), start_from=store)
        later = later.replace(clock={"start": stop, "stop": 9, "step": 1})
        if stop == 7:
            assert simulate(later).storage.notnull().all()
    with pytest.raises(InputError, match="in twice"):
        simulate(later)


@pytest.mark.slow
@pytest.mark.parametrize("last", [1, 2])
def test_a_filter_does_not_take_in_what_its_posterior_has_used(tmp_path, last):
    gauge = {"name": "g", "compare": "storage", "error": {"normal": 1}}
    priors = {"method": "smoother", "members": 4, "budget": 12, "ranges": {"leak": [0, 0.5]}}
    keys = {"clock": {"stop": 2, "step": 1}, "posterior": priors, "store": tmp_path / "s"}
    found = posterior(Study(model=Dry, validation=gauge | {"data": series([4], [last])}, **keys))
    later = Study(
        model=Dry,
        clock={"start": 2, "stop": 3, "step": 1},
        start_from=found.store,
        validation=gauge | {"data": series([4], [2])},
        assimilate={"observations": "g", "update": "storage"},
    )
    with pytest.raises(InputError, match="in twice") if last == 2 else contextlib.nullcontext():
        assert simulate(later).storage.notnull().all()


class Dry(Tank):
    def initialize(self, ctx):
        self.storage = 8 + 0 * self.leak

    def step(self, ctx):
        self.storage = self.storage * (1 - self.leak)


@pytest.mark.parametrize(
    "kind", ["plain", "vectorized", pytest.param("compiled", marks=pytest.mark.slow)]
)
def test_a_particle_goes_on_with_the_input_that_it_took_unless_that_is_changed(tmp_path, kind):
    model = type("Soil", (Dry,), {kind: True})
    leaks = xr.DataArray([0.125, 0.5, 0.25], {"replicate": range(3)})
    gauge = {"name": "g", "data": series([4], [1]), "compare": "storage", "error": {"normal": 0.01}}
    keys = {"replicates": 3, "sweep": {}, "validation": gauge}
    keys["assimilate"] = {"observations": "g", "method": "particle"}
    simulate(tank(2, model, parameters={"leak": leaks}, **keys), store := tmp_path / "nightly.zarr")
    store = {"store": store, "spin_up": True}
    with pytest.raises(InputError, match="made with values for leak"):
        simulate(outlook(model, store, replicates=3))
    for given, storages in ((leaks, [1, 1, 1]), (2 * leaks, [1.5, 0, 1])):
        found = simulate(outlook(model, store, parameters={"leak": given}, replicates=3))
        assert found.storage[:, -1].values.tolist() == storages
