"""A Prefect server for the length of one run, where none is configured."""

import contextlib
import logging
import time
from collections.abc import Iterator

import httpx
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_URL,
    get_current_settings,
    temporary_settings,
)

from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.integration.drawing import prepare_to_draw
from prefect_ensemble.integration.server.temporary import TemporaryServer, take_server_ahead
from prefect_ensemble.processes.threads import in_thread

logger = logging.getLogger("prefect_ensemble")
_START_SECONDS = 600
# Task runs reach the database through a queue in the server's memory.
_FLUSH_SECONDS = 0.3


@contextlib.contextmanager
def some_server() -> Iterator[None]:
    is_needed = not (FlowRunContext.get() or PREFECT_API_URL.value())
    server = take_server_ahead(is_needed=is_needed)
    if not is_needed:
        yield
        return
    logger.warning(
        "No Prefect server is configured, so a temporary one is starting. To save that time, keep "
        "`prefect server start` running and set PREFECT_API_URL=http://127.0.0.1:4200/api."
    )
    settings = get_current_settings().to_environment_variables(exclude_unset=True)
    server = server or TemporaryServer(settings)
    with (
        contextlib.closing(server),
        temporary_settings({PREFECT_API_URL: server.api, PREFECT_API_AUTH_STRING: server.password}),
    ):
        starting = in_thread(_wait_for, server.api)
        prepare_to_draw()
        starting.result()
        try:
            yield
        finally:
            APILogWorker.drain_all()
            EventsWorker.drain_all()
            time.sleep(_FLUSH_SECONDS)


def _wait_for(api: str) -> None:
    try:
        httpx.get(f"{api}/health", timeout=_START_SECONDS, trust_env=False).raise_for_status()
    except httpx.HTTPError:
        raise EnsembleError(
            "The temporary Prefect server did not start. Run `prefect server start` to see why."
        ) from None
