"""Running a batch in a child of a Dask worker that is not ours to lose.

The worker may hold other people's data, or have waited hours in a queue. The model's crashes,
time limits, modules and global state therefore stay in the child. This module imports no Dask.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Pipe

from prefect_ensemble.engine.stepping.heartbeat import Note, shutting_down
from prefect_ensemble.engine.stepping.messages import Batch, BatchResult
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.runtime import apart_child
from prefect_ensemble.runtime.apart_child import WARNINGS, Line
from prefect_ensemble.runtime.processes import THREAD_VARIABLES

# A child waits this long for another batch, so that the model is not imported for each.
_IDLE_SECONDS = 10.0


class BatchDiedError(EnsembleError):
    """The process that ran a batch has ended, or is out of reach."""


class _Child:
    def __init__(self) -> None:
        self.pipe, theirs = Pipe()
        with theirs:
            start = f"from {apart_child.__name__} import serve; serve({theirs.fileno()})"
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", start],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=dict.fromkeys(THREAD_VARIABLES, "1") | dict(os.environ),
            )
        self.dismissal: threading.Timer | None = None

    def end(self) -> int:
        self.pipe.close()
        self.process.communicate()
        return self.process.returncode


_lock = threading.Lock()
_idle: list[_Child] = []
_busy: set[_Child] = set()


def run_apart(batch: Batch, is_retry: bool, show: Callable[[Line], object]) -> BatchResult:
    """`show` gets what the model logs and prints. Raises BatchDiedError if it ends its process."""
    if not is_retry and Note.read(batch.writer):
        raise BatchDiedError("Its worker died, and another has come up at the same address.")
    child = _engage()
    if child is None:
        return BatchResult(unfinished=batch.blocks)
    try:
        child.pipe.send(batch)
        while isinstance(message := child.pipe.recv(), Line):
            show(message)
        answer: BatchResult | Exception = message
    except (EOFError, OSError):
        code = child.end()
        if -code in WARNINGS and not Note.read(batch.writer):
            return BatchResult(unfinished=batch.blocks)  # warned while it was still importing
        reason = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        raise BatchDiedError(f"Its process ended ({reason}).") from None
    finally:
        with _lock:
            _busy.remove(child)
    if isinstance(answer, Exception):
        child.end()
        raise answer
    if answer.unfinished:
        child.end()  # it may have been warned, and would then return every batch
    else:
        _keep(child)
    return answer


def run_unheard(batch: Batch, is_retry: bool) -> tuple[BatchResult | Exception, list[Line]]:
    """On a worker that cannot tell the Prefect server, the lines go back with the outcome."""
    lines: list[Line] = []
    try:
        return run_apart(batch, is_retry, lines.append), lines
    except EnsembleError as error:
        return error, lines


def stop_batches() -> None:
    """Make those that are running take a checkpoint and return, and start no more."""
    with _lock:
        shutting_down.set()
        for child in _busy:
            child.process.terminate()


def _engage() -> _Child | None:
    with _lock:
        if shutting_down.is_set():
            return None
        _idle[:] = [child for child in _idle if child.process.poll() is None]
        child = _idle.pop() if _idle else _Child()
        if child.dismissal:
            child.dismissal.cancel()
        _busy.add(child)
        return child


def _keep(child: _Child) -> None:
    def dismiss() -> None:
        with _lock:
            if child in _idle:
                _idle.remove(child)
                child.end()

    with _lock:
        _idle.append(child)
        child.dismissal = threading.Timer(_IDLE_SECONDS, dismiss)
        child.dismissal.daemon = True
        child.dismissal.start()
