"""Stores and checkpoints of every format must always open and continue. Never write them anew."""

import pkgutil
import shutil
from pathlib import Path

import numpy as np
import pytest

from prefect_ensemble import Study, open_results, simulate
from prefect_ensemble.cli import main
from tests.support import assert_same_members, results, run


@pytest.fixture(params=["v1"])
def folder(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "copy")


def test_it_opens_whole(folder):
    assert main(["verify", str(folder / "store.zarr")]) == 0
    stored = open_results(folder / "store.zarr", grid=True)
    assert stored.position.shape == (2, 5)
    np.testing.assert_array_equal(stored.window.sel(time=4), stored.position.sel(time=[2, 3, 4]))


def test_it_continues_from_its_checkpoint_as_a_fresh_run_would(folder, caplog):
    assert run(Study.from_file(folder / "study.yaml"), folder / "store.zarr").cached == 2
    grown = Study.from_file(folder / "study.yaml", ["clock.stop=7", "sweep.drift=[0, 1, 2]"])
    run(grown, folder / "store.zarr")
    assert not caplog.text  # which would tell of a member that started again
    assert_same_members(results(folder / "store.zarr"), simulate(grown))


@pytest.mark.parametrize(
    "name",
    [
        # In checkpoints.
        "engine.saving:view_of",
        "model.adapters.simlab_process:live_process",
        "graph.graph:Graph",
        "graph.folder:FolderHandle",
        "graph.embedded:MemoryHandle",
        "graph.embedded:EmbeddedStorage",
        "graph.manifest:Manifest",
        "graph.manifest:Column",
        "graph.neighbours:Neighbours",
        "graph.options:ReadOptions",
        "graph.redis.handle:RedisHandle",
        "graph.redis.address:RedisAddress",
        "graph.redis_storage:RedisHandle",
        "graph.redis_address:RedisAddress",
        # In the scripts and results of jobs, which may wait in a queue through an upgrade.
        "cluster.jobs.calls:run_call",
        "cluster.jobs.job:Job",
        "errors:InputError",
    ],
)
def test_what_stored_pickles_and_scripts_name_is_still_there(name):
    assert callable(pkgutil.resolve_name(f"prefect_ensemble.{name}"))
