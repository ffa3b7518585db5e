"""The far side of a Child: a server that has imported the engine, and forks on request.

For each request it forks a keeper, which forks the child. The keeper reports how the child ended,
and kills it when the caller is gone, which no thread could do while the child is inside C code.

`multiprocessing` is not used. It runs the user's script again, refuses to start inside a Dask
worker, and has one fork server for the whole process, which we would share with the user.
"""

import atexit
import contextlib
import ctypes
import faulthandler
import gc
import importlib
import logging
import mmap
import os
import pickle
import signal
import socket
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.processes.channel import NOTE_BYTES, Channel
from prefect_ensemble.processes.output import Output
from prefect_ensemble.processes.signals import STOP_SIGNALS, shutting_down
from prefect_ensemble.processes.starts import Starts

_PRELOAD = ("prefect_ensemble.runtime.batches", "numpy.ma")


class Answer(NamedTuple):
    outcome: bytes
    """A pickle of the value and the error, which only the original caller need be able to load."""
    was_warned: bool
    starts: int


def command(function: str, *arguments: object) -> list[str]:
    """Calls a function of this module in a new interpreter, which finds what this one does."""
    path = [os.fspath(entry) for entry in sys.path]
    script = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; "
    return [sys.executable, "-c", f"{script}m.{function}(*{arguments!r})", *path]


def serve(descriptor: int, spawns: bool) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    at_the_end = contextlib.ExitStack()
    # Before any library registers its own, so that this is called last.
    atexit.register(at_the_end.close)
    for name in () if spawns else _PRELOAD:
        _load(name)
    with socket.socket(fileno=descriptor) as control:
        while (files := _next_request(control, spawns)) and os.fork():
            for file in files:
                os.close(file)
    if not files:
        os._exit(0)
    pipe, scratch, lifeline, *streams = files
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if child := os.fork():
        for file in (pipe, scratch, *streams):
            os.close(file)
        _keep(child, lifeline)
    os.close(lifeline)
    for standard, stream in enumerate(streams, 1):
        os.dup2(stream, standard)
        os.close(stream)
    if spawns:
        os.execv(sys.executable, command("work", pipe, scratch))
    own_files = _open_files()
    work(pipe, scratch)
    at_the_end.callback(_exit_quickly, own_files)


def _exit_quickly(own_files: set[tuple[int, int]]) -> None:
    """End without taking Python's modules apart, which would copy nearly every shared page.

    If the model has left a file open, only that would close it, so Python ends as usual.
    """
    logging.shutdown()
    if not own_files or _open_files() - own_files:
        return
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    ctypes.PyDLL(None).exit(0)  # unlike os._exit, it lets C and Fortran flush their output


def _open_files() -> set[tuple[int, int]]:
    """Give the device and the inode of each file that this process has open, if that is shown."""
    found = set()
    for entry in list(Path("/dev/fd").glob("*")):
        with contextlib.suppress(OSError):  # that of the listing itself is closed by now
            status = os.fstat(int(entry.name))
            found.add((status.st_dev, status.st_ino))
    return found


def _load(module: str) -> None:
    gc.disable()
    try:
        importlib.import_module(module)
    finally:
        # The collector would otherwise touch every imported object, and so copy it into each child.
        gc.freeze()
        gc.enable()


def _next_request(control: socket.socket, spawns: bool) -> list[int]:
    """Wait for the files of a new child. A line that comes before them names a module to load."""
    line = b""
    while True:
        byte, files, *_ = socket.recv_fds(control, 1, 5)
        if files or not byte:
            return files
        line += byte
        if byte == b"\n":
            with contextlib.suppress(Exception):  # the child that needs it will explain the fault
                if not spawns:
                    _load(line.decode().strip())
            line = b""


def _keep(child: int, lifeline: int) -> None:
    def obey() -> None:
        with contextlib.suppress(OSError):
            while os.read(lifeline, 1):
                os.kill(child, signal.SIGTERM)
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)

    threading.Thread(target=obey, daemon=True).start()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with contextlib.suppress(OSError):
        os.write(lifeline, b"%d" % code)
    os._exit(0)


def work(descriptor: int, scratch: int) -> None:
    """Answer calls until the pipe is closed."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: shutting_down.set())
    # A model that starts processes of its own expects to be able to end them.
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    for file in (descriptor, scratch):
        os.set_inheritable(file, False)
    os.lseek(scratch, NOTE_BYTES, os.SEEK_SET)
    faulthandler.enable(scratch, all_threads=False)
    pipe = Connection(descriptor)
    channel, output = Channel(pipe.send, mmap.mmap(scratch, NOTE_BYTES), scratch), Output(pipe.send)
    logging.basicConfig(level=logging.INFO, handlers=[output], format="%(message)s")
    sys.stdout = output
    with contextlib.suppress(EOFError, ConnectionError):
        environment, folder, sys.path[:] = pipe.recv()
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        while True:
            with Starts().counting() as starts:
                outcome = _attempt(pipe.recv_bytes(), channel)
            output.end_call()
            pipe.send(Answer(outcome, shutting_down.is_set(), starts.count))


def _attempt(packed: bytes, channel: Channel) -> bytes:
    try:
        return pickle.dumps((pickle.loads(packed)(channel), None))
    except EnsembleError as error:
        return pickle.dumps((None, error))
    except Exception as error:
        if type(error).__module__ != "builtins":  # the caller may lack its class
            return pickle.dumps((None, RuntimeError(traceback.format_exc())))
        error.add_note(traceback.format_exc())
        return pickle.dumps((None, error))
