"""Calling functions in a process that may crash, hang or keep global state."""

import contextlib
import functools
import math
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Pipe, wait
from typing import Any

import cloudpickle

from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.io.backoff import Backoff
from prefect_ensemble.processes import fork_server
from prefect_ensemble.processes.channel import NOTE_BYTES, NOTE_SECONDS, Call, Note, Report, Result
from prefect_ensemble.processes.output import show
from prefect_ensemble.processes.signals import STOP_SIGNALS, describe_exit
from prefect_ensemble.processes.starts import note_starts

# Members run side by side, so threads inside each would only compete.
THREAD_VARIABLES = [f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")]
START_VARIABLE = "PREFECT_ENSEMBLE_START_METHOD"

# Otherwise glibc may return each step's temporary arrays to the system, and fault them in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**26)}
_EXIT_SECONDS = 1.0
_LONGEST_NOTE_SECONDS = 2.0


class WorkerDiedError(EnsembleError):
    """The process that was given a call has ended, or is out of reach."""

    stacks = ""
    """What Python wrote as the process ended."""


class WorkerLeftError(WorkerDiedError):
    """It was told to go, perhaps before it had begun the call."""


class _ForkServer:
    def __init__(self) -> None:
        # Apple's system libraries do not survive a fork once NumPy has used them.
        method = os.environ.get(START_VARIABLE, "fork" if sys.platform == "linux" else "spawn")
        self.control, theirs = socket.socketpair()
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self.process = subprocess.Popen(
                fork_server.command("serve", theirs.fileno(), method != "fork"),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self.errors,
                pass_fds=[theirs.fileno()],
                env=_KEEP_MEMORY | _environment(),
            )


_lock = threading.Lock()
_current_server = functools.cache(_ForkServer)


def warm_up() -> _ForkServer:
    """Start the fork server, which then imports the engine while this process does other work."""
    with _lock:
        if _current_server().process.poll() is not None:
            _current_server.cache_clear()
        return _current_server()


def preload(*modules: str) -> None:
    """Have the fork server import modules once, so that no later child need do that."""
    with contextlib.suppress(ConnectionError):
        warm_up().control.sendall("".join(f"{each}\n" for each in modules).encode())


@contextlib.contextmanager
def preloading(module: str) -> Iterator[None]:
    """Preload a module for the children that are made in this block, and for no later ones.

    The fork server ends with the block, so no other thread may be making children.
    """
    server = warm_up()
    preload(module)
    try:
        yield
    finally:
        with _lock, server.control, contextlib.closing(server.errors):
            server.process.kill()
            server.process.wait()


class Child:
    """It has this process's environment, folder and path, and none of its memory."""

    def __init__(self) -> None:
        self._server = warm_up()
        self._pipe, their_pipe = Pipe()
        self._lifeline, their_lifeline = socket.socketpair()
        self._scratch = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._scratch.truncate(NOTE_BYTES)
        self._settings: object = _environment(), os.path.abspath(""), sys.path  # noqa: PTH100
        self.was_warned = False
        # A server that has died shows at the first call, where it can be explained.
        with their_pipe, their_lifeline, contextlib.suppress(ConnectionError):
            files = [each.fileno() for each in (their_pipe, self._scratch, their_lifeline)]
            socket.send_fds(self._server.control, [b"."], [*files, 1, 2])

    def call(self, packed: bytes, report: Report, timeout: float | None = None) -> bytes:
        """Make a pickled call, and return an answer for `outcome_of` to unpack."""
        scratch, note = self._scratch.fileno(), bytes(NOTE_BYTES)
        os.pwrite(scratch, note, 0)

        def pass_note_on() -> None:
            nonlocal note
            if note != (note := os.pread(scratch, NOTE_BYTES, 0)):
                report(Note(note))

        with contextlib.suppress(EOFError, ConnectionError):
            if self._settings:
                self._pipe.send(self._settings)
                self._settings = None
            self._pipe.send_bytes(packed)
            deadline = time.monotonic() + (timeout or math.inf)
            # Ever more rarely, as the notes of all workers pass through one process.
            pauses = Backoff(NOTE_SECONDS, _LONGEST_NOTE_SECONDS, growth=1.3)
            while time.monotonic() < deadline:
                pause = min(pauses.advance(), deadline - time.monotonic())
                ready = wait([self._pipe, self._lifeline], pause)
                pass_note_on()
                if self._pipe in ready:
                    if isinstance(message := self._receive(), fork_server.Answer):
                        pass_note_on()
                        self.was_warned = message.was_warned
                        note_starts(message.starts)
                        return message.outcome
                    report(message)
                elif ready:
                    break
            else:
                self.kill()
                raise TimeoutError
        pass_note_on()
        raise self._death()

    def warn(self) -> None:
        with contextlib.suppress(OSError):
            self._lifeline.send(b".")

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def dismiss(self) -> None:
        self._pipe.close()

    def close(self) -> None:
        """End the child, which has a moment to exit as Python does and flush the model's files."""
        with self._lifeline, self._scratch:
            self.dismiss()
            wait([self._lifeline], _EXIT_SECONDS)

    def _receive(self) -> object:
        try:
            return self._pipe.recv()
        except OSError:  # the child died in the middle of a message
            raise EOFError from None

    def _death(self) -> EnsembleError:
        if not wait([self._lifeline], _EXIT_SECONDS):
            self.kill()
        if not (code := self._lifeline.recv(16)):
            with contextlib.suppress(subprocess.TimeoutExpired):
                if self._server.process.wait(_EXIT_SECONDS) > 0:
                    said = os.pread(self._server.errors.fileno(), 10_000, 0)
                    return EnsembleError(
                        "The worker processes cannot start. Mend what they report, and run the "
                        f"same command again.\n{said.decode(errors='replace').strip()}"
                    )
            return WorkerLeftError("Its process was ended from outside.")
        kind = WorkerLeftError if -int(code) in STOP_SIGNALS else WorkerDiedError
        death = kind(f"Its process {describe_exit(int(code))}.")
        death.stacks = os.pread(self._scratch.fileno(), 10**5, NOTE_BYTES).decode(errors="replace")
        return death


def outcome_of(answer: bytes) -> Any:
    value, error = pickle.loads(answer)
    if error is not None:
        raise error
    return value


def call_in_child(
    call: Call[Result], timeout: float | None = None, report: Report = show
) -> Result:
    """Make a call in a process of its own. Raises WorkerDiedError or TimeoutError."""
    with contextlib.closing(Child()) as child:
        child.call(pickle.dumps(bool), show)  # the time limit starts once the process has
        result: Result = outcome_of(child.call(cloudpickle.dumps(call), report, timeout))
        return result


def usable_cores() -> int:
    """Dask's count, which heeds a container's quota and a job's share of its node."""
    from dask.system import CPU_COUNT

    return int(CPU_COUNT)


def use_threads(count: int) -> None:
    """Give OpenMP, BLAS and Numba several threads in a child, which starts with one."""
    if count > 1:
        import threadpoolctl

        os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(count)))
        threadpoolctl.threadpool_limits(count)


def _environment() -> dict[str, str]:
    return dict.fromkeys(THREAD_VARIABLES, "1") | dict(os.environ)
