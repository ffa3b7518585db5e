"""What the commands that run members or start a flow share."""

import argparse
import atexit
import contextlib
import gc
import importlib
from collections.abc import Iterator
from typing import Any, TextIO

from prefect_ensemble.cli import terminal
from prefect_ensemble.cli.arguments import add_json, add_study
from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.integration.server.temporary import server_ahead
from prefect_ensemble.processes.child import warm_up


def add_run_options(parser: argparse.ArgumentParser) -> None:
    add_study(parser)
    parser.add_argument(
        "--overwrite", action="store_true", help="start again, whatever the store holds"
    )
    parser.add_argument(
        "--accept-change",
        action="store_true",
        help="go on after a change that cannot affect the results, and record it",
    )
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="show the logs of Prefect and other libraries"
    )
    add_json(parser)


def check_workers(arguments: argparse.Namespace) -> None:
    if arguments.workers is not None and arguments.workers < 1:
        raise InputError(f"--workers cannot be {arguments.workers}. Give at least 1.")


@contextlib.contextmanager
def running(arguments: argparse.Namespace, *, is_flow: bool) -> Iterator[TextIO]:
    """Yield the stream for results. The workers and any server load while the study is read."""
    terminal.show_own_logs_only(arguments.verbose)
    # Imports make many objects and no garbage. Collecting is a twentieth of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    with terminal.results_only() as results:
        warm_up()
        with server_ahead() if is_flow else contextlib.nullcontext():
            yield results


def call_flow(name: str, *arguments: Any, **named: Any) -> Any:
    """Call a flow of `prefect_ensemble.flows`, with a progress bar."""
    with terminal.showing_members():
        # Importing Prefect makes a million objects and no garbage.
        gc.disable()
        flow = getattr(importlib.import_module("prefect_ensemble.flows"), name)
        gc.freeze()
        gc.enable()

        from httpx import HTTPError
        from prefect.exceptions import CancelledRun, TerminationSignal
        from prefect.settings import PREFECT_API_URL

        flow.log_prints = False  # a model's prints belong in the terminal that started it
        try:
            return flow(*arguments, **named)
        except TerminationSignal:
            raise KeyboardInterrupt from None
        except CancelledRun as error:
            raise EnsembleError(str(error)) from None
        except RuntimeError as error:
            if not isinstance(error.__cause__, HTTPError):
                raise
            raise InputError(
                f"No Prefect server answers at {PREFECT_API_URL.value()}. Start it with `prefect "
                "server start`, or unset PREFECT_API_URL to use a temporary one."
            ) from None
