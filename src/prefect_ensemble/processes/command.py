"""Running a command so that neither it nor anything that it starts outlives the caller."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from prefect_ensemble.processes.signals import describe_exit

_TAIL_BYTES = 2000
_TAIL_LINES = 20
# It leads the command's process group, and its input ends when we do, even by SIGKILL.
_GUARD = "import os, signal; os.read(0, 1); os.killpg(0, signal.SIGKILL)"


@contextlib.contextmanager
def guarded(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """As `subprocess.Popen`. Ctrl-C does not reach the command; the end of the block kills it."""
    guard_command = [sys.executable, "-I", "-S", "-c", _GUARD]
    options.setdefault("stdin", subprocess.DEVNULL)
    with (
        subprocess.Popen(guard_command, stdin=subprocess.PIPE, process_group=0) as guard,
        subprocess.Popen(command, process_group=guard.pid, **options) as process,
    ):
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(guard.pid, signal.SIGKILL)


def run_command(
    command: Sequence[str],
    log: Path,
    *,
    time_limit: float | None,
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
    stdin: Path | None = None,
) -> str | None:
    """How the command failed, as the end of a sentence, or None if it succeeded."""
    with log.open("wb") as output, (stdin or Path(os.devnull)).open("rb") as source:
        streams = {"stdin": source, "stdout": output, "stderr": output}
        variables = {**os.environ, **(environment or {})}
        try:
            with guarded(command, cwd=folder, env=variables, **streams) as process:
                code = process.wait(time_limit)
        except subprocess.TimeoutExpired:
            return f"ran for longer than its time limit of {time_limit:g} s"
        except OSError as error:
            return f"could not be started ({error.strerror})"
    return describe_exit(code) if code else None


def log_tail(log: Path) -> str:
    """A sentence with the last lines of a log, however long that is."""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _TAIL_BYTES, 0))
        lines = file.read().decode(errors="replace").strip().splitlines()[-_TAIL_LINES:]
    return "\n  ".join(["Its log ends:", *lines]) if lines else "It printed nothing."
