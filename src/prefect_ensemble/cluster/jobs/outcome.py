"""Deciding a job's state from its record and from what its queue system says.

A job is done when its script has noted exit code 0 for every element: the test that its successors
make too. The queue system is asked only whether a job still lives, and why it was ended.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from prefect_ensemble.cluster.jobs.calls import tidy_call_script
from prefect_ensemble.cluster.jobs.job import Job, record_of
from prefect_ensemble.cluster.jobs.record import Record
from prefect_ensemble.cluster.jobs.state import JobState, overall
from prefect_ensemble.cluster.jobs.systems.interface import QueueEntry, QueueSystem
from prefect_ensemble.errors import InputError

GRACE_SECONDS = 60
"""How long a job may be missing without trace: accounts and network file systems both lag."""


def recorded_state(job: Job) -> JobState | None:
    """Tell how a job ended, if its record shows that without asking the queue system."""
    if job.skipped:
        return JobState.SKIPPED
    if not job.folder:
        return None
    record = record_of(job)
    if saved := record.saved_outcome():
        return saved
    if list(record.events().exit_codes.values()) == [0] * record.description.size:
        return _settle(record, JobState.DONE)
    return None


def queried_states(
    system: QueueSystem, jobs: Iterable[Job], listing: Sequence[QueueEntry]
) -> dict[Job, JobState]:
    """Decide the jobs' states from a listing of the queue.

    The history is asked at most once, and only about the jobs that the listing does not explain.
    """
    listed = _by_job(listing)
    states: dict[Job, JobState] = {}
    unexplained: list[Job] = []
    for job in jobs:
        if state := _explain(job, listed[job.id]):
            states[job] = state
        else:
            unexplained.append(job)

    if unexplained:
        records = {job.id: record_of(job) if job.folder else None for job in unexplained}
        history = _by_job(system.history(records))
        for job in unexplained:
            states[job] = _explain(job, history[job.id]) or _presume(job, listed)

    ended = {job.id for job, state in states.items() if job.folder and state.ended}
    if stuck := {seen.job_id for seen in listing if seen.stuck} & ended:
        system.cancel(sorted(stuck))
    return states


def _by_job(entries: Iterable[QueueEntry]) -> Mapping[str, set[JobState]]:
    states = defaultdict(set)
    for entry in entries:
        states[entry.job_id].add(entry.state)
    return states


def _explain(job: Job, listed_states: set[JobState]) -> JobState | None:
    """Decide a job's state from its record and the queue's entries, or return None if in doubt."""
    state = overall(listed_states) if listed_states else None
    if not job.folder or (state and not state.ended):
        return state
    if recorded := recorded_state(job):  # It may have finished during the query.
        return recorded
    record = record_of(job)
    events = record.events()
    all_exited = len(events.exit_codes) == record.description.size
    if events.cancelled and not all_exited:
        return _settle(record, JobState.CANCELLED)
    if events.blocked:
        return _settle(record, JobState.BLOCKED)
    if state and state.unsuccessful:
        return _settle(record, state)
    if all_exited and any(events.exit_codes.values()):
        return _settle(record, JobState.FAILED)
    return None


def _presume(job: Job, listed: Mapping[str, set[JobState]]) -> JobState:
    """Decide the state of a job that has left the queue, and of which nothing tells why."""
    if not job.folder:
        raise InputError(
            f"Job {job} is unknown to {job.queue_system}, and prefect-ensemble has no record of "
            "it. Check the id; leave it out if the job ended long ago."
        )
    record = record_of(job)
    started = record.events().started_as is not None
    if record.seconds_missing(time.time()) < GRACE_SECONDS:
        return JobState.RUNNING if started else JobState.QUEUED
    if started or record.messages.exists():
        return _settle(record, JobState.FAILED)
    blocked = any(_was_lost(Path(folder), listed) for folder in record.description.predecessors)
    return _settle(record, JobState.BLOCKED if blocked else JobState.CANCELLED)


def _was_lost(folder: Path, listed: Mapping[str, set[JobState]]) -> bool:
    """Whether the job with this record has ended without succeeding."""
    if not (record := Record.at(folder)) or not (job_id := record.saved_id()):
        return False
    if recorded := recorded_state(Job(job_id, record.queue_system, folder)):
        return recorded.unsuccessful
    return all(state.ended for state in listed[job_id])


def _settle(record: Record, state: JobState) -> JobState:
    """Save how a job ended, and return that state."""
    tidy_call_script(record, succeeded=state.succeeded)  # A job that was killed could not.
    record.save_outcome(state)
    return state
