"""What Prefect offers no way to do: going on without a server, and lending a Dask client."""

import asyncio
import concurrent.futures
import contextlib
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import httpx
import prefect
from prefect._internal.concurrency.services import _active_services
from prefect.client.orchestration import SyncPrefectClient
from prefect.concurrency import services

Send = Callable[[httpx.Request], httpx.Response]
_ENDING_SECONDS = 2.0
_DELIVERY_LOGGERS = ("prefect._internal.concurrency", "prefect.events.clients")
_UNDELIVERED = re.compile(r"Service '(Events|APILog)Worker' failed|Unable to connect to")


class _Intercepted(httpx.BaseTransport):
    def __init__(self, inner: httpx.BaseTransport, intercept: Callable[..., Any]) -> None:
        self._inner, self._intercept = inner, intercept

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        response: httpx.Response = self._intercept(request, self._inner.handle_request)
        return response


def intercept_requests(
    client: SyncPrefectClient, intercept: Callable[[httpx.Request, Send], httpx.Response]
) -> None:
    """Pass each request of one client through `intercept`, below the client's own retries."""
    http: Any = client._client
    usual = type(http)._transport_for_url
    http._transport_for_url = lambda url: _Intercepted(usual(http, url), intercept)


def acceptance_of(request: httpx.Request) -> httpx.Response | None:
    """Return the reply with which a server accepts a flow run's state, if one is proposed."""
    if not request.url.path.endswith("/set_state"):
        return None
    state = json.loads(request.content)["state"]
    reply = {"status": "ACCEPT", "state": state, "details": {"type": "accept_details"}}
    return httpx.Response(201, json=reply)


def discard_undelivered() -> None:
    """Drop the log lines and events that are waiting to be sent.

    Prefect would try each for a minute before the process ends.
    """
    ends = []
    for service in list(_active_services):
        if service._loop and service._task and service._done_event:
            ending = _cancel(service._task, service._done_event)
            ends.append(asyncio.run_coroutine_threadsafe(ending, service._loop))
    concurrent.futures.wait(ends, _ENDING_SECONDS)


async def _cancel(task: asyncio.Task[Any], done: asyncio.Event) -> None:
    """Again and again, because closing a websocket waits for the server too."""
    while not done.is_set() and task.cancel():
        await asyncio.sleep(0.05)


@contextlib.contextmanager
def on_undelivered(note: Callable[[], object]) -> Iterator[None]:
    """Inside this block, call `note` in place of Prefect's error for each lost event or log line.

    In Prefect's debug mode those errors have tracebacks, and are left as they are.
    """

    def is_shown(record: logging.LogRecord) -> bool:
        is_plain_fault = record.levelno >= logging.WARNING and not record.exc_info
        if not (is_plain_fault and _UNDELIVERED.match(record.getMessage())):
            return True
        note()
        return False

    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, _DELIVERY_LOGGERS):
            logger.addFilter(is_shown)
            stack.callback(logger.removeFilter, is_shown)
        yield


def declare_limits(tags: Iterable[str], *, are_limited: bool) -> None:
    """Tell the next task run with these tags whether it has to ask the server for a slot."""
    names = frozenset(f"tag:{tag}" for tag in tags)
    with services._cache_lock:
        services._no_limits_cache[names] = not are_limited


def lend_client(runner: Any, client: object) -> None:
    """Put a task runner's Dask client where `prefect_dask.get_dask_client` looks for it."""
    runner._client = client


def has_source(flow: Any) -> bool:
    """Tell whether a flow came from `from_source`, and so knows its entry point."""
    return flow._storage is not None


def is_suggested_name(name: str) -> bool:
    """Tell whether the UI's Custom run form could have suggested a name, such as Sleek-Otter.

    Only the form's own script has its words. Without that, every name counts as typed.
    """
    adjective, _, animal = name.partition("-")
    if not (adjective.istitle() and animal[:1].isupper() and "." not in animal):
        return False
    scripts = Path(prefect.__file__).parent.glob("server/ui-v2/assets/deployment_._id.run-*.js")
    texts = (script.read_text(encoding="utf-8") for script in scripts)
    return any(f"`{adjective}`" in text and f".{animal}." in text for text in texts)
