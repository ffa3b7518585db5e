"""The process in which a remote worker runs its batches. `apart` is the worker's side.

For each batch that comes down the pipe, it sends the model's lines and then the outcome.
"""

import contextlib
import logging
import logging.handlers
import os
import queue
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, TextIO

from prefect_ensemble.engine.stepping.batch import execute
from prefect_ensemble.engine.stepping.heartbeat import shutting_down
from prefect_ensemble.engine.stepping.messages import Batch, BatchResult
from prefect_ensemble.errors import EnsembleError

WARNINGS = [
    getattr(signal, name)
    for name in ("SIGTERM", "SIGINT", "SIGUSR1", "SIGUSR2")
    if hasattr(signal, name)
]
"""The signals on which a batch takes a checkpoint and returns."""
MOST_LINES = 1_000
"""For each batch. A print in every step of every member would swamp the Prefect server."""
_LONGEST_LINE = 10_000


class Line(NamedTuple):
    level: int | None
    """None if it was printed."""
    text: str


class _Voice(logging.Handler):
    """Sends what the model logs and prints. Its threads and forks must keep off the pipe."""

    def __init__(self, pipe: Connection) -> None:
        super().__init__()
        self._pipe, self._speaker = pipe, (os.getpid(), threading.get_ident())
        self._unended = ""
        self.lines = 0

    def emit(self, record: logging.LogRecord) -> None:
        self._send(Line(record.levelno, self.format(record)))

    def printed(self, text: str) -> None:
        if self._is_heard():
            *ended, self._unended = (self._unended[-_LONGEST_LINE:] + text).split("\n")
            for line in filter(None, ended):
                self._send(Line(None, line))

    def _send(self, line: Line) -> None:
        if self._is_heard():
            self.lines += 1
            self._pipe.send(line)

    def _is_heard(self) -> bool:
        # One line too many shows the reader that more were left out.
        return self.lines <= MOST_LINES and (os.getpid(), threading.get_ident()) == self._speaker


class _Tee:
    def __init__(self, stream: TextIO, voice: _Voice) -> None:
        self._stream, self._voice = stream, voice

    def write(self, text: str) -> int:
        self._voice.printed(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def serve(descriptor: int) -> None:
    for number in WARNINGS:
        signal.signal(number, lambda *_: shutting_down.set())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    pipe = Connection(descriptor)
    voice, records = _Voice(pipe), queue.SimpleQueue[logging.LogRecord]()
    logging.basicConfig(
        level=logging.INFO, handlers=[voice, logging.StreamHandler()], format="%(message)s"
    )
    ours = logging.getLogger("prefect_ensemble")
    ours.addHandler(logging.handlers.QueueHandler(records))
    ours.propagate = False
    sys.stdout = _Tee(sys.stdout, voice)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            batch, voice.lines = pipe.recv(), 0
            answer = _attempt(batch)
            warnings = [records.get().getMessage() for _ in range(records.qsize())]
            if isinstance(answer, BatchResult):
                answer.warnings = warnings
            voice.printed("\n")
            sys.stdout.flush()
            pipe.send(answer)


def _attempt(batch: Batch) -> BatchResult | Exception:
    try:
        return execute(batch, batch.load_plan(), may_die=True)
    except EnsembleError as error:
        return error
    except Exception:
        # As text, since its class may be in a module that the worker has not got.
        return RuntimeError(traceback.format_exc())


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)
