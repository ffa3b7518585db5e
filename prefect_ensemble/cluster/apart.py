"""Running a batch in a child of a Dask worker that is not ours to lose.

The worker may hold other people's data, or have waited hours in a queue. The model's crashes,
time limits, modules and global state therefore stay in the child. This module imports no Dask.
"""

import contextlib
import logging.handlers
import os
import queue
import signal
import subprocess
import sys
import threading
import traceback
from multiprocessing.connection import Connection, Pipe

from prefect_ensemble.engine.batch import execute
from prefect_ensemble.engine.orders import Batch, BatchResult
from prefect_ensemble.engine.watch import Note, shutting_down
from prefect_ensemble.errors import EnsembleError

THREAD_VARIABLES = [f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")]
_WARNINGS = ("SIGTERM", "SIGINT", "SIGUSR1", "SIGUSR2")
# A child waits this long for another batch, so that the model is not imported for each.
_IDLE_SECONDS = 10.0


class BatchDiedError(EnsembleError):
    """The process that ran a batch has ended, or is out of reach."""


class _Child:
    def __init__(self) -> None:
        self.pipe, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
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


def run_apart(batch: Batch, is_retry: bool = False) -> BatchResult:
    """Raises BatchDiedError if the model ends its process."""
    if not is_retry and Note.read(batch.writer):
        raise BatchDiedError("Its worker died, and another has come up at the same address.")
    child = _engage()
    if child is None:
        return BatchResult(unfinished=batch.blocks)
    try:
        child.pipe.send(batch)
        answer: BatchResult | Exception = child.pipe.recv()
    except (EOFError, OSError):
        code = child.end()
        if code < 0 and signal.Signals(-code).name in _WARNINGS and not Note.read(batch.writer):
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


def _serve(pipe: Connection) -> None:
    for name in _WARNINGS:
        signal.signal(getattr(signal, name), lambda *_: shutting_down.set())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
    logging.getLogger("prefect_ensemble").addHandler(logging.handlers.QueueHandler(records))
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            answer = _attempt(pipe.recv())
            warnings = [records.get().getMessage() for _ in range(records.qsize())]
            if isinstance(answer, BatchResult):
                answer.warnings = warnings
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


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
