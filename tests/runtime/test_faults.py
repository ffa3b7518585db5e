"""Real deaths, signals and pauses, of workers and of the run that owns them."""

import os
import signal
from collections import Counter

import pytest
import xarray as xr
from distributed import Client
from prefect import get_client
from prefect.states import Cancelling

from prefect_ensemble import Study, simulate
from tests.conftest import wait_until
from tests.flows.support import MODEL, assert_no_orphans, finish
from tests.support import assert_same_members, contents, results, write

INTERVAL = 4


def repeats(project):
    """For each member, how many steps beyond the probe's ran more than once."""
    counts = Counter((drift, step) for _, drift, _, step in project.steps() if step >= 3)
    return [
        sum(n - 1 for (drift, _), n in counts.items() if drift == one) for one in ("0.0", "1.0")
    ]


def assert_as_if_unbroken(project):
    assert_same_members(results(project.store), simulate(Study.from_file(project.file)))


@pytest.mark.parametrize("command", ["simulate", pytest.param("run", marks=pytest.mark.slow)])
def test_members_that_raise_crash_or_hang_cost_only_themselves(project, command):
    fates = ["live", "complain", "crash", "leave", "sleep", "hold_the_gil"]
    cases = [{"fate": fate} for fate in fates] + [{"drift": n} for n in range(1, 7)]
    study = project(command, stop=8, sweep={}, cases=cases, retries=1, timeout="1s", batch_size=2)
    process = study.start()
    summary, errors = finish(process, code=1)
    assert (summary["computed"], summary["failed"]) == (7, 5)
    assert "5 of 12 members failed" in errors
    assert "chatter from the model" in errors
    stored = xr.open_zarr(study.store).load()
    assert stored.status.values.tolist() == [1, 2, 2, 2, 2, 2, *[1] * 6]
    kinds = [text.partition(":")[0] for text in stored.error.values[1:6]]
    assert kinds == ["ValueError", "WorkerDied", "WorkerDied", "TimeoutError", "TimeoutError"]
    assert stored.error.values[2].splitlines()[-2].endswith("in crash")
    assert stored.error.values[5].endswith("in hold_the_gil")
    tries = Counter((drift, fate) for _, drift, fate, step in study.steps() if step == 5)
    assert [tries["0.0", fate] for fate in fates] == [1, 2, 2, 2, 2, 2]
    assert [tries[f"{n}.0", "live"] for n in range(1, 7)] == [1] * 6
    if command == "run":
        assert {run.state.name for run in study.task_runs()} == {"Completed", "Crashed"}
        assert study.flow_runs()[-1].state.message.startswith("5 of 12 members failed")
    assert_no_orphans(process)


@pytest.mark.parametrize(
    ("command", "victim"),
    [
        ("simulate", "worker"),
        ("simulate", "owner"),
        ("simulate", "group"),
        pytest.param("run", "owner", marks=pytest.mark.slow),
    ],
)
def test_kill_9_repeats_at_most_one_interval_for_each_batch(project, command, victim):
    study = project(command, stop=60, checkpoint={"every_steps": INTERVAL})
    process = study.start_slowly(until_step=10)
    if victim == "worker":
        os.kill(study.steps()[-1][0], signal.SIGKILL)
        study.hurry()
        assert finish(process)[0]["computed"] == 2
    else:
        (os.killpg if victim == "group" else os.kill)(process.pid, signal.SIGKILL)
        assert_no_orphans(process)
        assert xr.open_zarr(study.store).status.values.tolist() == [0, 0]
        study.hurry()
        assert study.run()[0]["computed"] == 2
    assert max(repeats(study)) <= INTERVAL
    assert_as_if_unbroken(study)


def threads_at_work(dask_worker):
    return len(dask_worker.active_threads)


def cancel(study, process):
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(study.flow_runs()[-1].id, Cancelling(), force=True)


STOPS = {
    "Ctrl-C": (130, lambda study, process: os.killpg(process.pid, signal.SIGINT)),
    "SIGTERM": (130, lambda study, process: process.terminate()),
    "SIGTERM to all": (130, lambda study, process: os.killpg(process.pid, signal.SIGTERM)),
    "a scheduler's warning": (130, lambda study, process: os.killpg(process.pid, signal.SIGUSR2)),
    "Cancel": (1, cancel),
}


@pytest.mark.parametrize(
    ("command", "stop"),
    [("simulate", stop) for stop in STOPS if stop != "Cancel"]
    + [
        pytest.param("run", stop, marks=pytest.mark.slow)
        for stop in ("Ctrl-C", "SIGTERM to all", "Cancel")
    ],
)
@pytest.mark.slow
def test_a_request_to_stop_takes_a_checkpoint_and_repeats_nothing(project, command, stop):
    study = project(command)
    process = study.start_slowly(until_step=6)
    code, ask = STOPS[stop]
    ask(study, process)
    assert "Traceback" not in finish(process, code)[1]
    assert_no_orphans(process)
    assert max(step for *_, step in study.steps()) < 399
    assert not study.store.with_suffix(".zarr.lock").exists()
    if command == "run":
        assert study.flow_runs()[-1].state.name == ("Cancelled" if stop == "Cancel" else "Crashed")
    study.hurry()
    simulate(study.file, study.store)
    assert repeats(study) == [0, 0]
    assert_as_if_unbroken(study)


@pytest.mark.slow
def test_a_paused_worker_cannot_touch_the_store_that_another_run_finished(project, dask_scheduler):
    study = project(checkpoint={"every_steps": 50}, cluster={"address": dask_scheduler})
    process = study.start_slowly(until_step=6)
    assert "is in use by" in study.run(code=2)[1]
    workers = {pid for pid, *_, step in study.steps() if step >= 5}
    for pid in workers:
        os.kill(pid, signal.SIGSTOP)
    try:
        process.kill()
        process.wait()
        study.hurry()
        # Other numbers, so that a late write could not pass for a right one.
        study.run("--overwrite", "--set", "seed=1", "--set", "cluster={workers: 2}")
        finished = contents(study.store.parent)
    finally:
        for pid in workers:
            os.kill(pid, signal.SIGCONT)
    with Client(dask_scheduler, set_as_default=False) as client:
        wait_until(lambda: not any(client.run(threads_at_work).values()), what="the old batches")
    assert contents(study.store.parent) == finished


@pytest.mark.slow
def test_a_passing_storage_fault_shows_as_a_retried_task(project, dask_scheduler):
    study = project(stop=8, sweep={"fate": ["obstruct"]}, cluster={"address": dask_scheduler})
    obstruction = """
        def obstruct(self):
            in_the_way = HERE / "out/walk.zarr/position/c"
            in_the_way.unlink() if in_the_way.exists() else in_the_way.touch()
    """
    write(study.folder, walk_py=MODEL + obstruction)
    assert study.run()[0]["computed"] == 1
    (batch,) = [run for run in study.task_runs() if run.name.endswith("member 0")]
    assert (batch.state.name, batch.run_count) == ("Completed", 2)
