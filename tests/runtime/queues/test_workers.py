"""Ensembles whose workers are jobs of real Grid Engine and Slurm."""

import contextlib
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import dask.config
import dask_jobqueue  # noqa: F401  (its defaults must be loaded before a test overrides one)
import pytest
from prefect import get_client
from prefect.states import Cancelling

from prefect_ensemble import open_results
from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.runtime.queues.pool import QueuePool
from prefect_ensemble.study.cluster import Cluster
from tests.conftest import wait_until
from tests.runtime.support import Flow, Walks, api_inside, batch_states, run_id

# A second pair of schedulers starts much sooner than a second Prefect server.
pytestmark = pytest.mark.xdist_group("workers")


@pytest.fixture
def start(prefect_api):
    """Start a flow beside a scheduler, and afterwards check that it has left no job."""
    with contextlib.ExitStack() as stack:

        def start(site, walks):
            before = site.queued_ids()
            stack.callback(wait_until, lambda: site.queued_ids() <= before, 20, "an empty queue")
            api = stack.enter_context(api_inside(site, prefect_api))
            return stack.enter_context(Flow(site, walks, api))

        yield start


def jobs_on(site, **keys):
    return {"queue_system": site.queue_system, "host": "127.0.0.1"} | keys


def submitted(flow):
    return re.findall(r"Submitted job (\d+)", flow.log)


def assert_no_step_was_repeated(walks):
    steps = [(step.rate, step.number) for step in walks.steps()]
    assert len(steps) == len(set(steps))


@pytest.mark.slow
def test_a_deleted_job_and_one_out_of_time_cost_no_step(site, start, tmp_path):
    is_slurm = site.queue_system == "slurm"
    limit = {"walltime": "1h"} if is_slurm else {}
    walks = Walks(tmp_path, jobs_on(site, cores=2, memory="1GiB", queue=site.queue, **limit))
    if is_slurm:
        walks.observe_zero()
    flow = start(site, walks)

    def job_number(count):
        flow.wait_for(lambda: min(len(walks.places(n)) for n in (1, 2)) >= count, f"job {count}")
        return walks.places(1)[count - 1]

    flow.wait_for(lambda: submitted(flow), "the first job")
    submitted_at = time.monotonic()
    description = site.describe(job_number(1))
    if is_slurm:
        site.delete(job_number(1))
        # It counts in minutes, so its job is ended early, as a queue's own limit would end it.
        site.run(["scontrol", "update", f"JobId={job_number(2)}", "EndTime=now+1"])
    else:
        # Only the second job gets a limit, which follows from how long a start takes just now.
        with site.time_limit(2 * (time.monotonic() - submitted_at)):
            site.delete(job_number(1))
            job_number(2)
    job_number(3)
    walks.release()

    assert flow.summary()["computed"] == 2
    assert not site.queued_ids() & set(submitted(flow))
    walks.assert_equal_to_a_local_run()
    assert_no_step_was_repeated(walks)
    assert "died" not in flow.log
    requests = {
        "sge": ["mem_free=512M", "smp range: 2"],
        "slurm": ["MinMemoryNode=1G", "CPUs/Task=2", "TimeLimit=01:00:00"],
    }
    assert all(request in description for request in requests[site.queue_system]), description
    if is_slurm:
        assert "TIME LIMIT" in "".join(log.read_text() for log in tmp_path.glob("worker-logs/*"))
        walks.assert_scored()
    else:
        assert re.search(r"failed +37", site.run(["qacct", "-j", walks.places(1)[1]]).stdout)
    assert not list(tmp_path.glob("worker-logs/.*.pem"))
    wait_until(lambda: set(batch_states(walks.name)) == {"Completed"}, 30, "the tasks' states")


@pytest.mark.slow
def test_a_job_leaves_before_its_walltime_and_idle_ones_are_given_up(slurm, start, tmp_path):
    """Slurm rounds this limit up to a minute, so only the worker's own clock can end the job."""
    # A job must outlast its own start, and that of a crashed member's process.
    started = time.monotonic()
    subprocess.run([sys.executable, "-c", "import prefect_ensemble.runtime.queues.worker"])
    walltime = min(max(8 * (time.monotonic() - started), 25), 55)
    cluster = jobs_on(slurm, walltime=walltime, adapt={"maximum": 2})
    walks = Walks(tmp_path, cluster, rates=(-1, 1))
    flow = start(slurm, walks)

    flow.wait_for(lambda: "Member 0 has failed" in flow.log, "one member's end")
    flow.wait_for(lambda: len(walks.places(1)) > 1, "the next job")
    flow.wait_for(lambda: len(slurm.queued_ids() & set(submitted(flow))) == 1, "a single job")
    walks.release()

    assert flow.process.wait(120) == 1
    assert open_results(walks.store).status.values.tolist() == [2, 1]
    assert_no_step_was_repeated(walks)
    assert "TIME LIMIT" not in "".join(log.read_text() for log in tmp_path.glob("worker-logs/*"))


@pytest.mark.slow
def test_cancelling_the_flow_removes_queued_jobs(gridengine, start, tmp_path):
    walks = Walks(tmp_path, jobs_on(gridengine, workers=2, directives=["-h"]))
    flow = start(gridengine, walks)
    flow.wait_for(lambda: len(submitted(flow)) == 2, "the jobs")
    assert gridengine.queued_ids() >= set(submitted(flow))

    get_client(sync_client=True).set_flow_run_state(run_id(walks.name), Cancelling(), force=True)

    assert flow.process.wait(120) == 1
    assert not gridengine.queued_ids() & set(submitted(flow))


HOLDER_OF_TWO_JOBS = """
from prefect_ensemble.runtime.queues.pool import QueuePool
from prefect_ensemble.study.cluster import Cluster

spec = Cluster(queue_system="slurm", workers=2, directives=["--hold"])
with QueuePool(spec, "tls://127.0.0.1:1", "") as pool:
    pool.tend(2, {})
    input("submitted\\n")
"""


def test_killing_the_flows_process_removes_queued_jobs(slurm):
    before, pipes = slurm.queued_ids(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with slurm.start([sys.executable, "-c", HOLDER_OF_TWO_JOBS], **pipes) as process:
        assert process.stdout.readline() == b"submitted\n"
        assert len(slurm.queued_ids() - before) == 2
        slurm.stop(process, signal.SIGKILL)
    wait_until(lambda: slurm.queued_ids() <= before, what="the jobs' removal")


def pool_on(site, monkeypatch, **keys):
    site.connect(monkeypatch)
    return QueuePool(Cluster(**jobs_on(site, **keys)), "tls://127.0.0.1:1", "")


@pytest.mark.parametrize(
    ("line", "output"), [("echo no module; exit 1", "no module"), ("kill -KILL $$", "nothing")]
)
@pytest.mark.slow
def test_jobs_that_cannot_start_a_worker_end_the_run_with_their_output(
    site, monkeypatch, line, output
):
    prologue = {f"jobqueue.{site.queue_system}.job-script-prologue": [line]}
    with (
        pool_on(site, monkeypatch, workers=3) as pool,
        dask.config.set(prologue),
        pytest.raises(EnsembleError, match=rf"(?s)3 jobs in a row.*printed:\n{output}"),
    ):
        wait_until(lambda: pool.tend(3, {}))


def test_workers_get_the_library_path_that_grid_engine_drops(gridengine, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/my own/lib")
    prologue = {"jobqueue.sge.job-script-prologue": ['echo "$LD_LIBRARY_PATH"; exit 1']}
    with (
        pool_on(gridengine, monkeypatch, workers=3) as pool,
        dask.config.set(prologue),
        pytest.raises(EnsembleError, match="printed:\n/my own/lib"),
    ):
        wait_until(lambda: pool.tend(3, {}))


def test_grid_engine_shows_no_variable_of_a_worker_to_another_user(gridengine, monkeypatch):
    monkeypatch.setenv("LAB_TOKEN", "hunter2")
    before = gridengine.queued_ids()
    with pool_on(gridengine, monkeypatch, directives=["-h"]) as pool:
        pool.tend(1, {})
        job = max(gridengine.queued_ids() - before, key=int)
        assert "hunter2" not in gridengine.describe_to_a_stranger(job)
        assert [file.stat().st_mode & 0o077 for file in Path("worker-logs").glob(".*")] == [0, 0]
    assert not list(Path("worker-logs").glob(".*"))


def test_a_job_is_refused_before_any_work_and_in_the_queue_systems_words(site, monkeypatch):
    with (
        pytest.raises(InputError, match=r"(?s)refused the job.*absent"),
        pool_on(site, monkeypatch, queue="absent"),
    ):
        pass
    assert not Path("worker-logs").exists()
