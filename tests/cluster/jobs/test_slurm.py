"""Slurm as larger sites have it: several clusters, settings of the site's own, newer releases."""

import dask.config
import dask_jobqueue  # noqa: F401  (its defaults must be loaded before a test overrides one)
import pytest

from prefect_ensemble.cluster import jobs
from prefect_ensemble.cluster.jobs import JobOptions, JobState
from prefect_ensemble.cluster.jobs.job import record_of
from prefect_ensemble.cluster.jobs.systems.interface import QueueUnavailableError
from prefect_ensemble.cluster.jobs.systems.slurm import Slurm
from prefect_ensemble.errors import InputError
from prefect_ensemble.runtime.queues import pool as pools
from prefect_ensemble.study.cluster import Cluster
from tests.cluster.jobs.clusters import connect_both
from tests.cluster.jobs.sites import SlurmSite
from tests.cluster.jobs.test_schedulers import intercept

pytestmark = pytest.mark.xdist_group("queues")

HELD = JobOptions(extra_arguments=["--hold"])
HELD_IN_THE_NORTH = JobOptions(extra_arguments=["--hold", "-M", "north"])


@pytest.fixture(scope="module")
def second_slurm(tmp_path_factory):
    with SlurmSite(tmp_path_factory.mktemp("north")) as site:
        yield site


@pytest.fixture
def north(slurm, second_slurm, tmp_path, monkeypatch):
    connect_both(slurm, second_slurm, tmp_path / "clients", monkeypatch)
    return second_slurm


def pool_with(**keys):
    return pools.QueuePool(Cluster(queue_system="slurm", **keys), "tls://127.0.0.1:1", "")


def test_a_job_is_not_taken_for_another_clusters_of_the_same_number(slurm, north, monkeypatch):
    here = jobs.submit(["true"], HELD)
    by_hand = ["sbatch", "--parsable", "--hold", "--wrap=true"]
    while int(north.run(by_hand).stdout) < int(here.id):
        pass
    there = jobs.submit(["true"], HELD_IN_THE_NORTH)
    while there.id != f"{here.id};north":
        jobs.cancel(here)
        assert int(here.id) < int(there.id.partition(";")[0])
        here = jobs.submit(["true"], HELD)

    with monkeypatch.context() as shell:
        shell.setenv("SLURM_CLUSTERS", "north")
        assert jobs.states([here, there]) == [JobState.QUEUED] * 2
        jobs.cancel(there.id)
        assert jobs.states([here, there]) == [JobState.QUEUED, JobState.CANCELLED]
    assert here.id in slurm.queued_ids() - north.queued_ids()
    jobs.cancel(here)
    assert here.id not in slurm.queued_ids()


def test_jobs_run_in_turn_on_another_cluster(north, tmp_path, monkeypatch):
    with monkeypatch.context() as shell:
        shell.setenv("SBATCH_CLUSTERS", "north")
        shell.setenv("SBATCH_ARRAY_INX", "1-3")
        first = jobs.submit(["sh", "-c", "until [ -e go ]; do sleep 0.1; done; echo 1 >> a"])
    second = jobs.submit(["cat", "a"], after=first.id)
    with pytest.raises(InputError, match="unless all are on one cluster"):
        jobs.submit(["true"], JobOptions(extra_arguments=["-Msouth"]), after=first)
    with pytest.raises(InputError, match=f"Give its whole id, '{first.id}'"):
        jobs.cancel(first.id.partition(";")[0])
    (tmp_path / "go").touch()
    assert jobs.wait([first, second]) == [JobState.DONE] * 2
    assert second.id.endswith(";north")
    assert second.stdout() == "1\n"


def test_a_key_finds_the_job_whose_id_never_arrived_from_another_cluster(north, monkeypatch):
    before = north.queued_ids()
    intercept("sbatch", '"$real" "$@" >/dev/null; echo timed out >&2; exit 1', monkeypatch)
    with pytest.raises(QueueUnavailableError):
        jobs.submit(["true"], HELD_IN_THE_NORTH, key="once")
    job = jobs.submit(["true"], HELD_IN_THE_NORTH, key="once")
    assert [f"{number};north" for number in north.queued_ids() - before] == [job.id]


def test_workers_wait_in_another_clusters_queue_and_are_removed_there(north, monkeypatch):
    monkeypatch.setattr(pools, "_polls", lambda: pools.Backoff(0, 0))
    before = north.queued_ids()
    with pool_with(workers=2, directives=["--clusters=north", "--hold"]) as pool:
        for _ in range(3):
            pool.tend(2, {})
        assert len(north.queued_ids() - before) == 2
    assert north.queued_ids() == before


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (
            {"cores": 2, "memory": "1GiB", "walltime": "1h", "queue": "debug", "account": "ours"},
            "CPUs/Task=2 MinMemoryNode=1G TimeLimit=01:00:00 Partition=debug Account=ours",
        ),
        ({"queue": "debug"}, "CPUs/Task=1 MinMemoryNode=3G TimeLimit=00:05:00 Account=theirs"),
    ],
)
def test_a_sites_settings_fill_in_only_what_the_study_leaves_open(
    slurm, monkeypatch, keys, expected
):
    slurm.connect(monkeypatch)
    variables = {"PARTITION": "absent", "TIMELIMIT": "5", "ACCOUNT": "theirs", "WAIT": "1"}
    variables |= {"MEM_PER_CPU": "100"} if "memory" in keys else {}
    for name, value in variables.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    site = {"job-cpu": 8, "job-mem": "3G", "job-extra-directives": ["--cpus-per-task=4"]}
    before = slurm.queued_ids()
    with (
        dask.config.set({f"jobqueue.slurm.{key}": value for key, value in site.items()}),
        pool_with(**keys, directives=["--hold", "--comment='a b'"]) as pool,
    ):
        pool.tend(1, {})
        (job_id,) = slurm.queued_ids() - before
        description = slurm.describe(job_id)
    assert set(expected.split()) <= set(description.split())
    assert "Comment=a b" in description


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "states"),
    [
        ("", [JobState.CANCELLED]),
        (" DUE to SIGNAL Terminated", [JobState.CANCELLED]),
        (" DUE TO TIME LIMIT", [JobState.OUT_OF_TIME]),
        (" DUE TO JOB REQUEUE", []),
    ],
)
def test_slurms_last_words_are_understood(ending, states):
    job = jobs.submit(["true"])
    record = record_of(job)
    notice = f"*** JOB 7 ON node1 CANCELLED AT 2025-06-02T10:00:00{ending} ***"
    record.messages.write_text(f"[2025-06-02T10:00:00.123] error: {notice}\n")
    assert [sighting.state for sighting in Slurm().history({"7": record})] == states
