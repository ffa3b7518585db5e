"""What Prefect offers no way to do: going on without a server, and lending a Dask client."""

import json
from collections.abc import Callable
from typing import Any

import httpx
from prefect._internal.concurrency.services import _active_services
from prefect.client.orchestration import SyncPrefectClient

Send = Callable[[httpx.Request], httpx.Response]


class _Intercepted(httpx.BaseTransport):
    def __init__(self, inner: httpx.BaseTransport, intercept: Callable[..., Any]) -> None:
        self._inner, self._intercept = inner, intercept

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        response: httpx.Response = self._intercept(request, self._inner.handle_request)
        return response


def intercept_requests(
    client: SyncPrefectClient, intercept: Callable[[httpx.Request, Send], httpx.Response]
) -> None:
    """For this one client, and below its own retries."""
    http: Any = client._client
    usual = type(http)._transport_for_url
    http._transport_for_url = lambda url: _Intercepted(usual(http, url), intercept)


def acceptance_of(request: httpx.Request) -> httpx.Response | None:
    """If the request proposes a flow run's state: the reply with which a server accepts that."""
    if not request.url.path.endswith("/set_state"):
        return None
    state = json.loads(request.content)["state"]
    reply = {"status": "ACCEPT", "state": state, "details": {"type": "accept_details"}}
    return httpx.Response(201, json=reply)


def discard_undelivered() -> None:
    """Prefect would try each waiting log line and event for a minute before the process ends."""
    for service in list(_active_services):
        if service._loop and service._task:
            service._loop.call_soon_threadsafe(service._task.cancel)


def lend_client(runner: Any, client: object) -> None:
    """Put a task runner's Dask client where `prefect_dask.get_dask_client` looks for it."""
    runner._client = client
