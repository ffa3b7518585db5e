"""The states of a job, in the same words for every queue system."""

from collections.abc import Collection
from enum import StrEnum


class JobState(StrEnum):
    """How a job stands, in the same words for every queue system.

    An array has the first state in this list that any of its elements has.

    Attributes:
        RUNNING: It has started, and not ended.
        QUEUED: It has not started.
        CANCELLED: It was removed by `cancel`, `qdel` or `scancel`.
        OUT_OF_TIME: It was stopped at its time limit.
        FAILED: Its exit code was not 0, it ran out of memory, or it was lost with its node.
        BLOCKED: It did not run, because a job that it waited for did not succeed.
        DONE: Its exit code was 0.
        SKIPPED: It was not submitted, because the path in its option `creates` exists.

    Example:
        >>> from prefect_ensemble.cluster.jobs import JobState
        >>> [str(state) for state in JobState if state.succeeded]
        ['done', 'skipped']
    """

    RUNNING = "running"
    QUEUED = "queued"
    CANCELLED = "cancelled"
    OUT_OF_TIME = "out of time"
    FAILED = "failed"
    BLOCKED = "blocked"
    DONE = "done"
    SKIPPED = "skipped"

    @property
    def ended(self) -> bool:
        """Whether the job is neither queued nor running."""
        return self not in (JobState.QUEUED, JobState.RUNNING)

    @property
    def succeeded(self) -> bool:
        """Whether the job is done, or was skipped."""
        return self in (JobState.DONE, JobState.SKIPPED)

    @property
    def unsuccessful(self) -> bool:
        """Whether the job has ended without success."""
        return self.ended and not self.succeeded


def overall(parts: Collection[JobState]) -> JobState:
    """The state of a job whose elements have these states."""
    return next(state for state in JobState if state in parts)
