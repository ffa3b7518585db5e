"""Asking after jobs, waiting for them and cancelling them."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from prefect_ensemble.cluster.jobs import calls
from prefect_ensemble.cluster.jobs.job import Job, Jobs, flatten, job_error, record_of
from prefect_ensemble.cluster.jobs.outcome import queried_states, recorded_state
from prefect_ensemble.cluster.jobs.state import JobState
from prefect_ensemble.cluster.jobs.systems.choice import choose_system
from prefect_ensemble.cluster.jobs.systems.interface import (
    QueueEntry,
    QueueSystem,
    QueueUnavailableError,
    cluster_of,
    logger,
)
from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.io.backoff import Backoff

OUTAGE_SECONDS = 600
"""How long `wait` bears with a queue system that does not answer."""


class WaitTimeoutError(EnsembleError, TimeoutError):
    """A wait ran out of time. The jobs go on, so you can wait again or cancel them.

    Example:
        >>> from prefect_ensemble.cluster import jobs
        >>> job = jobs.submit(["sleep", "60"])
        >>> try:
        ...     jobs.wait(job, timeout=0.1)
        ... except jobs.WaitTimeoutError:
        ...     jobs.cancel(job)
    """


class _SharedListing:
    """Lets any number of waiting threads ask a scheduler about as often as one would."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._taken_at = -math.inf
        self._entries: list[QueueEntry] = []

    def newer_than(self, moment: float, system: QueueSystem, cluster: str) -> list[QueueEntry]:
        with self._lock:
            if self._taken_at <= moment:
                now = time.monotonic()
                self._entries = system.listing(cluster)
                self._taken_at = now
            return self._entries


_listings: defaultdict[tuple[str, str], _SharedListing] = defaultdict(_SharedListing)


def states(jobs: Jobs) -> list[JobState]:
    """Ask how jobs stand, with one query of the queue system.

    Args:
        jobs: Jobs or their ids, singly or in lists.

    Returns:
        The `JobState` of each, in their order.

    Example:
        >>> from prefect_ensemble.cluster import jobs
        >>> job = jobs.submit(["true"])
        >>> _ = jobs.wait(job)
        >>> jobs.states(job)
        [<JobState.DONE: 'done'>]
    """
    return _states(list(flatten(jobs)), newer_than=time.monotonic())


def wait(jobs: Jobs, *, timeout: float | None = None, check: bool = True) -> list[JobState]:
    """Wait until all the jobs have ended.

    Args:
        jobs: Jobs or their ids, singly or in lists.
        timeout: The most seconds to wait. By default there is no limit.
        check: Whether a job that did not succeed is an error.

    Returns:
        The `JobState` of each, in their order.

    Raises:
        JobError: A job did not succeed, and `check` is true.
        WaitTimeoutError: The time ran out. The jobs go on.
        QueueUnavailableError: The queue system did not answer for ten minutes.

    Example:
        >>> from prefect_ensemble.cluster import jobs
        >>> jobs.wait([jobs.submit(["true"]), jobs.submit(["false"])], check=False)
        [<JobState.DONE: 'done'>, <JobState.FAILED: 'failed'>]
    """
    if timeout is not None and not timeout >= 0:
        raise InputError(f"The timeout cannot be {timeout!r}. Give 0 or more seconds, or None.")
    awaited = list(flatten(jobs))
    ends = _poll(awaited, math.inf if timeout is None else timeout)
    faults = [(job, end) for job, end in zip(awaited, ends, strict=True) if end.unsuccessful]
    if check and faults:
        # Report a cause rather than its consequences.
        raise job_error(*min(faults, key=lambda fault: fault[1] is JobState.BLOCKED))
    return ends


def result(job: Job | str | int, *, timeout: float | None = None) -> Any:
    """Wait for a job from `submit_function`, and return its value or raise its exception.

    Args:
        job: The job, or its id.
        timeout: The most seconds to wait. By default there is no limit.

    Returns:
        What the function returned, or None if the job was skipped.

    Raises:
        JobError: The job ended without a value or an exception, as when it ran out of time.
        WaitTimeoutError: The time ran out. The job goes on.

    Example:
        >>> from prefect_ensemble.cluster import jobs
        >>> jobs.result(jobs.submit_function(pow, [2, 10]), timeout=300)
        1024
    """
    (job,) = flatten(job)
    if job.skipped:
        return None
    record = record_of(job)
    if record.description.keep_script is None:
        raise InputError(f"Job {job} runs a command, so it has no result. Use wait and stdout.")
    (state,) = wait(job, timeout=timeout, check=False)
    if state.succeeded:
        return calls.returned_value(record)
    if state is JobState.FAILED and (exception := calls.raised_exception(record)):
        raise exception from job_error(job, state)  # The cause has the job's traceback.
    raise job_error(job, state)


def cancel(jobs: Jobs) -> None:
    """Remove jobs from the queue, or stop them. Those that have ended stay as they are.

    Args:
        jobs: Jobs or their ids, singly or in lists.

    Example:
        >>> from prefect_ensemble.cluster import jobs
        >>> job = jobs.submit(["sleep", "60"])
        >>> jobs.cancel(job)
        >>> jobs.wait(job, check=False)
        [<JobState.CANCELLED: 'cancelled'>]
    """
    given = list(flatten(jobs))
    alive = [job for job, state in zip(given, states(given), strict=True) if not state.ended]
    for system, _, group in _by_cluster(alive):
        system.cancel([job.id for job in group])
        for job in group:
            if job.folder:
                record_of(job).note_cancelled()


def _poll(jobs: Sequence[Job], timeout: float) -> list[JobState]:
    """Ask until all the jobs have ended.

    The pauses grow, so a short job is noticed soon and a long one costs the scheduler little.
    """
    last_answer = time.monotonic()
    deadline, backoff = last_answer + timeout, Backoff(0.25, 30, growth=1.3)
    unfinished = list(jobs)
    ends: dict[Job, JobState] = {}
    while True:
        try:
            found = _states(unfinished, newer_than=last_answer)
        except QueueUnavailableError as error:
            if time.monotonic() - last_answer > OUTAGE_SECONDS:
                raise
            logger.warning("Still waiting. %s", error)
        else:
            last_answer = time.monotonic()
            ends |= {job: end for job, end in zip(unfinished, found, strict=True) if end.ended}
            unfinished = [job for job in unfinished if job not in ends]
        if not unfinished:
            return [ends[job] for job in jobs]
        if not backoff.wait(deadline):
            named = ", ".join(map(str, unfinished[:10])) + (", ..." if unfinished[10:] else "")
            raise WaitTimeoutError(
                f"After {timeout:g} seconds, these jobs have not ended: {named}. They go on: wait "
                "again, or cancel them."
            )


def _states(jobs: Sequence[Job], *, newer_than: float) -> list[JobState]:
    known = {job: state for job in jobs if (state := recorded_state(job))}
    for system, cluster, group in _by_cluster(job for job in jobs if job not in known):
        listing = _listings[system.name, cluster].newer_than(newer_than, system, cluster)
        known |= queried_states(system, group, listing)
    return [known[job] for job in jobs]


def _by_cluster(jobs: Iterable[Job]) -> Iterator[tuple[QueueSystem, str, list[Job]]]:
    groups = defaultdict(list)
    for job in dict.fromkeys(jobs):
        groups[job.queue_system, cluster_of(job.id)].append(job)
    for (name, cluster), group in groups.items():
        yield choose_system(name), cluster, group
