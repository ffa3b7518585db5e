"""Counting how often a model's program is started, since each start may cost an hour."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Starts:
    count: int = 0

    @contextlib.contextmanager
    def counting(self) -> Iterator["Starts"]:
        """Take the starts that this thread makes, itself or through a `Child`."""
        token = _present.set(self)
        try:
            yield self
        finally:
            _present.reset(token)


_present: ContextVar[Starts | None] = ContextVar("starts", default=None)


def note_starts(count: int = 1) -> None:
    if starts := _present.get():
        starts.count += count
