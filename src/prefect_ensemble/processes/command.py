"""Running a command so that neither it nor anything that it starts outlives the caller."""

import contextlib
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from prefect_ensemble.processes.signals import describe_exit

_POLL_SECONDS = 0.25
_TAIL_BYTES = 2000
_TAIL_LINES = 20
# It leads the command's process group, and its input ends when we do, even by SIGKILL.
_GUARD = (
    "import os, signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); "
    "os.read(0, 1); os.killpg(0, signal.SIGKILL)"
)


@contextlib.contextmanager
def guarded(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start a command as `Popen` does. Ctrl-C does not reach it; the end of the block kills it."""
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
    attend: Callable[[int], None] | None = None,
    grace: float = 0,
) -> str | None:
    """Run a command. Returns how it failed, as the end of a sentence, or None if it succeeded.

    `attend` is called with its process id a few times a second, and may raise to end it. A command
    that is ended early gets SIGTERM, and `grace` seconds before it is killed.
    """
    with contextlib.ExitStack() as stack:
        output = stack.enter_context(log.open("wb"))
        source = stack.enter_context((stdin or Path(os.devnull)).open("rb"))
        streams = {"stdin": source, "stdout": output, "stderr": output}
        variables = {**os.environ, **(environment or {})}
        try:
            process = stack.enter_context(guarded(command, cwd=folder, env=variables, **streams))
        except OSError as error:
            return f"could not be started ({error.strerror})"
        try:
            code = _wait(process, time_limit, attend)
        finally:
            if grace and process.poll() is None:
                _terminate(process, grace)
    if code is None:
        return f"ran for longer than its time limit of {time_limit:g} s"
    return describe_exit(code) if code else None


def files_being_written(pid: int) -> set[Path]:
    """Return the files that a process, or any that it started, has open for writing."""
    found = set[Path]()
    for process in _family(pid):
        with contextlib.suppress(psutil.Error):
            # Only Linux tells the mode.
            files = process.open_files()
            found |= {Path(each.path) for each in files if getattr(each, "mode", "w") != "r"}
    return found


def _wait(
    process: subprocess.Popen[bytes], time_limit: float | None, attend: Callable[[int], None] | None
) -> int | None:
    """Return the exit code, or None once the time is up."""
    if time_limit is None and attend is None:
        return process.wait()
    deadline = time.monotonic() + (time_limit or math.inf)
    while (left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(min(left, _POLL_SECONDS))
        if attend:
            attend(process.pid)
    return process.poll()


def _terminate(process: subprocess.Popen[bytes], grace: float) -> None:
    """Wait for all that it started too: a wrapper script ends at once, while its solver writes."""
    family, deadline = _family(process.pid), time.monotonic() + grace
    with contextlib.suppress(ProcessLookupError):
        os.killpg(os.getpgid(process.pid), signal.SIGTERM)
    while any(map(_is_alive, family)) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS / 10)


def _family(pid: int) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    return []


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False


def log_tail(log: Path) -> str:
    """Return a sentence with the last lines of a log, however long that is."""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _TAIL_BYTES, 0))
        lines = file.read().decode(errors="replace").strip().splitlines()[-_TAIL_LINES:]
    return "\n  ".join(["Its log ends:", *lines]) if lines else "It printed nothing."
