"""How commands talk: results on standard output, and all else on standard error."""

import contextlib
import dataclasses
import json
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TextIO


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
    """Keep other libraries' logs off the terminal.

    Call it before Prefect is imported. Prefect's server still receives every line.
    """
    if not verbose:
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
        os.environ.setdefault("DASK_LOGGING__DISTRIBUTED", "critical")
        logging.raiseExceptions = False  # or Prefect prints a traceback when its server is away
        logger = logging.getLogger("prefect_ensemble")
        logger.handlers, logger.propagate = [_Console()], False
        logger.setLevel(logging.INFO)


@contextlib.contextmanager
def progress_bar(first: str) -> Iterator[Callable[[float, int], None]]:
    """Show a bar in a terminal, or a line now and then in a log. It starts by saying `first`."""
    from prefect_ensemble.runtime.progress import ProgressText

    describe = ProgressText()
    if not sys.stderr.isatty():
        print(f"{first}.", file=sys.stderr)
        yield _progress_lines(describe)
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
        task = bar.add_task(first, total=None)
        yield lambda done, total: bar.update(
            task, completed=done, total=total, description=describe(done, total)
        )


@contextlib.contextmanager
def showing_members() -> Iterator[None]:
    """Show the progress of the runs in this block, and let SIGTERM act as Ctrl-C."""
    from prefect_ensemble.runtime.events import listening, on_progress

    former = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with progress_bar("Setting up") as show, listening(on_progress(show)):
            yield
    except KeyboardInterrupt:
        raise KeyboardInterrupt("The same command finishes the job.") from None
    finally:
        signal.signal(signal.SIGTERM, former)


def _progress_lines(describe: Callable[[float, int], str]) -> Callable[[float, int], None]:
    due = 0.0

    def report(done: float, total: int) -> None:
        nonlocal due
        text = describe(done, total)
        if time.monotonic() >= due and done < total:
            due = time.monotonic() + 10
            print(text, file=sys.stderr)

    return report


def print_json(result: Any, results: TextIO) -> None:
    print(json.dumps(dataclasses.asdict(result), default=str), file=results)


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
