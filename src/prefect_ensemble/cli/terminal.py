"""How commands talk: results on standard output, and all else on standard error."""

import contextlib
import logging
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TextIO

from prefect_ensemble.io.durations import spell_duration


@contextlib.contextmanager
def results_only() -> Iterator[TextIO]:
    """Yield standard output, and send there nothing that a model or a worker prints."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w") as results:
        os.dup2(2, 1)
        try:
            yield results
        finally:
            sys.stdout.flush()
            os.dup2(results.fileno(), 1)


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because a progress bar replaces the stream while it shows.
        print(record.getMessage(), file=sys.stderr)


def show_own_logs_only(verbose: bool = False) -> None:
    """Call before Prefect is imported. Its server still receives every line."""
    if not verbose:
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
        os.environ.setdefault("DASK_LOGGING__DISTRIBUTED", "critical")
        logger = logging.getLogger("prefect_ensemble")
        logger.handlers, logger.propagate = [_Console()], False
        logger.setLevel(logging.INFO)


@contextlib.contextmanager
def progress_bar(first: str) -> Iterator[Callable[[float, int], None]]:
    """A bar in a terminal; in a log file, a line now and then. It begins by saying `first`."""
    if not sys.stderr.isatty():
        print(f"{first}.", file=sys.stderr)
        yield _progress_lines()
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
    ) as bar:
        task, describe = bar.add_task(first, total=None), _describer()
        yield lambda done, total: bar.update(
            task, completed=done, total=total, description=describe(done, total)
        )


def _progress_lines() -> Callable[[float, int], None]:
    describe, due = _describer(), 0.0

    def report(done: float, total: int) -> None:
        nonlocal due
        text = describe(done, total)
        if time.monotonic() >= due and done < total:
            due = time.monotonic() + 10
            print(text, file=sys.stderr)

    return report


def _describer() -> Callable[[float, int], str]:
    started, done_then, latest = 0.0, 0.0, math.inf

    def describe(done: float, total: int) -> str:
        nonlocal started, done_then, latest
        if done < latest:  # the first report, or that of a calibration's next round
            started, done_then = time.monotonic(), done
        latest = done
        text = f"{int(done):,} of {total:,} members"
        if done == done_then:
            return text
        left = (time.monotonic() - started) * (total - done) / (done - done_then)
        return f"{text}, about {spell_duration(left)} left" if left >= 1 else text

    return describe


def size(count: float) -> str:
    for unit, length in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= length:
            return f"{count / length:,.1f} {unit}"
    return f"{count:.0f} B"


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
