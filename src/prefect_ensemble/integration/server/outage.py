"""A flow that outlives its Prefect server.

Listeners soon give up a request to a server that is away. The flow's own thread needs the server
only once the members are stored; it then waits a while, and ends as it would have, unrecorded.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar

import httpx
from prefect import get_client
from prefect.context import FlowRunContext

from prefect_ensemble._compat.prefect import (
    Send,
    acceptance_of,
    discard_undelivered,
    intercept_requests,
    on_undelivered,
)
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.io.backoff import Backoff

PATIENCE_SECONDS = 35.0

_AWAY = (502, 503, 504)
_LISTENER_SECONDS = 10.0

logger = logging.getLogger(__name__)


class ServerLostError(EnsembleError):
    pass


class _Outage:
    def __init__(self, api: str) -> None:
        self._api, self._flow_thread = api, threading.get_ident()
        self.has_given_up, self.has_lost_records = False, threading.Event()

    def send(self, request: httpx.Request, send: Send) -> httpx.Response:
        is_flows, backoff = threading.get_ident() == self._flow_thread, Backoff(0.25, 2)
        deadline = time.monotonic() + (PATIENCE_SECONDS if is_flows else _LISTENER_SECONDS)
        while not self.has_given_up and (left := deadline - time.monotonic()) > 0:
            if response := _try(request, send, left):
                return response
            backoff.wait(deadline)
        if is_flows and not self.has_given_up:
            self.has_given_up = True
            logger.warning(
                "The Prefect server at %s does not answer, so it will show this run as unfinished. "
                "The store is not affected: `prefect-ensemble status` tells what it holds.",
                self._api,
            )
        if is_flows and (response := acceptance_of(request)):
            discard_undelivered()
            return response
        raise ServerLostError(f"The Prefect server at {self._api} does not answer.")


_current = ContextVar[_Outage | None]("outage", default=None)


@contextlib.contextmanager
def outliving_server() -> Iterator[None]:
    """Around a flow's function. It holds until the flow run's end, which comes after that."""
    context = FlowRunContext.get()
    outage = _Outage(str(context.client.api_url) if context else "")
    if context:
        _current.set(outage)
        intercept_requests(get_client(sync_client=True), _send)
    try:
        with on_undelivered(outage.has_lost_records.set):
            yield
    finally:
        if outage.has_lost_records.is_set() and not outage.has_given_up:
            logger.warning(
                "Some events or log lines did not reach the Prefect server, so it may lack task "
                "runs of this run, or show them as unfinished. The store is not affected. If the "
                "server was up all the time, check that your network lets websockets reach it."
            )


@contextlib.contextmanager
def confined_outage() -> Iterator[None]:
    """Around a flow's call, so that the flow which calls it is left as Prefect made it."""
    token = _current.set(None)
    try:
        yield
    finally:
        _current.reset(token)


def is_server_lost() -> bool:
    outage = _current.get()
    return outage is not None and outage.has_given_up


def _send(request: httpx.Request, send: Send) -> httpx.Response:
    if not (outage := _current.get()):
        return send(request)
    with on_undelivered(outage.has_lost_records.set):
        return outage.send(request, send)


def _try(request: httpx.Request, send: Send, seconds: float) -> httpx.Response | None:
    request.extensions["timeout"] = httpx.Timeout(seconds).as_dict()
    try:
        response = send(request)
        response.read()
    except httpx.TransportError:
        return None
    return None if response.status_code in _AWAY else response
