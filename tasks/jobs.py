"""Batch jobs as Prefect tasks, for the work before and after an ensemble.

A task that submits gives its job the task run's id as a key. A retry, or a rerun after a worker's
death, therefore finds the job instead of submitting a second.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import FlowRun
from prefect.runtime import flow_run as this_run
from prefect.runtime import task_run

from prefect_ensemble.cluster import jobs
from prefect_ensemble.cluster.jobs import Job, JobOptions, JobState
from prefect_ensemble.cluster.jobs.calls import KeepScript
from prefect_ensemble.cluster.jobs.commands import Command
from prefect_ensemble.cluster.jobs.groups import add_to_group, jobs_of_group
from prefect_ensemble.cluster.jobs.job import Jobs

__all__ = [
    "cancel_jobs",
    "cancel_jobs_of_flow",
    "job_logs",
    "job_result",
    "job_states",
    "run_job",
    "submit_array",
    "submit_function",
    "submit_job",
    "wait_for_jobs",
]


@task(cache_policy=NO_CACHE)
def submit_job(
    command: Command,
    options: JobOptions | None = None,
    *,
    after: Jobs = None,
    key: str | None = None,
) -> Job:
    """Submit a program with its arguments, to run once the jobs `after` have succeeded."""
    return _of_flow(jobs.submit(command, options, after=after, key=key or task_run.get_id()))


@task(cache_policy=NO_CACHE)
def submit_array(
    commands: Sequence[Command],
    options: JobOptions | None = None,
    *,
    after: Jobs = None,
    key: str | None = None,
) -> Job:
    """Submit many commands as one job."""
    return _of_flow(jobs.submit_array(commands, options, after=after, key=key or task_run.get_id()))


@task(cache_policy=NO_CACHE)
def submit_function(
    function: Callable[..., object],
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
    options: JobOptions | None = None,
    *,
    after: Jobs = None,
    key: str | None = None,
    keep_script: KeepScript = "on_failure",
) -> Job:
    """Submit `function(*args, **kwargs)`; `job_result` fetches its outcome."""
    key = key or task_run.get_id()
    job = jobs.submit_function(
        function, args, kwargs, options, after=after, key=key, keep_script=keep_script
    )
    return _of_flow(job)


@task(cache_policy=NO_CACHE)
def run_job(
    command: Command,
    options: JobOptions | None = None,
    *,
    after: Jobs = None,
    key: str | None = None,
    timeout: float | None = None,
) -> Job:
    """Submit a command and wait. A retry waits on, or submits again if the job did not succeed."""
    job = _of_flow(jobs.submit(command, options, after=after, key=key or task_run.get_id()))
    jobs.wait(job, timeout=timeout)
    return job


@task(cache_policy=NO_CACHE)
def wait_for_jobs(
    awaited: Jobs, *, timeout: float | None = None, check: bool = True
) -> list[JobState]:
    """Wait until all the jobs have ended. Unless `check` is false, fail if any did not succeed."""
    return jobs.wait(awaited, timeout=timeout, check=check)


@task(cache_policy=NO_CACHE)
def job_result(job: Job | str | int, *, timeout: float | None = None) -> Any:
    """Wait for a job from `submit_function`, and return its value or raise its exception."""
    return jobs.result(job, timeout=timeout)


@task(cache_policy=NO_CACHE)
def job_states(asked: Jobs) -> list[JobState]:
    """The state of each job, from one query."""
    return jobs.states(asked)


@task(cache_policy=NO_CACHE)
def job_logs(job: Job | str | int, element: int | None = None) -> tuple[str, str]:
    """A job's standard output and standard error so far."""
    found = job if isinstance(job, Job) else jobs.find_job(job)
    return found.stdout(element), found.stderr(element)


@task(cache_policy=NO_CACHE)
def cancel_jobs(unwanted: Jobs) -> None:
    """Remove jobs from the queue, or stop them."""
    jobs.cancel(unwanted)


def cancel_jobs_of_flow(flow: object, flow_run: FlowRun, state: object) -> None:
    """A flow's `on_cancellation` or other hook: cancel the jobs that the run's tasks submitted.

    Prefect calls it in another process than the flow's, so the jobs are found by their records.
    """
    jobs.cancel(jobs_of_group(str(flow_run.id)))


def _of_flow(job: Job) -> Job:
    if this_run.id:
        for run_id in {this_run.id, this_run.root_flow_run_id}:
            add_to_group(job, str(run_id))
    return job
