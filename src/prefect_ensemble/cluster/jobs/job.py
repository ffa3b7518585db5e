"""The handle of a submitted job."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from prefect_ensemble.cluster.jobs.record import FOLDER_VARIABLE, Record, folder_of
from prefect_ensemble.cluster.jobs.state import JobState
from prefect_ensemble.cluster.jobs.systems.choice import choose_system
from prefect_ensemble.cluster.jobs.systems.interface import JOB_ID, number_of
from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.io import nfs

SKIPPED_ID = "0"
_EXCERPT_BYTES = 2000
_ENDINGS = {
    JobState.FAILED: "failed",
    JobState.OUT_OF_TIME: "ran out of time. Give it more minutes",
    JobState.CANCELLED: "was cancelled",
    JobState.BLOCKED: "did not run, because a job that it waited for did not succeed",
}


@dataclass(frozen=True)
class Job:
    """A job that has been submitted: a small value that can be pickled and passed between tasks.

    Attributes:
        id: What the queue system calls it. `str(job)` gives this too.
        queue_system: Where it was submitted: `sge`, `slurm` or `local`.
        folder: The folder of its script and outcome. This is None if the job was skipped, or was
            submitted by other means.

    Example:
        >>> from prefect_ensemble.cluster import jobs
        >>> job = jobs.submit(["sh", "-c", "echo half way; echo no input >&2; exit 3"])
        >>> jobs.wait(job, check=False)
        [<JobState.FAILED: 'failed'>]
    """

    id: str
    queue_system: str
    folder: Path | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return self.id

    @property
    def skipped(self) -> bool:
        """Whether it was not submitted, because the path in its option `creates` exists."""
        return self.id == SKIPPED_ID

    def stdout(self, element: int | None = None) -> str:
        r"""Read what the job has written to its standard output so far.

        Args:
            element: One element of an array, counted from 1. By default all are joined in order.

        Example:
            >>> job.stdout()
            'half way\n'
        """
        return "".join(map(_read, _log_files(self, "o", element)))

    def stderr(self, element: int | None = None) -> str:
        r"""Read what the job has written to its standard error so far.

        Args:
            element: One element of an array, counted from 1. By default all are joined in order.

        Example:
            >>> job.stderr()
            'no input\n'
        """
        return "".join(map(_read, _log_files(self, "e", element)))

    def exit_codes(self) -> dict[int, int]:
        """Give the exit code of each element that has ended by itself. A plain job is element 1.

        Example:
            >>> job.exit_codes()
            {1: 3}
        """
        return {} if self.skipped else dict(sorted(record_of(self).events().exit_codes.items()))


Jobs: TypeAlias = Job | str | int | Iterable["Jobs"] | None
"""A job or its id, or any nesting of these. None is passed over."""


class JobError(EnsembleError):
    """A job did not succeed. The message ends with the last of its standard error.

    Attributes:
        job: The `Job`.
        state: Its `JobState`, which says whether it failed, ran out of time, and so on.

    Example:
        >>> from prefect_ensemble.cluster import jobs
        >>> try:
        ...     jobs.wait(jobs.submit(["false"]))
        ... except jobs.JobError as error:
        ...     print(error.state, error.job.exit_codes())
        failed {1: 1}
    """

    def __init__(self, message: str, job: Job, state: JobState) -> None:
        super().__init__(message, job, state)  # All three, or it could not be unpickled.
        self.job = job
        self.state = state


def find_job(job_id: str | int, queue_system: str | None = None) -> Job:
    """Find a job by its id, whichever process submitted it.

    Args:
        job_id: The id, as `prefect-ensemble submit` prints it.
        queue_system: `sge`, `slurm` or `local`. By default it is chosen as for a new job.

    Example:
        >>> from prefect_ensemble.cluster import jobs
        >>> job = jobs.submit(["true"])
        >>> jobs.find_job(job.id) == job
        True
    """
    system = choose_system(queue_system).name
    if not re.fullmatch(JOB_ID, str(job_id)):
        raise InputError(f"{job_id!r} is not a job id. Give the number that submitting printed.")
    record = Record.by_id(system, str(job_id))
    for other in () if record else (folder_of(system) / "by-id").glob(f"{job_id};*"):
        raise InputError(
            f"Job {job_id} was submitted to another cluster. Give its whole id, '{other.name}', or "
            "the number might be taken for another job's."
        )
    return Job(str(job_id), system, record.folder if record else None)


def flatten(jobs: Jobs, queue_system: str | None = None) -> Iterator[Job]:
    if isinstance(jobs, Job):
        yield jobs
    elif isinstance(jobs, str | int):
        yield find_job(jobs, queue_system)
    elif isinstance(jobs, Iterable) and not isinstance(jobs, bytes):
        for part in jobs:
            yield from flatten(part, queue_system)
    elif jobs is not None:
        raise InputError(f"{jobs!r} is not a job. Give jobs or their ids, singly or in lists.")


def record_of(job: Job) -> Record:
    if job.folder and (record := Record.at(job.folder)):
        return record
    raise InputError(
        f"There is no record of job {job} on {job.queue_system}. Check the id, and that "
        f"{FOLDER_VARIABLE} is what it was when prefect-ensemble submitted the job."
    )


def job_error(job: Job, state: JobState) -> JobError:
    """Make the error that tells how a job ended, with the last of its standard error."""
    if not job.folder:
        return JobError(f"Job {job} {_ENDINGS[state]}.", job, state)
    record = record_of(job)
    size, codes = record.description.size, job.exit_codes()
    element = next((number for number in range(1, size + 1) if codes.get(number) != 0), 1)
    ending = _ENDINGS[state]
    if state is JobState.FAILED and element not in codes:
        ending += " without an exit code: it could not start, ran out of memory, or lost its node"
    elif state is JobState.FAILED:
        ending += f" with exit code {codes[element]}"
        if size > 1:
            ending += f" in element {element}; {list(codes.values()).count(0)} of {size} succeeded"
    lines = [f"Job {job} ({record.description.name}) {ending}."]
    for log in (*_log_files(job, "e", element), record.messages):
        if excerpt := _read(log, last_bytes=_EXCERPT_BYTES).strip():
            lines += [f"From {log}:", excerpt]
    return JobError("\n".join(lines), job, state)


def _log_files(job: Job, stream: str, element: int | None) -> list[Path]:
    if job.skipped:
        return []
    description = record_of(job).description
    elements = range(1, description.size + 1)
    if element is not None and element not in elements:
        raise InputError(f"Job {job} has no element {element}. Give 1 to {description.size}.")
    stem = Path(description.log_folder, f"{description.name}.{stream}{number_of(job.id)}")
    if description.array_size is None:
        return [stem]
    return [Path(f"{stem}.{number}") for number in ([element] if element else elements)]


def _read(log: Path, last_bytes: int | None = None) -> str:
    try:
        with nfs.afresh(lambda path: path.open("rb"), log) as file:
            if last_bytes:
                file.seek(max(0, file.seek(0, os.SEEK_END) - last_bytes))
            return file.read().decode(errors="replace")
    except FileNotFoundError:
        return ""  # The job has not started.
