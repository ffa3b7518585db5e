"""A run's progress, and how it reaches whoever listens."""

import contextlib
import contextvars
import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Self

from prefect_ensemble.processes.threads import in_thread

_CLOSING_SECONDS = 5.0


@dataclass(frozen=True)
class Progress:
    """How far a run has come. It is sent at least twice a second, even if nothing has moved."""

    done: float
    """Members that are finished or failed, with the fraction of those under way."""
    total: int
    """The members that the store lacked."""
    ended: int
    """Those that are finished or failed in the store, by the batches that have come back."""


Listener = Callable[[Progress], object]

_ambient = contextvars.ContextVar[tuple[Listener, ...]]("listeners", default=())


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Hear of every run that is supervised inside this block."""
    token = _ambient.set((*_ambient.get(), listener))
    try:
        yield
    finally:
        _ambient.reset(token)


@contextlib.contextmanager
def as_part(before: int, total: int) -> Iterator[None]:
    """Tell the listeners of a run inside this block as one part of a search."""

    def shifted(listener: Listener) -> Listener:
        return lambda part: listener(Progress(before + part.done, total, before + part.ended))

    token = _ambient.set(tuple(map(shifted, _ambient.get())))
    try:
        yield
    finally:
        _ambient.reset(token)


def on_progress(show: Callable[[float, int], object]) -> Listener:
    return lambda progress: show(progress.done, progress.total)


class Broadcast:
    """Passes progress on. Each listener has a thread, so a slow one holds nothing up."""

    def __init__(self, listeners: Sequence[Listener]) -> None:
        self._queues: list[queue.SimpleQueue[Progress | None]] = []
        self._threads: list[Future[None]] = []
        for listener in (*listeners, *_ambient.get()):
            self._queues.append(queue.SimpleQueue())
            self._threads.append(in_thread(_deliver, self._queues[-1], listener))

    def emit(self, event: Progress | None) -> None:
        for each, thread in zip(self._queues, self._threads, strict=True):
            if not thread.done():
                each.put(event)

    def raise_errors(self) -> None:
        """Raise what a listener has raised, which is how it stops the run."""
        for thread in filter(Future.done, self._threads):
            thread.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.emit(None)
        wait(self._threads, _CLOSING_SECONDS)


def _deliver(events: queue.SimpleQueue[Progress | None], listener: Listener) -> None:
    """Call a listener with the latest progress, passing over what it was too slow for."""
    while True:
        backlog = [events.get(), *(events.get() for _ in range(events.qsize()))]
        for latest in [event for event in backlog if event][-1:]:
            listener(latest)
        if None in backlog:
            return
