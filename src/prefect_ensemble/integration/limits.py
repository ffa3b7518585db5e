"""Concurrency limits on the tags of batches, which are the only reason to wait for the server."""

import contextlib
import logging
import time
from collections.abc import Callable
from typing import TypeVar

import httpx
from prefect import get_client
from prefect.concurrency.asyncio import ConcurrencySlotAcquisitionError
from prefect.context import TagsContext
from prefect.exceptions import ObjectNotFound

from prefect_ensemble._compat.prefect import declare_limits
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.processes.threads import in_thread

BATCH_TAG = "ensemble-batch"

_POLL_SECONDS = 5.0

Result = TypeVar("Result")
logger = logging.getLogger(__name__)


class BatchLimits:
    """Knows whether the batches are limited. As a listener, it hears of a limit set in mid-run.

    Prefect would ask the server before each task run that has a tag, so an absent server would
    stop the batches. Here the server's last answer stands until there is a new one.
    """

    def __init__(self) -> None:
        self._tags = {BATCH_TAG, *TagsContext.get().current_tags}
        self._limited: list[str] = []
        self._asked_at, self._has_warned = time.monotonic(), False
        self._first_answer = in_thread(self._ask)

    def __call__(self, progress: object) -> None:
        if time.monotonic() > self._asked_at + _POLL_SECONDS:
            self._ask()

    @property
    def are_set(self) -> bool:
        self._first_answer.result()
        return bool(self._limited)

    def declare(self) -> None:
        """Spare the next task run of another stage its question, as it has the user's tags too."""
        tags = TagsContext.get().current_tags
        if self._first_answer.done():
            declare_limits(tags, are_limited=not tags.isdisjoint(self._limited))

    def start(self, task_run: Callable[[], Result], is_wanted: Callable[[], bool]) -> Result | None:
        """Start a batch's task run, and start it again while a limit's server is away."""
        self._first_answer.result()
        while is_wanted():
            declare_limits(self._tags, are_limited=bool(self._limited))
            try:
                return task_run()
            except ConcurrencySlotAcquisitionError as error:
                self._wait_for_server(error)
        return None

    def _ask(self) -> None:
        with contextlib.suppress(Exception):  # whatever the fault, the last answer stands
            self._limited = sorted(filter(_has_limit, self._tags))
        self._asked_at = time.monotonic()

    def _wait_for_server(self, error: ConcurrencySlotAcquisitionError) -> None:
        cause, tags = error.__cause__, ", ".join(self._limited) or BATCH_TAG
        if isinstance(cause, httpx.HTTPStatusError) and cause.response.is_client_error:
            raise EnsembleError(
                f"The concurrency limit on the tag {tags} admits no batch. Raise it to at least 1, "
                f"and run the study again. {error}"
            ) from None
        if self._limited and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "The Prefect server does not answer, and it keeps the concurrency limit on the tag "
                "%s. No further batch starts until it is back.",
                tags,
            )
        time.sleep(_POLL_SECONDS * bool(self._limited))


def _has_limit(tag: str) -> bool:
    try:
        client = get_client(sync_client=True)
        return bool(client.read_global_concurrency_limit_by_name(f"tag:{tag}").active)
    except ObjectNotFound:
        return False
