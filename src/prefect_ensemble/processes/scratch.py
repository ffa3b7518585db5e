"""A temporary folder that goes even if this process is killed."""

import atexit
import contextlib
import functools
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

# Its input ends when we do. Our children may then write for a moment longer.
_JANITOR = 'read -r _; rm -rf -- "$0" || { sleep 2; rm -rf -- "$0"; }'


@contextlib.contextmanager
def scratch_folder(prefix: str) -> Iterator[Path]:
    folder = tempfile.mkdtemp(prefix=prefix)
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        ["/bin/sh", "-c", _JANITOR, folder],
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        start_new_session=True,
    ) as janitor:
        try:
            yield Path(folder)
        finally:
            # With a line, as a process that was forked meanwhile may hold the pipe open.
            janitor.communicate(b"\n")


def process_folder() -> Path:
    """Return a folder that lasts as long as this process, to hold many short-lived ones."""
    return _lasting_folder(os.getpid(), tempfile.gettempdir())


@functools.cache
def _lasting_folder(process: int, parent: str) -> Path:
    stack = contextlib.ExitStack()
    atexit.register(lambda: stack.close() if os.getpid() == process else None)  # not in a fork
    return stack.enter_context(scratch_folder("ensemble-members-"))
