"""A compiled model against the same model in the interpreter."""

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import InputError
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.running.heartbeat import Heartbeat
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.compiled.simulation import CompiledSimulation
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.checkpoints import Saved
from prefect_ensemble.store.status import DONE, FAILED
from prefect_ensemble.store.verify import find_faults
from tests.engine.assimilation.models import Tank, series, tank
from tests.engine.simulation.compiled.models import COMPILED, PLAIN, catchment
from tests.support import assert_same_members, in_memory, results, run

pytestmark = pytest.mark.xdist_group("compiled")  # so that each model is compiled only once


def computed(study):
    run(study, place := in_memory())
    return results(place)


@pytest.fixture(scope="module")
def interpreted():
    return computed(catchment(PLAIN))


@pytest.fixture
def calls(monkeypatch):
    """The step and the number of members at the start of each call into compiled code."""
    seen, advance = [], CompiledSimulation.advance

    def spy(simulation, *arguments):
        seen.append((simulation.step, len(simulation.rows)))
        advance(simulation, *arguments)

    monkeypatch.setattr(CompiledSimulation, "advance", spy)
    return seen


@pytest.mark.parametrize("keys", [{}, pytest.param({"batch_size": 1}, marks=pytest.mark.slow)])
def test_compiled_members_have_the_interpreters_bits(interpreted, keys):
    assert_same_members(computed(catchment(**keys)), interpreted)


@pytest.mark.slow
def test_growth_continues_the_members_and_their_statistics(interpreted, calls):
    place, short = in_memory(), {"encoding": {"soil__total_mean": {"chunks": {"month": 1}}}}
    few = {"soil__limit": [9, 44, 1e9], "soil__scheme": ["slow"]}
    run(catchment(stop="2012-01-20", sweep=few, **short), place)
    run(catchment(stop="2012-02-01", **short), place)
    calls.clear()
    run(catchment(**short), place)
    assert min(step for step, _ in calls if step > 3) == 31  # after the probe's three
    assert_same_members(results(place), interpreted)
    assert not find_faults(place, read_catalog(place)).by_block


def test_a_request_to_stop_leaves_a_checkpoint_that_continues(interpreted, calls, monkeypatch):
    stops = []

    def must_stop(heartbeat, under_way):
        is_due = bool(calls) and calls[-1][0] > 35 and not stops
        stops.extend([len(calls)] * is_due)
        return is_due

    monkeypatch.setattr(Heartbeat, "must_stop", must_stop)
    assert_same_members(computed(catchment(checkpoint={"every_steps": 8})), interpreted)
    assert calls[stops[0]][0] > calls[stops[0] - 1][0]


def test_a_bad_member_fails_alone_and_with_its_line():
    cases = [{"soil__gain": 7}, {"soil__gain": 1}, {"soil__bad_layer": 3}, {"soil__gain": 2}]
    stored = computed(catchment(sweep={}, cases=cases, retries=0))
    assert stored.status.values[::2].tolist() == [FAILED, DONE, FAILED, DONE]
    division, _, position, _ = stored.error.values[::2]
    assert "divide by zero" in division
    assert position.startswith("IndexError: index 3 is out of bounds")
    assert all("self.water[self.bad_layer] / (self.gain - 7)" in e for e in (division, position))
    assert "At step 20" in position
    plain = computed(catchment(PLAIN, sweep={}, cases=cases[1:], retries=0))
    assert_same_members(
        stored.isel(member=slice(2, None)).drop_vars("error"), plain.drop_vars("error")
    )


def test_a_timeout_fails_members_between_calls():
    stored = computed(catchment(sweep={}, timeout=1e-6, retries=0))
    assert all(error.startswith("TimeoutError") for error in stored.error.values)


@pytest.mark.slow
def test_start_from_takes_states_and_changed_helpers_and_follows_new_parameters(tmp_path):
    def forecast(model, name):
        run(catchment(model, stop="2012-01-20"), tmp_path / name)
        return catchment(
            model,
            start_from={"store": tmp_path / name, "spin_up": True},
            parameters={"soil__gain": 3},
        )

    compiled = forecast(COMPILED, "compiled.zarr")
    assert_same_members(computed(compiled), computed(forecast(PLAIN, "plain.zarr")))
    with pytest.raises(InputError, match="compiled, and the other is not"):
        computed(compiled.replace(model=PLAIN))


def test_an_assigned_value_is_read_back_and_survives_a_checkpoint():
    setup = Setup(catchment(), in_memory())
    cohort = Cohort(setup.spec(), setup.experiment.members)
    first, second = (CompiledSimulation(cohort, [0, 3]) for _ in range(2))
    first.initialize()
    first.assign("soil__gain", [4.0, 5.0])
    first.assign("soil__water", [[1, 2, 3], [4, 5, 6]])
    second.resume(Saved((0, 3), 0, first.save(), False), 0)
    assert second.reader("soil__gain")().tolist() == [4, 5]
    assert second.reader("soil__total")().tolist() == [6, 15]
    with pytest.raises(TypeError, match="compiled as int64"):
        first.assign("soil__wet_days", np.array([0.5, 1]))


class Leaky(Tank):
    def step(self, ctx):
        self.wetness = 0.5 * self.wetness + ctx.rng.uniform(0, 1)
        self.storage += self.wetness - self.flow
        if ctx.time == self.breaks_at and self.leak > 0.8:
            raise ValueError("burst")


class CompiledLeaky(Leaky):
    compiled = True


@pytest.mark.slow
@pytest.mark.parametrize("block", [None, 4])
@pytest.mark.parametrize("method", ["kalman", "particle"])
def test_a_filter_gives_the_interpreters_bits_even_if_a_member_fails(method, block):
    keys = {"method": method, "block": block, "parameters": {"breaks_at": 1}}
    keys["observed"] = series([1.1, 1.0, 0.8], [4, 5, 8])
    compiled, plain = (computed(tank(model=each, **keys)) for each in (CompiledLeaky, Leaky))
    assert plain.storage[5, 2].isnull()
    xr.testing.assert_equal(compiled, plain)
