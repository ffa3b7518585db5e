"""Telling Prefect of task runs whose workers died, which would show as Running for ever."""

import contextlib
import time
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import PrefectException
from prefect.states import Crashed

_PATIENCE_SECONDS = 60.0
_LAST_CHANCE_SECONDS = 3.0
_PAUSE_SECONDS = 0.25


class CrashReports:
    """A task run reaches the server some time after it starts, or never: a report is repeated."""

    def __init__(self, client: SyncPrefectClient) -> None:
        self._client = client
        self._unsent: dict[UUID, tuple[str, float]] = {}

    def add(self, task_run_id: UUID | None, why: str) -> None:
        if task_run_id:
            self._unsent[task_run_id] = why, time.monotonic() + _PATIENCE_SECONDS

    def send(self) -> None:
        for task_run_id, (why, deadline) in list(self._unsent.items()):
            if self._is_accepted(task_run_id, why) or time.monotonic() > deadline:
                del self._unsent[task_run_id]

    def finish(self) -> None:
        deadline = time.monotonic() + _LAST_CHANCE_SECONDS
        self.send()
        while self._unsent and time.monotonic() < deadline:
            time.sleep(_PAUSE_SECONDS)
            self.send()

    def _is_accepted(self, task_run_id: UUID, why: str) -> bool:
        with contextlib.suppress(PrefectException, httpx.HTTPError):
            self._client.set_task_run_state(task_run_id, Crashed(message=why), force=True)
            return True
        return False
