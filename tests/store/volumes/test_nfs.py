"""Machines that remember "no such file", as clients of NFS do. Each is a real FUSE mount."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr

from prefect_ensemble import InputError, open_results, simulate
from prefect_ensemble.engine.planning.comparison import check_store
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.running.batch import execute
from prefect_ensemble.store.lease import Lease, StoreInUseError, current_owner
from prefect_ensemble.store.place import Writer, locate
from tests.flows.support import Project
from tests.store.mounts import FORGETFUL, remembering_absences, require_fuse
from tests.support import CHANNEL, assert_same_members, results, run, walk

NAME = "results/store.zarr"


@pytest.fixture
def server(tmp_path):
    (tmp_path / "server").mkdir()
    return tmp_path / "server"


@pytest.fixture
def node(server, tmp_path):
    with remembering_absences(server, tmp_path / "node") as folder:
        yield folder


def test_the_mount_does_remember(server, node):
    assert not (node / "file").exists()
    (server / "file").touch()
    assert [path.name for path in node.iterdir()] == ["file"]
    assert not (node / "file").exists()


@pytest.mark.parametrize(
    ("look", "before", "after"),
    [
        (lambda volume: volume.get("a/b/c"), None, b"123"),
        (lambda volume: volume.sizes("a"), {}, {"b/c": 3}),
        (lambda volume: volume.is_vacant("a"), True, False),
    ],
)
@pytest.mark.parametrize("made_before", ["", "a/b"])
def test_what_was_absent_is_seen_once_it_is_made(server, node, look, before, after, made_before):
    volume = locate(node / "store").volume
    assert look(volume) == before
    (server / made_before).mkdir(parents=True, exist_ok=True)
    assert volume.get("a/b/c") is None
    (server / "a/b").mkdir(parents=True, exist_ok=True)
    (server / "a/b/c").write_bytes(b"123")
    assert look(volume) == after


def test_a_delete_finds_what_was_absent(server, node):
    with Lease(locate(node / NAME)) as writer:
        assert writer.place.get("chunk") is None
        Writer(locate(server / NAME), writer.grant).put("chunk", b"")
        writer.delete("chunk")
    assert not (server / NAME / "chunk").exists()


def test_a_file_that_is_replaced_during_a_read_is_read_again(tmp_path, monkeypatch):
    faults, read = [OSError(errno.ESTALE, os.strerror(errno.ESTALE))], Path.read_bytes

    def stale_once(path):
        if faults:
            raise faults.pop()
        return read(path)

    (tmp_path / "chunk").write_bytes(b"new")
    monkeypatch.setattr(Path, "read_bytes", stale_once)
    assert locate(tmp_path / "store").volume.get("chunk") == b"new"


def test_another_machines_lease_and_store_are_respected(server, node):
    (server / NAME).parent.mkdir()
    assert current_owner(locate(node / NAME)) is None
    check_store(Setup(walk(), locate(node / NAME)), wait=False)
    with Lease(locate(server / NAME)), pytest.raises(StoreInUseError):
        Lease(locate(node / NAME))
    run(walk(), server / NAME)
    with pytest.raises(InputError, match="the seed"):
        simulate(walk(seed=1), node / NAME)


def test_results_that_were_watched_during_a_run_are_whole_after_it(server, node):
    with Run(Setup(walk(), locate(server / NAME))) as owner:
        assert open_results(node / NAME).position.isnull().all()
        owner.write_results(execute(batch, owner.plan, CHANNEL) for batch in owner.batches())
    assert_same_members(open_results(node / NAME).load(), simulate(walk()))


def machine(shared, *command):
    """The words that run a command with a mount of its own over `shared`, and end that with it."""
    script = 'shared=$0 mount=$1; shift; $mount "$shared" "$shared" && exec "$@"'
    namespaces = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return [*namespaces, "sh", "-c", script, shared, " ".join(FORGETFUL), *map(str, command)]


_RUN_AND_READ = """
import sys, xarray
from prefect_ensemble import cli
code = cli.main(["run", sys.argv[1], "--json"])
xarray.open_zarr(sys.argv[2]).load().to_zarr(sys.argv[3], consolidated=False)
sys.exit(code)
"""


@pytest.mark.slow
def test_a_flow_and_its_workers_on_three_machines(tmp_path, prefect_api, request):
    from distributed import Client, LocalCluster

    require_fuse("bindfs", "unshare")
    shared = tmp_path / "out"
    shared.mkdir()
    (tmp_path / "zero.csv").write_text("time,position\n8,0\n")
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=0, host="127.0.0.1", **quiet) as cluster:
        words = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, "--no-nanny"]
        words += ["--host", "127.0.0.1", "--nthreads", "1", "--no-dashboard"]
        for _ in range(2):
            worker = subprocess.Popen(machine(shared, *words))
            request.addfinalizer(worker.wait)
            request.addfinalizer(worker.kill)
        with Client(cluster, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        study = Project(
            tmp_path,
            stop=8,
            sweep={},
            cases=[{"drift": 1}, {"fate": "crash"}, {"fate": "complain"}, {"drift": 2}],
            batch_size=1,
            checkpoint={"every_steps": 2, "archive": "out/archive"},
            validation={"name": "zero", "file": "zero.csv", "compare": "position"},
            cluster={"address": cluster.scheduler_address},
        )
        seen = tmp_path / "seen.zarr"
        flow = machine(shared, sys.executable, "-c", _RUN_AND_READ, study.file, study.store, seen)
        done = subprocess.run(flow, capture_output=True, text=True)
    assert "2 of 4 members failed" in done.stderr, done.stderr
    summary = json.loads(done.stdout)
    assert (summary["computed"], summary["failed"], summary["pending"]) == (2, 2, 0)
    stored = results(study.store)
    kinds = [error.partition(":")[0] for error in stored.error.values]
    assert kinds == ["", "WorkerDied", "ValueError", ""]
    assert stored.position[[0, 3]].notnull().all()
    xr.testing.assert_equal(stored.zero__position__bias.variable, stored.position[:, -1].variable)
    assert len(list((shared / "archive").rglob("*step-8.ckpt"))) == 2
    # What plain xarray read on the flow's machine, straight after the run.
    xr.testing.assert_equal(xr.open_zarr(seen, consolidated=False), xr.open_zarr(study.store))
