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
    """Submit a program with its arguments, which no shell reads. The job outlives the flow.

    Args:
        command: A list of the program and then its arguments.
        options: What it asks of the queue system, such as time and memory.
        after: The jobs that must succeed before it starts: jobs or their ids, singly or in lists.
        key: A name under which it is submitted only once. By default that is the id of the task
            run, so that a retry finds the same job.

    Returns:
        The `Job`, as soon as it is queued.

    Example:
        >>> from prefect import flow
        >>> from prefect_ensemble.tasks.jobs import submit_job, wait_for_jobs
        >>> @flow
        ... def prepare():
        ...     made = submit_job(["touch", "input.txt"])
        ...     return wait_for_jobs(submit_job(["cp", "input.txt", "copy.txt"], after=made))
        >>> prepare()
        [<JobState.DONE: 'done'>]
    """
    return _of_flow(jobs.submit(command, options, after=after, key=key or task_run.get_id()))


@task(cache_policy=NO_CACHE)
def submit_array(
    commands: Sequence[Command],
    options: JobOptions | None = None,
    *,
    after: Jobs = None,
    key: str | None = None,
) -> Job:
    """Submit many commands as one job, which succeeds if all its elements do.

    Args:
        commands: For each element, a list of the program and then its arguments.
        options: What each element asks of the queue system, such as time and memory.
        after: The jobs that must succeed before it starts: jobs or their ids, singly or in lists.
        key: A name under which it is submitted only once. By default that is the id of the task
            run, so that a retry finds the same job.

    Returns:
        The `Job`, as soon as it is queued.

    Example:
        >>> from prefect_ensemble.tasks.jobs import submit_array, wait_for_jobs
        >>> wait_for_jobs(submit_array([["touch", "north"], ["touch", "south"]]))
        [<JobState.DONE: 'done'>]
    """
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
    """Submit a call of a function, which runs in the same Python as the flow.

    Args:
        function: The function. One from a script or a notebook is sent whole, and any other is
            imported by its name.
        args: Its positional arguments.
        kwargs: Its keyword arguments.
        options: What it asks of the queue system, such as time and memory.
        after: The jobs that must succeed before it starts: jobs or their ids, singly or in lists.
        key: A name under which it is submitted only once. By default that is the id of the task
            run, so that a retry finds the same job.
        keep_script: When to keep call.py in the job's folder, with which you can repeat the call by
            hand: "on_failure", "always" or "never".

    Returns:
        The `Job`, whose outcome `job_result` fetches.

    Example:
        >>> from prefect_ensemble.tasks.jobs import job_result, submit_function
        >>> job_result(submit_function(sorted, [[1, 3, 2]], {"reverse": True}))
        [3, 2, 1]
    """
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
    r"""Submit a program with its arguments, and wait for it.

    A retry goes on waiting for the same job, or submits it again if it did not succeed.

    Args:
        command: A list of the program and then its arguments.
        options: What it asks of the queue system, such as time and memory.
        after: The jobs that must succeed before it starts: jobs or their ids, singly or in lists.
        key: A name under which it is submitted only once. By default that is the id of the task
            run, so that a retry finds the same job.
        timeout: The most seconds to wait. By default there is no limit.

    Returns:
        The `Job`, once it has succeeded.

    Raises:
        JobError: The job did not succeed.
        WaitTimeoutError: The time ran out. The job goes on.

    Example:
        >>> from prefect_ensemble.tasks.jobs import run_job
        >>> run_job.with_options(retries=2)(["echo", "ready"]).stdout()
        'ready\n'
    """
    job = _of_flow(jobs.submit(command, options, after=after, key=key or task_run.get_id()))
    jobs.wait(job, timeout=timeout)
    return job


@task(cache_policy=NO_CACHE)
def wait_for_jobs(
    awaited: Jobs, *, timeout: float | None = None, check: bool = True
) -> list[JobState]:
    """Wait until all the jobs have ended.

    Args:
        awaited: Jobs or their ids, singly or in lists.
        timeout: The most seconds to wait. By default there is no limit.
        check: Whether a job that did not succeed fails the task.

    Returns:
        The `JobState` of each, in their order.

    Raises:
        JobError: A job did not succeed, and `check` is true.
        WaitTimeoutError: The time ran out. The jobs go on.

    Example:
        >>> from prefect_ensemble.tasks.jobs import submit_job, wait_for_jobs
        >>> wait_for_jobs(submit_job(["false"]), check=False)
        [<JobState.FAILED: 'failed'>]
    """
    return jobs.wait(awaited, timeout=timeout, check=check)


@task(cache_policy=NO_CACHE)
def job_result(job: Job | str | int, *, timeout: float | None = None) -> Any:
    """Wait for a job from `submit_function`, and return its value or raise its exception.

    Args:
        job: The job, or its id.
        timeout: The most seconds to wait. By default there is no limit.

    Example:
        >>> from prefect_ensemble.tasks.jobs import job_result, submit_function
        >>> job_result(submit_function(pow, [2, 10]), timeout=300)
        1024
    """
    return jobs.result(job, timeout=timeout)


@task(cache_policy=NO_CACHE)
def job_states(asked: Jobs) -> list[JobState]:
    """Ask how jobs stand, with one query of the queue system.

    Args:
        asked: Jobs or their ids, singly or in lists.

    Returns:
        The `JobState` of each, in their order.

    Example:
        >>> from prefect_ensemble.tasks.jobs import job_states, run_job
        >>> job_states(run_job(["true"]))
        [<JobState.DONE: 'done'>]
    """
    return jobs.states(asked)


@task(cache_policy=NO_CACHE)
def job_logs(job: Job | str | int, element: int | None = None) -> tuple[str, str]:
    r"""Read what a job has printed so far.

    Args:
        job: The job, or its id.
        element: One element of an array, counted from 1. By default all are joined in order.

    Returns:
        Its standard output and its standard error.

    Example:
        >>> from prefect_ensemble.tasks.jobs import job_logs, run_job
        >>> job_logs(run_job(["echo", "ready"]))
        ('ready\n', '')
    """
    found = job if isinstance(job, Job) else jobs.find_job(job)
    return found.stdout(element), found.stderr(element)


@task(cache_policy=NO_CACHE)
def cancel_jobs(unwanted: Jobs) -> None:
    """Remove jobs from the queue, or stop them. Those that have ended stay as they are.

    Args:
        unwanted: Jobs or their ids, singly or in lists.

    Example:
        >>> from prefect_ensemble.tasks.jobs import cancel_jobs, submit_job, wait_for_jobs
        >>> job = submit_job(["sleep", "60"])
        >>> cancel_jobs(job)
        >>> wait_for_jobs(job, check=False)
        [<JobState.CANCELLED: 'cancelled'>]
    """
    jobs.cancel(unwanted)


def cancel_jobs_of_flow(flow: object, flow_run: FlowRun, state: object) -> None:
    """Cancel every job that a flow run and its subflows have submitted with these tasks.

    This is a hook: name it in a flow's `on_cancellation`, `on_failure` or `on_crashed`. It finds
    the jobs by their records, as Prefect may call it in another process than the flow's.

    Args:
        flow: The flow, which Prefect passes to every hook.
        flow_run: The run whose jobs are cancelled.
        state: The state that the run has reached.

    Example:
        >>> from prefect import flow
        >>> from prefect_ensemble.tasks.jobs import cancel_jobs_of_flow, submit_job, wait_for_jobs
        >>> submitted = []
        >>> @flow(on_cancellation=[cancel_jobs_of_flow], on_failure=[cancel_jobs_of_flow])
        ... def convert():
        ...     submitted.append(submit_job(["sleep", "60"]))
        ...     raise ValueError("The next step went wrong.")
        >>> convert(return_state=True).name
        'Failed'
        >>> wait_for_jobs(submitted, check=False)
        [<JobState.CANCELLED: 'cancelled'>]
    """
    jobs.cancel(jobs_of_group(str(flow_run.id)))


def _of_flow(job: Job) -> Job:
    if this_run.id:
        for run_id in {this_run.id, this_run.root_flow_run_id}:
            add_to_group(job, str(run_id))
    return job
