"""What the supervisor tells of a run, and how that reaches whoever listens."""

import contextlib
import contextvars
import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Self

from prefect_ensemble.engine.running.messages import Batch
from prefect_ensemble.processes.channel import Line
from prefect_ensemble.runtime.threads import in_thread

_CLOSING_SECONDS = 5.0


@dataclass(frozen=True)
class Progress:
    """At least twice a second, whether or not anything has moved."""

    done: float
    """Members that are finished or failed, with the fraction of those under way."""
    total: int
    """The members that the store lacked."""
    ended: int
    """Those that are finished or failed in the store, by the batches that have come back."""


@dataclass(frozen=True)
class BatchStarted:
    batch: Batch


@dataclass(frozen=True)
class BatchOutput:
    batch: Batch
    line: Line


@dataclass(frozen=True)
class BatchRetrying:
    batch: Batch
    error: Exception


@dataclass(frozen=True)
class MemberFailed:
    """For the first few of each batch."""

    batch: Batch
    member: int
    error: str


@dataclass(frozen=True)
class BatchEnded:
    batch: Batch
    error: BaseException | None


Event = Progress | BatchStarted | BatchOutput | BatchRetrying | MemberFailed | BatchEnded
Listener = Callable[[Event], object]

_ambient = contextvars.ContextVar[tuple[Listener, ...]]("listeners", default=())


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Hear of every run that is supervised inside this block."""
    token = _ambient.set((*_ambient.get(), listener))
    try:
        yield
    finally:
        _ambient.reset(token)


def on_progress(show: Callable[[float, int], object]) -> Listener:
    return lambda event: isinstance(event, Progress) and show(event.done, event.total)


class Broadcast:
    """Each listener has a thread, so a slow one holds up neither the work nor another listener."""

    def __init__(self, listeners: Sequence[Listener]) -> None:
        self._queues: list[queue.SimpleQueue[Event | None]] = []
        self._threads: list[Future[None]] = []
        for listener in (*listeners, *_ambient.get()):
            self._queues.append(queue.SimpleQueue())
            self._threads.append(in_thread(_deliver, self._queues[-1], listener))

    def emit(self, event: Event | None) -> None:
        for each, thread in zip(self._queues, self._threads, strict=True):
            if not thread.done():
                each.put(event)

    def raise_errors(self) -> None:
        """A listener stops the run by raising."""
        for thread in filter(Future.done, self._threads):
            thread.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.emit(None)
        wait(self._threads, _CLOSING_SECONDS)


def _deliver(events: queue.SimpleQueue[Event | None], listener: Listener) -> None:
    while True:
        backlog = [events.get(), *(events.get() for _ in range(events.qsize()))]
        latest = [event for event in backlog if isinstance(event, Progress)][-1:]
        for event in backlog:
            if event is None:
                return
            if not isinstance(event, Progress) or event is latest[0]:
                listener(event)
