"""Late and corrected forcing takes a store back, and gives the numbers of a fresh run."""

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import InputError, Process, Study, param, simulate, state
from prefect_ensemble.store.catalog import find_catalog
from prefect_ensemble.store.checkpoints import CheckpointIndex
from prefect_ensemble.store.reader import OutputReader, read_member_progress
from prefect_ensemble.store.verify import find_faults
from tests.engine.faults import Crash, dying
from tests.support import assert_same_members, calls, copy_of, in_memory, results, run

DAYS = np.datetime64("2020-01-01", "ns") + np.arange(60) * np.timedelta64(1, "D")


class Bucket(Process):
    rain: float = param(0.0)
    gain: float = param(1.0)
    brim: float = param(np.inf)
    water: float = state()

    def initialize(self, ctx):
        self.water = 0.0

    def step(self, ctx):
        calls["steps"] += 1
        self.water = self.water + self.gain * self.rain + ctx.rng.random()
        ctx.stop(where=self.water > self.brim)


class Buckets(Bucket):
    vectorized = True


class Forgetful(Bucket):
    checkpointable = False


def buckets(days, corrections=(), within="7d", **keys):
    rain = np.ones(len(DAYS))
    for day, value in dict(corrections).items():
        rain[day] = value
    keys = {"model": Bucket, "sweep": {"gain": [1, 2]}, "outputs": "water"} | keys
    return Study(
        clock={"start": DAYS[0], "stop": DAYS[days], "step": "1d"},
        parameters={"rain": xr.DataArray(rain, {"time": DAYS})},
        checkpoint={"revise_within": within},
        **keys,
    )


@pytest.mark.parametrize("day", [33, 36, 39])
def test_a_recent_change_repeats_only_the_steps_from_the_state_before_it(day):
    place, revised = in_memory(), buckets(40, {day: 50})
    run(buckets(40), place)
    calls.clear()
    assert run(revised, place).computed == 2
    assert calls["steps"] <= 2 * (40 - day + 1)
    assert_same_members(results(place), simulate(revised))
    assert run(revised, place).cached == 2


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (buckets(40), buckets(41, {32: 5, 39: 5}), "the input rain, before 2020-02-03"),
        (buckets(40), buckets(40, {39: 5}, seed=1), "the seed"),
        (buckets(40, within=None), buckets(40, {39: 5}), "did not have this revise_within"),
        (buckets(40), buckets(40, {39: 5}, within=None), "the input rain"),
        (buckets(40), buckets(40, within="-1d"), "checkpoint.revise_within"),
    ],
)
def test_any_other_change_is_refused_and_nothing_is_touched(before, after, message):
    place = in_memory()
    run(before, place)
    stored = dict(place.volume.contents)
    with pytest.raises(InputError, match=message):
        run(after, place)
    assert place.volume.contents == stored


@pytest.mark.slow
@pytest.mark.parametrize("model", [Bucket, Buckets, Forgetful])
def test_nightly_advances_with_corrections_equal_one_run(model):
    dice, place, corrections, days = np.random.default_rng(1), in_memory(), {}, 2
    outputs = ["water", {"variables": "water", "every": "5d", "reduce": "mean", "dim": "pentad"}]
    keys = {"model": model, "sweep": {"brim": [8, 30, 60, np.inf]}, "outputs": outputs}
    for _ in range(10):
        run(buckets(days, corrections, **keys), place)
        corrections[max(days - int(dice.integers(1, 8)), 0)] = dice.uniform(0, 6)
        days += int(dice.integers(0, 5))
    last = buckets(days, corrections, **keys)
    run(last, place)
    assert_same_members(results(place), simulate(last))
    earlier = CheckpointIndex(place, find_catalog(place)).latest(0).earlier
    assert sum(0 in group.members for group in earlier) <= 5


def test_members_that_the_study_leaves_out_keep_only_what_the_change_does_not_touch():
    place, revised = in_memory(), buckets(20, {17: 50})
    run(buckets(20), place)
    run(revised.replace(sweep={"gain": [1]}), place)
    fresh, found = simulate(revised).water[1], results(place).water[1]
    np.testing.assert_array_equal(found[:16], fresh[:16])
    assert found[18:].isnull().all()
    run(revised, place)
    assert_same_members(results(place), simulate(revised))


def test_a_store_that_started_from_a_rewound_one_is_not_served(tmp_path):
    run(buckets(10), tmp_path / "a")
    clock = {"start": DAYS[10], "stop": DAYS[12], "step": "1d"}
    outlook = buckets(12, start_from=tmp_path / "a").replace(clock=clock)
    run(outlook, tmp_path / "b")
    run(buckets(10, {9: 50}), tmp_path / "a")
    with pytest.raises(InputError, match="the state that start_from names"):
        run(outlook, tmp_path / "b")


def water_of(place):
    catalog = find_catalog(place)
    return OutputReader(place, catalog, "water").floats(read_member_progress(place, catalog))


@pytest.mark.parametrize(
    ("lose", "is_undone"),
    [("some", False), ("nothing", True)],
)
@pytest.mark.slow
def test_a_rewind_that_is_killed_anywhere_never_shows_a_wrong_number(lose, is_undone):
    first, revised = buckets(12), buckets(13, {9: 50})
    # The correction may also be taken back before the next run.
    final = buckets(13) if is_undone else revised
    start = in_memory()
    run(first, start)
    truths = {12: water_of(start), 13: simulate(revised).water.values}
    expected, counted = simulate(final).water.values, dying(copy_of(start))
    run(revised, counted)
    for operation in range(counted.volume.operations):
        place = copy_of(start)
        doomed = dying(place, operation)
        with pytest.raises(Crash):
            run(revised, doomed)
        doomed.volume.bury(place.lock, lose)
        catalog, shown = find_catalog(place), water_of(place)
        assert not find_faults(place, catalog).by_block, operation
        assert ((shown == truths[catalog.clock.steps]) | np.isnan(shown)).all(), operation
        run(final, place)
        np.testing.assert_array_equal(water_of(place), expected, err_msg=str(operation))
