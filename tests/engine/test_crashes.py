"""A crash at every storage operation, and then the same command."""

import os

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import Process, param, simulate, state
from prefect_ensemble.store.catalog import ROOT, find_catalog
from prefect_ensemble.store.checkpoints import list_files
from prefect_ensemble.store.status import is_whole, read_status
from prefect_ensemble.store.verify import find_faults
from prefect_ensemble.store.volumes.folder import FolderVolume
from tests.engine.faults import Crash, dying
from tests.support import (
    assert_same_members,
    calls,
    copy_of,
    in_memory,
    results,
    run,
    walk,
)


class Flock(Process):
    vectorized = True
    drift: float = param(0.0)
    position: np.ndarray = state()

    def initialize(self, ctx):
        self.position = np.zeros_like(self.drift)

    def step(self, ctx):
        self.position = self.position + self.drift + ctx.rng.normal()
        ctx.stop(where=self.position > 9)


def checkpointed(stop=7, **keys):
    chunks = {"position": {"chunks": {"member": 2, "time": 5}}}
    return walk(stop, checkpoint={"every_steps": 3}, encoding=chunks, **keys)


def flock(stop, drift):
    return walk(stop, drift, model=Flock, outputs="position", checkpoint={"every_steps": 3})


def plain(drift, stop=2):
    return walk(stop, drift, outputs=["position"])


GROWTH = {
    "first run": (None, checkpointed()),
    "more members": (checkpointed(), checkpointed(drift=[0, 1, 2, 3, 4])),
    "a fixed parameter swept": (
        checkpointed(drift=[0]),
        checkpointed(sweep={"drift": [0], "scale": [2, 1]}),
    ),
    "later stop": (checkpointed(4), checkpointed(8)),
    "re-blocking": (plain([0, 1]), plain(range(60), stop=3)),
    "vectorized": (flock(4, [0, 3]), flock(8, [0, 1, 3, 4])),
    "overwrite": (checkpointed(4, seed=1), checkpointed(4, drift=[0])),
}


def stored_values(place, catalog):
    """Outputs and statuses, without the cost of opening a dataset."""
    whole = is_whole(read_status(place, catalog))
    return {
        name: catalog.arrays[name].read(place, on_fault="fill") for name in catalog.outputs
    }, whole


@pytest.mark.parametrize(
    ("growth", "lose"),
    [
        ("later stop", "some"),
        pytest.param("first run", "some", marks=pytest.mark.slow),
        *(
            pytest.param(growth, lose, marks=pytest.mark.slow)
            for growth in GROWTH
            for lose in ("nothing", "all")
        ),
    ],
)
def test_a_crash_at_any_operation_is_finished_by_a_rerun(growth, lose):
    before, study = GROWTH[growth]
    options = {"overwrite": growth == "overwrite"}
    start = in_memory()
    if before:
        run(before, start)
    unbroken = dying(copy_of(start))
    run(study, unbroken, **options)
    assert_same_members(results(unbroken), simulate(study))
    truths = [
        (catalog, stored_values(place, catalog)[0])
        for place in (start, unbroken)
        if (catalog := find_catalog(place))
    ]
    assert unbroken.volume.operations > 30

    for operation in range(unbroken.volume.operations):
        place = copy_of(start)
        doomed = dying(place, operation)
        with pytest.raises(Crash):
            run(study, doomed, **options)
        doomed.volume.bury(place.lock, lose)

        if catalog := find_catalog(place):
            assert not find_faults(place, catalog).by_block, operation
            values, whole = stored_values(place, catalog)
            truth = truths[0 if catalog.clock.steps == truths[0][0].clock.steps else -1][1]
            is_old = before and (catalog.id, catalog.members) == (
                truths[0][0].id,
                truths[0][0].members,
            )
            truth = truth if is_old else truths[-1][1]
            for name, stored in values.items():
                if whole.any():
                    np.testing.assert_array_equal(stored[whole], truth[name][: len(whole)][whole])
        if place.get(ROOT) and operation % 7 == 0:
            xr.open_zarr(place.volume.zarr_store(place.name), chunks=None).load()

        assert run(study, place, **options).pending == 0
        catalog = find_catalog(place)
        values, whole = stored_values(place, catalog)
        assert whole.all(), operation
        np.testing.assert_equal(values, truths[-1][1], err_msg=str(operation))
        faults = find_faults(place, catalog)
        assert not (faults.by_block or faults.in_labels), operation


@pytest.mark.slow
def test_a_crash_repeats_at_most_one_checkpoint_interval():
    study = walk(20, [0, 1], outputs="position", checkpoint={"every_steps": 4})
    counted = dying(in_memory())
    calls.clear()
    run(study, counted)
    probe = calls["steps"] - 2 * 20
    for operation in range(counted.volume.operations):
        place = dying(in_memory(), operation)
        calls.clear()
        with pytest.raises(Crash):
            run(study, place)
        place.volume.bury(place.lock)
        place.volume.at, place.volume.is_dead = None, False
        probes = 1 if find_catalog(place) else 2
        run(study, place)
        assert calls["steps"] - probes * probe <= 2 * 20 + 4


def test_a_noisy_member_killed_twice_with_checkpoints_every_7_and_chunks_of_5():
    chunks = {"position": {"chunks": {"time": 5}}}
    study = walk(40, [1], outputs="position", checkpoint={"every_steps": 7}, encoding=chunks)
    place, steps = in_memory(), []
    for operation in (40, 14):
        doomed = dying(place, operation)
        with pytest.raises(Crash):
            run(study, doomed)
        doomed.volume.bury(place.lock)
        steps.append(max(file.step for file in list_files(place.volume, place.checkpoints)))
    assert 0 < steps[0] < steps[1] < 40
    run(study, place)
    assert_same_members(results(place), simulate(study))


def test_a_folder_syncs_a_file_before_naming_it_and_its_folders_before_returning(
    tmp_path, monkeypatch
):
    volume, events = FolderVolume(tmp_path), []
    volume.claim("s.lock/owner", b"")
    fsync, replace = os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda fd: (events.append(os.fstat(fd).st_ino), fsync(fd)))
    monkeypatch.setattr(os, "replace", lambda *paths: (events.append("rename"), replace(*paths)))
    volume.put("s/a/c/0", b"data", "s.lock/owner")
    volume.sync()
    chunk = tmp_path / "s/a/c/0"
    assert events[:2] == [chunk.stat().st_ino, "rename"]
    assert set(events[2:]) >= {folder.stat().st_ino for folder in chunk.parents[:4]}
