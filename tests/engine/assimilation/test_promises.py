"""The same bits however a filter's run is divided, interrupted or extended."""

import itertools
import signal
from collections import Counter, deque
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from prefect_ensemble import EnsembleError, InputError, Model, Process, link, simulate, state
from tests.engine.assimilation.models import FLOWS, Level, Tank, Tanks, series, tank
from tests.engine.faults import Crash, dying
from tests.support import assert_same_members, calls, copy_of, in_memory, results, run

KINDS = pytest.mark.parametrize("model", [Tank, Tanks])
LAYOUTS = pytest.mark.parametrize("block", [None, 2])


def stored(study):
    run(study, place := in_memory())
    return results(place)


def assert_same(found, expected):
    assert_same_members(found.drop_vars("error"), expected.drop_vars("error"))


@pytest.mark.slow
@pytest.mark.parametrize(("model", "method"), [(Tank, "particle"), (Tanks, "kalman")])
def test_neither_layout_nor_workers_nor_advances_change_a_bit(tmp_path, model, method):
    keys = {"model": model, "method": method, "parameters": {"breaks_at": 0}}
    whole = stored(tank(**keys))
    for block, stops in ((None, range(1, 10)), (1, [2, 9]), (4, [3, 9])):
        place = in_memory()
        for stop in stops:
            run(tank(stop, block=block, **keys), place)
        assert_same(results(place), whole)
    assert_same(simulate(tank(block=2, **keys), workers=2)[list(whole.data_vars)], whole)


@LAYOUTS
@pytest.mark.parametrize(("model", "method"), [(Tank, "kalman"), (Tanks, "particle")])
@pytest.mark.parametrize("stride", [23, pytest.param(1, marks=pytest.mark.slow)])
def test_a_kill_at_any_storage_operation(model, method, block, stride):
    keys = {
        "model": model,
        "method": method,
        "block": block and 3,
        "checkpoint": {"every_steps": 3},
    }
    expected = stored(tank(4, **keys))
    run(tank(2, **keys), begun := in_memory())
    for at in itertools.count(0, stride):
        doomed = dying(place := copy_of(begun), at)
        try:
            run(tank(4, **keys), doomed)
            break
        except Crash:
            doomed.volume.bury(place.lock, lose="some")
        run(tank(4, **keys), place)
        assert_same(results(place), expected)
    assert at > 20


class Interrupted(Tank):
    def after_step(self, ctx):
        if ctx.step == 3 and calls["interrupts"]:
            calls["interrupts"] = 0
            signal.raise_signal(signal.SIGINT)
            raise OSError("Ctrl-C has also ended the program that this step was running.")


@LAYOUTS
def test_a_member_that_an_interrupt_breaks_is_not_replaced(block):
    study, place = tank(model=Interrupted, block=block), in_memory()
    run(study.replace(clock={"stop": 2, "step": 1}), place)
    calls["interrupts"] = 1
    former = signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored in a shell's job
    try:
        with pytest.raises(KeyboardInterrupt):
            run(study, place)
    finally:
        signal.signal(signal.SIGINT, former)
    assert run(study, place).replaced == 0
    assert_same(results(place), stored(study))


def test_what_is_stored_and_scored():
    found, free = simulate(tank()), simulate(tank(assimilate=None))
    forecast, observed = found.gauge__flow__forecast, FLOWS.dropna("time")
    np.testing.assert_array_equal(forecast.sel(time=0), free.flow.sel(time=0))
    np.testing.assert_array_equal(found.flow, found.leak_estimate * found.storage)
    # Also where the observation is missing, nothing is updated.
    is_updated = (forecast != found.flow).any("member")
    assert found.time[is_updated].values.tolist() == observed.time.values.tolist()
    assert found.leak.values.tolist() == [0.1, 0.2, 0.3, 0.4, 0.5, 0.9]
    np.testing.assert_allclose(found.gauge__flow__bias, (forecast - observed).mean("time"))


def test_updates_stay_within_the_declared_bounds_and_far_observations_are_named(caplog):
    found = simulate(tank(observed=series([-50], [2])))
    assert (found.storage.min(), found.leak_estimate.max()) == (0, 1)
    assert "observations lie far outside the ensemble at 2" in caplog.text


@pytest.mark.parametrize("method", ["kalman", "particle"])
def test_a_collapsed_ensemble_is_named(caplog, method):
    gauge = {"name": "g", "data": series([0, 0, 0]), "compare": "level", "error": {"normal": 1}}
    section = {"observations": "g", "update": "level", "method": method}
    keys = {"validation": gauge, "assimilate": section, "outputs": None, "sweep": {}}
    simulate(tank(model=Level, parameters={"noise": 0, "prior": 0}, replicates=4, **keys))
    assert caplog.text.count("The ensemble has collapsed at 1") == 1


@KINDS
@LAYOUTS
def test_a_failed_member_is_left_out_counted_and_replaced(caplog, model, block):
    study = tank(model=model, block=block, observed=FLOWS[1:], parameters={"breaks_at": 0})
    summary = run(study, place := in_memory())
    found = results(place)
    assert (summary.computed, summary.failed, summary.replaced) == (6, 0, 1)
    assert np.isnan(found.storage.values).nonzero() == ([5], [1])
    assert np.isnan(found.gauge__flow__forecast[5, 1:3]).all()
    assert "Member 5: ValueError: burst" in caplog.text
    others = stored(study.replace(sweep={"leak": [0.1, 0.2, 0.3, 0.4, 0.5]}))
    np.testing.assert_allclose(found.storage[:5, :3], others.storage[:, :3], rtol=1e-12)


def test_a_replaced_member_counts_for_the_ensemble_wherever_it_has_a_forecast(caplog):
    study = tank(observed=FLOWS[1:], parameters={"breaks_at": 0})
    found = simulate(study.replace(validation=dict(study.validation[0]) | {"metrics": "crps"}))
    scores = []
    for seen in FLOWS[1:].dropna("time"):
        members = found.gauge__flow__forecast.sel(time=seen.time).dropna("member").values
        scores.append(
            abs(members - seen.item()).mean() - abs(members - members[:, None]).mean() / 2
        )
    assert found.gauge__flow__forecast.isnull().any()
    assert found.gauge__flow__crps.item() == pytest.approx(np.mean(scores))
    assert "NaN" not in caplog.text


@pytest.mark.parametrize(("model", "block"), [(Tank, None), (Tanks, 3)])
@pytest.mark.slow
def test_so_is_one_that_ends_its_worker(model, block):
    parameters = {"breaks_at": 0, "crashes": True}
    study = tank(model=model, block=block, observed=FLOWS[1:], parameters=parameters, retries=0)
    found = simulate(study, workers=2)
    assert found.status.values.tolist() == [1] * 6
    assert np.isnan(found.storage.values[:, 1:]).nonzero() == ([5], [0])


def test_a_member_that_fails_after_the_last_observation_has_failed_until_the_next():
    keys = {"parameters": {"breaks_at": 1}}
    gauge = {"name": "gauge", "compare": "flow"}
    keys["validation"] = gauge | {"data": series([1, 1], [0, 4]), "error": {"normal": 1e6}}
    place = in_memory()
    for _ in range(2):
        (failure,) = run(tank(3, **keys), place).failures
        assert (failure.member, failure.error.splitlines()[0][:17]) == (5, "ValueError: burst")
    assert run(tank(6, **keys), place).failed == 0
    assert_same(results(place), stored(tank(6, **keys)))


def test_the_run_stops_when_too_few_remain():
    study = tank(sweep={"leak": [0.1, 0.85, 0.9]}, observed=FLOWS[1:], parameters={"breaks_at": 0})
    with pytest.raises(EnsembleError, match=r"(?s)At 2 only 1 of 3 members are left.*burst"):
        simulate(study)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"replicates": 2}, "none can join or leave"),
        ({"sweep": {"leak": [0.1, 0.2]}}, "none can join or leave"),
        ({"method": "particle"}, "the section assimilate"),
        ({"observed": FLOWS + (FLOWS.time == 4)}, "the observations gauge__flow"),
    ],
)
def test_a_store_is_refused_to_other_members_and_other_past_observations(change, message):
    run(tank(4), place := in_memory())
    with pytest.raises(InputError, match=message):
        run(tank(**change), place)
    run(tank(observed=FLOWS + (FLOWS.time > 4)), place)


@KINDS
@pytest.mark.parametrize(("method", "block"), [("kalman", 4), ("particle", None), ("particle", 4)])
def test_statistics_are_of_the_values_that_are_stored(model, method, block):
    outputs = [
        "flow",
        {"variables": ["flow"], "every": 2, "reduce": ["max", "sum"], "dim": "spell"},
    ]
    keys = {"model": model, "method": method, "outputs": outputs, "block": block}
    place = in_memory()
    for stop in (4, 7, 8):  # at an update that ends a spell, and between both
        run(tank(stop, **keys), place)
    found = results(place)
    spells = found.flow.values[:, 1:].reshape(6, 4, 2)
    np.testing.assert_array_equal(found.flow_max, spells.max(axis=2))
    np.testing.assert_allclose(found.flow_sum, spells.sum(axis=2))


@KINDS
@LAYOUTS
def test_a_particle_takes_along_the_inputs_that_are_constant_in_time(model, block):
    class Dry(model):
        def initialize(self, ctx):
            self.storage = 8 + 0 * self.leak

        def step(self, ctx):
            self.storage = self.storage * (1 - self.leak)

    leaks = xr.DataArray([0.125, 0.5, 0.25], {"replicate": range(3)})
    gauge = {"name": "g", "data": series([4], [1]), "compare": "storage", "error": {"normal": 0.01}}
    keys = {"parameters": {"leak": leaks}, "replicates": 3, "sweep": {}, "validation": gauge}
    keys |= section(observations="g", method="particle")
    run(tank(2, Dry, block=block, **keys), place := in_memory())
    run(tank(3, Dry, block=block, **keys), place)
    assert results(place).storage.values.tolist() == [[8, 4, 2, 1]] * 3


@LAYOUTS
@pytest.mark.parametrize(("dry_from", "replaced"), [(0, 0), (0.9, 1), (0.4, None)])
def test_cells_that_one_member_lacks_fail_it_and_those_that_many_lack_end_the_run(
    block, dry_from, replaced
):
    class Marsh(Tank):
        depth: np.ndarray = state(dims="pool")

        def step(self, ctx):
            self.depth = np.array([self.storage, np.nan if self.leak >= dry_from else 1])

    study = tank(3, Marsh, block=block, observed=FLOWS[1:2], **section(update="depth"))
    if replaced is None:
        with pytest.raises(EnsembleError, match="At 2 'depth' is NaN or infinite in cells where"):
            run(study, in_memory())
    else:
        assert run(study, in_memory()).replaced == replaced


@LAYOUTS
def test_a_vectorized_particle_takes_along_what_its_helpers_hold(block):
    class Piped(Tanks):
        """The leak of three steps ago arrives, through a queue in an object."""

        def initialize(self, ctx):
            self.storage = 0 * self.leak
            self.pipe = SimpleNamespace(queue=deque([self.leak + 0 for _ in range(3)], 3))
            self.table = SimpleNamespace(gains=np.arange(1, 7))  # as long as the members, by chance

        def step(self, ctx):
            self.storage = self.pipe.queue[0] * self.table.gains[ctx.step]
            self.pipe.queue.append(0 * self.leak)

    gauge = {
        "name": "g",
        "data": series([0.4], [1]),
        "compare": "storage",
        "error": {"normal": 1e-3},
    }
    keys = section(observations="g", update="leak", method="particle")
    found = stored(tank(4, Piped, block=block, validation=gauge, **keys))
    np.testing.assert_allclose(found.storage, [[0, 0.4, 0.8, 1.2, 0]] * 6)


@dataclass(slots=True)
class Memory:
    gains: np.ndarray
    last: object = 0.0


def test_a_vectorized_particle_takes_its_rows_of_a_helper_and_leaves_the_rest():
    class Remembering(Tanks):
        """Both tables are as long as the members, by chance."""

        def initialize(self, ctx):
            self.storage, self.counts = 0 * self.leak, Counter()
            self.memory, self.offsets = Memory(np.arange(1, 7)), [0, 10, 20, 30, 40, 50]

        def step(self, ctx):
            self.counts["steps"] += 1
            if not ctx.step:
                self.memory.last = self.leak + 0
            gain = self.memory.gains[ctx.step] * self.counts["steps"]
            self.storage = self.memory.last * gain + self.offsets[ctx.step]

    gauge = {"name": "g", "data": series([0.4], [1]), "compare": "storage"}
    keys = section(observations="g", update="leak", method="particle")
    found = stored(tank(3, Remembering, validation=gauge | {"error": {"normal": 1e-3}}, **keys))
    np.testing.assert_allclose(found.storage, [[0, 0.4, 0.4 * 4 + 10, 0.4 * 9 + 20]] * 6)


def test_a_composed_model():
    class Gauge(Process):
        storage = link(Tank, "storage")
        reading: float = state()

        def initialize(self, ctx):
            self.reading = self.storage

        step = initialize

    gauge = {"name": "g", "data": series([7], [2]), "compare": "tank__storage"}
    found = simulate(
        tank(
            model=Model(tank=Tank, gauge=Gauge),
            sweep={},
            replicates=5,
            outputs=None,
            validation=gauge | {"error": {"normal": 1e-6}},
            assimilate={"observations": "g", "update": ["tank__storage", "gauge__reading"]},
        )
    )
    np.testing.assert_allclose(found.gauge__reading.sel(time=2), 7, atol=1e-4)


class Drawing(Tank):
    def step(self, ctx):
        super().step(ctx)
        self.storage += np.random.random()


def test_members_keep_their_own_global_generators():
    assert_same(stored(tank(model=Drawing, block=1)), stored(tank(model=Drawing)))


class Stale(Tank):
    def initialize(self, ctx):
        super().initialize(ctx)
        self.kept = 1 - self.leak


class StaleState(Stale):
    kept: float = state()


class StalePart(Tank):
    def initialize(self, ctx):
        super().initialize(ctx)
        self.solver = {"kept": 1 - self.leak, "calls": 0}

    def step(self, ctx):
        self.solver["calls"] += 1


class Renewed(Stale):
    def step(self, ctx):
        if ctx.time == 365:
            self.renew()

    def renew(self):
        self.kept = 1 - self.leak


@pytest.mark.parametrize("model", [Stale, StaleState, StalePart])
def test_a_value_that_cannot_follow_its_parameter_is_refused_at_once(model, tmp_path):
    with pytest.raises(InputError, match=r"updates 'leak', but initialize derives \S*kept\S* from"):
        simulate(tank(model=model), tmp_path / "s.zarr")
    assert not (tmp_path / "s.zarr/zarr.json").exists()


def test_a_value_that_steps_or_updates_set_again_is_not_refused():
    for study in (tank(2, Renewed), tank(2, StaleState, **section(update=["leak", "kept"]))):
        assert run(study, in_memory()).computed == 6


def section(**keys):
    return {"assimilate": {"observations": "gauge", "update": "storage"} | keys}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (section(update="storge"), "Did you mean 'storage'"),
        (section(update="breaks_at"), "the same in every member"),
        (section(update=[]), "say which states"),
        (section(observations="gage"), "Did you mean 'gauge'"),
        (section(method="particle"), "Add leak to update"),
        (section(localize={"x": {"half_width": 1}}), "no observed variable has a dimension 'x'"),
        (section() | {"sweep": {}}, "needs an ensemble"),
        ({"noise": "common"}, "members share their random numbers"),
        ({"outputs": ["storage"]}, "not saved over time"),
        ({"outputs": [{"variables": ["flow"], "every": 2}]}, "observed at 5, but not saved"),
        ({"validation": {"name": "gauge", "data": FLOWS, "compare": "flow"}}, "needs an error"),
        ({"model": lambda leak: {"flow": leak}, "outputs": None}, "runs in one go"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(InputError, match=message):
        simulate(tank(**keys))


@pytest.mark.parametrize(("lag", "block"), [(2, None), (6, None), (3, 4), (3, 1)])
def test_a_vectorized_particle_takes_its_column_of_a_delay_line(lag, block):
    class Delayed(Tanks):
        def initialize(self, ctx):
            self.storage, self.line = 0 * self.leak, np.zeros((lag, len(self.leak)))
            self.head, self.tail = self.line[0], self.line[:0:-1]

        def step(self, ctx):
            slot = self.tail[0] if ctx.step % 2 else self.head
            slot += self.leak
            self.storage = self.line.sum(axis=0)

    gauge = {"name": "g", "data": series([0.4], [1]), "compare": "storage"}
    keys = section(observations="g", update="leak", method="particle")
    keys["validation"] = gauge | {"error": {"normal": 1e-3}}
    found = stored(tank(3, Delayed, block=block, **keys))
    np.testing.assert_allclose(found.storage, [[0, 0.4, 0.8, 1.2]] * 6)


def summing(make):
    """Particles that add up their leak in what their first step makes. All take that of 0.4."""

    class Summing(Tanks):
        def initialize(self, ctx):
            self.storage, self.sums = 0 * self.leak, None

        def step(self, ctx):
            self.sums = (self.sums if ctx.step else make(len(self.leak))) + self.leak
            self.storage = np.array(self.sums.sum(axis=0) if self.sums.ndim > 1 else self.sums)

    gauge = {"name": "g", "data": series([0.4], [1]), "compare": "storage"}
    keys = section(observations="g", update="leak", method="particle")
    return tank(3, Summing, validation=gauge | {"error": {"normal": 1e-3}}, **keys)


def test_a_vectorized_particle_takes_its_column_of_a_masked_array_that_a_step_made():
    found = stored(summing(lambda n: np.ma.array(np.zeros((2, n)), mask=[[0] * n, [1] * n])))
    np.testing.assert_allclose(found.storage, [[0, 0.4, 0.8, 1.2]] * 6)


def test_a_series_with_a_row_for_each_particle_is_refused():
    with pytest.raises(EnsembleError, match=r"Summing.sums is a Series.*member_axes"):
        simulate(summing(lambda n: pd.Series(np.zeros(n))))


def test_vectorized_particles_do_not_repeat_their_draws_from_the_global_generator():
    class Drawing(Tanks):
        draw: float = state()

        def step(self, ctx):
            self.draw = np.random.random(len(self.leak))

    keys = {"observed": series([1], [2]), "outputs": ["flow", "draw"]}
    filtered, free = stored(tank(4, Drawing, "particle", **keys)), tank(4, Drawing, **keys)
    np.testing.assert_array_equal(
        filtered.draw[:, 3:], stored(free.replace(assimilate=None)).draw[:, 3:]
    )
