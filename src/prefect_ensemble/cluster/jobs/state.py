"""The states of a job, in the same words for every queue system."""

from collections.abc import Collection
from enum import StrEnum


class JobState(StrEnum):
    """In order of precedence: an array has the first state that any of its elements has."""

    RUNNING = "running"
    QUEUED = "queued"
    CANCELLED = "cancelled"
    OUT_OF_TIME = "out of time"
    FAILED = "failed"
    BLOCKED = "blocked"
    """Did not run, because a job that it waited for did not succeed."""
    DONE = "done"
    SKIPPED = "skipped"
    """Was not submitted, because its output exists."""

    @property
    def ended(self) -> bool:
        return self not in (JobState.QUEUED, JobState.RUNNING)

    @property
    def succeeded(self) -> bool:
        return self in (JobState.DONE, JobState.SKIPPED)

    @property
    def unsuccessful(self) -> bool:
        return self.ended and not self.succeeded


def overall(parts: Collection[JobState]) -> JobState:
    """The state of a job whose elements have these states."""
    return next(state for state in JobState if state in parts)
