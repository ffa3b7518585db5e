"""A temporary folder that goes even if this process is killed."""

import contextlib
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
