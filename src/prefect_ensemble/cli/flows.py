"""Starting a flow from the command line."""

import gc
import importlib
from typing import Any

from prefect_ensemble.cli import terminal
from prefect_ensemble.errors import EnsembleError, InputError


def call_flow(name: str, *arguments: Any, **named: Any) -> Any:
    """Call a flow of `prefect_ensemble.flows`, with a progress bar."""
    with terminal.showing_members():
        # Importing Prefect makes a million objects and no garbage.
        gc.disable()
        flow = getattr(importlib.import_module("prefect_ensemble.flows"), name)
        gc.freeze()
        gc.enable()

        from prefect.exceptions import CancelledRun, TerminationSignal
        from prefect.settings import PREFECT_API_URL

        flow.log_prints = False  # a model's prints belong in the terminal that started it
        try:
            return flow(*arguments, **named)
        except TerminationSignal:
            raise KeyboardInterrupt from None
        except CancelledRun as error:
            raise EnsembleError(str(error)) from None
        except Exception as error:
            if "Failed to reach API" not in str(error):
                raise
            raise InputError(
                f"No Prefect server answers at {PREFECT_API_URL.value()}. Start it with `prefect "
                "server start`, or unset PREFECT_API_URL to use a temporary one."
            ) from None
