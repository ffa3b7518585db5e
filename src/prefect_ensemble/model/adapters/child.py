"""Running a command so that neither it nor anything that it starts outlives the caller."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

_TAIL_BYTES = 2000
_TAIL_LINES = 20
# It leads the command's process group, and its input ends when we do, even by SIGKILL.
_GUARD = "import os, signal; os.read(0, 1); os.killpg(0, signal.SIGKILL)"


def run_child(
    command: Sequence[str],
    log: Path,
    *,
    time_limit: float | None,
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
    stdin: Path | None = None,
) -> str | None:
    """How the command failed, as the end of a sentence, or None if it succeeded."""
    guard_command = [sys.executable, "-I", "-S", "-c", _GUARD]
    with (
        log.open("wb") as output,
        (stdin or Path(os.devnull)).open("rb") as source,
        subprocess.Popen(guard_command, stdin=subprocess.PIPE, process_group=0) as guard,
    ):
        try:
            code = subprocess.run(
                command,
                stdin=source,
                stdout=output,
                stderr=output,
                cwd=folder,
                env={**os.environ, **(environment or {})},
                timeout=time_limit,
                process_group=guard.pid,
            ).returncode
        except subprocess.TimeoutExpired:
            return f"ran for longer than its time limit of {time_limit:g} s"
        except OSError as error:
            return f"could not be started ({error.strerror})"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(guard.pid, signal.SIGKILL)
    if code < 0:
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"ended with exit code {code}" if code else None


def log_tail(log: Path) -> str:
    """A sentence with the last lines of a log, however long that is."""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _TAIL_BYTES, 0))
        lines = file.read().decode(errors="replace").strip().splitlines()[-_TAIL_LINES:]
    return "\n  ".join(["Its log ends:", *lines]) if lines else "It printed nothing."
