"""What a queue system must provide, and how its clients are called."""

import getpass
import logging
import os
import pwd
import re
import shlex
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from prefect_ensemble.cluster.jobs.options import JobOptions
from prefect_ensemble.cluster.jobs.record import Record
from prefect_ensemble.cluster.jobs.state import JobState
from prefect_ensemble.errors import EnsembleError, InputError

logger = logging.getLogger("prefect_ensemble.cluster.jobs")

JOB_ID = r"[0-9]+(?:;[\w.,-]+)?"
_CLIENT_SECONDS = 120


class QueueUnavailableError(EnsembleError):
    """The queue system did not answer. It may still have done what it was asked.

    A submission that has a `key` is safe to repeat after this.

    Example:
        >>> from prefect_ensemble.cluster import jobs
        >>> try:
        ...     job = jobs.submit(["true"], key="monday")
        ... except jobs.QueueUnavailableError:
        ...     job = jobs.submit(["true"], key="monday")
        >>> jobs.wait(job)
        [<JobState.DONE: 'done'>]
    """


class QueueEntry(NamedTuple):
    """What a queue system says about a job, or about some elements of an array."""

    job_id: str
    state: JobState
    stuck: bool = False
    """It has failed, yet stays in the queue and holds up its successors until it is removed."""


class QueueSystem(ABC):
    name: ClassVar[str]
    id_variable: ClassVar[str]
    """The environment variable that tells a job its id."""
    array_id_variable: ClassVar[str]
    """The one that tells an element of an array the id of the whole."""
    element_variable: ClassVar[str]
    """The one that tells it its own number, from 1."""
    outage: ClassVar[str | None] = None
    """What its client says when a submission was not refused, but got no answer."""
    stop_notices: ClassVar[str] = "true"
    """Shell code whose output changes once the job is being stopped, if its signal may be late."""

    @abstractmethod
    def is_set_up(self) -> bool:
        """Whether this machine is configured for it; no server is asked."""

    @abstractmethod
    def submit(self, record: Record, options: JobOptions, after: Sequence[str]) -> str:
        """Queue the record's script, to start when the jobs `after` have ended; return its id."""

    @abstractmethod
    def listing(self, cluster: str) -> list[QueueEntry]:
        """All of this user's jobs that are in the queue of one cluster, from one query."""

    @abstractmethod
    def history(self, jobs: Mapping[str, Record | None]) -> list[QueueEntry]:
        """How jobs ended that are no longer listed, as far as can be told."""

    @abstractmethod
    def find(self, record: Record) -> str | None:
        """The id of the listed job that runs this record's script."""

    @abstractmethod
    def cancel(self, job_ids: Sequence[str]) -> None:
        """Remove jobs, passing over those that have ended."""

    def directives_in(self, script: str) -> list[str]:
        """The lines of a user's script that are addressed to this queue system."""
        return []

    def fill_in(self, options: JobOptions, directives: Sequence[str]) -> JobOptions:
        """The options, with whatever the directives say that other options depend on."""
        return options

    def variables_to_hand_over(self) -> dict[str, str]:
        """Return the variables of this process that a job must read from a private file."""
        return {}

    def success_test(self, job_id: str) -> str:
        """Shell code, for the start of a job, to test a predecessor that has no record."""
        return "true"


def number_of(job_id: str) -> str:
    return job_id.partition(";")[0]


def cluster_of(job_id: str) -> str:
    """Take the cluster from an id such as 7;north. It is empty for the machine's own cluster."""
    return job_id.partition(";")[2]


def user_name() -> str:
    """Give the name of the real user, by which schedulers go whatever $USER says."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return getpass.getuser()


def call_client(
    words: Sequence[str],
    *,
    harmless: str | None = None,
    outage: str | None = None,
    environment: Mapping[str, str] | None = None,
) -> str:
    """Run a scheduler's client, without a shell, and return what it prints.

    A failure is passed over if every line matches `harmless`. Otherwise it is an outage, unless
    `outage` is given and does not match: then the scheduler has refused the user's request.
    """
    logger.debug("%s", shlex.join(words))
    try:
        done = subprocess.run(
            words,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_CLIENT_SECONDS,
            env=environment,
        )
    except FileNotFoundError as error:
        raise InputError(
            f"{words[0]} is not on the PATH. Load your site's scheduler module, or choose another "
            "queue system."
        ) from error
    except subprocess.TimeoutExpired as error:
        raise QueueUnavailableError(
            f"{words[0]} did not answer in {_CLIENT_SECONDS} seconds. Try again later."
        ) from error
    if done.returncode == 0:
        return done.stdout
    complaint = f"{done.stderr}{done.stdout}".strip() or f"exit code {done.returncode}"
    if harmless and all(re.search(harmless, line) for line in complaint.splitlines()):
        return ""
    if outage and not re.search(outage, complaint):
        raise InputError(
            f"{words[0]} refused the job. Change its options to meet this:\n{complaint}"
        )
    raise QueueUnavailableError(
        f"{words[0]} failed. Check that the queue system is up, and try again:\n{complaint}"
    )


def printed_id(output: str) -> str:
    """Find the job's id in what a client printed, among banners and an array's range."""
    if match := re.search(rf"(?m)^({JOB_ID})(?:\.\S+)?$", output):
        return match[1]
    raise QueueUnavailableError(
        f"The queue system printed no job id. Look whether it has the job:\n{output}"
    )


def refuse_array_directive(directives: Sequence[str], pattern: str) -> None:
    """Refuse a directive that asks for an array.

    The record would not know of the array, and so would count it as done after its first element.
    """
    for line in directives:
        if re.search(pattern, line):
            raise InputError(
                f"The directive {line!r} asks for an array. Remove it, and give one command for "
                "each element to submit_array, or to -t on the command line."
            )
