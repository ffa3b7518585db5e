"""A Prefect server for the length of one run, where none is configured.

Prefect's own temporary server outlives a killed flow, gives up on a slow first start, and checks
its database every time. This one is the same application on the same database, without those.
Other accounts on the machine can reach its port, so it has a password that only this run knows.
"""

import contextlib
import logging
import os
import secrets
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path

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
from prefect_ensemble.processes.command import guarded

logger = logging.getLogger("prefect_ensemble")
_START_SECONDS = 600
# Task runs reach the database through a queue in the server's memory.
_FLUSH_SECONDS = 0.3


@contextlib.contextmanager
def some_server() -> Iterator[None]:
    if FlowRunContext.get() or PREFECT_API_URL.value():
        yield
        return
    logger.warning(
        "No Prefect server is configured, so a temporary one is starting. To save that time, keep "
        "`prefect server start` running and set PREFECT_API_URL=http://127.0.0.1:4200/api."
    )
    password = f"ensemble:{secrets.token_urlsafe()}"
    with (
        _temporary_server(password) as api,
        temporary_settings({PREFECT_API_URL: api, PREFECT_API_AUTH_STRING: password}),
    ):
        try:
            yield
        finally:
            APILogWorker.drain_all()
            EventsWorker.drain_all()
            time.sleep(_FLUSH_SECONDS)


@contextlib.contextmanager
def _temporary_server(password: str) -> Iterator[str]:
    settings = get_current_settings().to_environment_variables(exclude_unset=True)
    settings |= dict.fromkeys(
        ("PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_AUTH_STRING"), password
    )
    # As a script: importing it from this package would load Prefect too early.
    command = [sys.executable, "-P", str(Path(__file__).with_name("process.py"))]
    with contextlib.ExitStack() as stack:
        # Listening already, so that the first request simply waits until the server is up.
        with socket.create_server(("127.0.0.1", 0)) as listener:
            api, file = f"http://127.0.0.1:{listener.getsockname()[1]}/api", listener.fileno()
            server = guarded([*command, str(file)], pass_fds=[file], env=os.environ | settings)
            stack.enter_context(server)
        try:
            httpx.get(f"{api}/health", timeout=_START_SECONDS, trust_env=False).raise_for_status()
        except httpx.HTTPError:
            raise EnsembleError(
                "The temporary Prefect server did not start. Run `prefect server start` to see why."
            ) from None
        yield api
