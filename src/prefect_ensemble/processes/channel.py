"""What a function that runs elsewhere can tell its caller before it returns, or dies."""

import mmap
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

NOTE_BYTES = 64
NOTE_SECONDS = 0.25
"""How often the caller looks at the note."""

Report = Callable[[object], None]
"""Takes each message: a Note, a Line, or whatever else the function sends."""


class Note(NamedTuple):
    """A copy of a channel's note, which has changed."""

    data: bytes


class Line(NamedTuple):
    """A line that was logged, or without a logger one that was printed."""

    text: str
    logger: str | None = None
    level: int = 0

    @property
    def is_engines(self) -> bool:
        """Whether this package logged it, and not the model."""
        return (self.logger or "").startswith("prefect_ensemble.")


@dataclass(frozen=True)
class Channel:
    send: Report
    note: bytearray | mmap.mmap
    """Memory that the caller can read. It costs nothing to write, and outlasts a crash."""
    stack_file: int | None = None
    """Where the process writes its stack as it dies. None if it is the caller's own."""


Result = TypeVar("Result")
Call: TypeAlias = Callable[[Channel], Result]
