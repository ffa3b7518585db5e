"""Hearing Cancel, and waiting in a way that it can end."""

import contextlib
import time

from prefect import get_client
from prefect.context import FlowRunContext

from prefect_ensemble.errors import RunCancelledError
from prefect_ensemble.store.lease import wait_until_free
from prefect_ensemble.store.place import Place

_POLL_SECONDS = 2.0


class Cancellation:
    """Prefect stops only the runs that a deployment started; one from a script has to ask.

    Call it as often as you like, or use it as a listener.
    """

    def __init__(self) -> None:
        self._asked_at = time.monotonic()

    def __call__(self, event: object = None) -> None:
        if time.monotonic() > self._asked_at + _POLL_SECONDS:
            raise_if_cancelled()
            self._asked_at = time.monotonic()


def raise_if_cancelled() -> None:
    context, state = FlowRunContext.get(), None
    if context and context.flow_run:
        # A server that is away is no reason to stop computing.
        with contextlib.suppress(Exception):
            state = get_client(sync_client=True).read_flow_run(context.flow_run.id).state
    if state and (state.is_cancelling() or state.is_cancelled()):
        raise RunCancelledError("The run was cancelled. Run it again to resume.")


def wait_for(place: Place) -> None:
    """Wait until no other run holds a store.

    The flow itself must do this, since Prefect takes a cancelled task for one that crashed.
    """
    wait_until_free(place, meanwhile=Cancellation())
