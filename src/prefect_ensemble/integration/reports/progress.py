"""The progress bar that the Prefect UI shows."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import cast
from uuid import UUID

from prefect import get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact

from prefect_ensemble.integration.reports.artifacts import is_retry, withdraw
from prefect_ensemble.integration.reports.markdown import artifact_key, escape
from prefect_ensemble.io.backoff import Backoff
from prefect_ensemble.runtime.events import Progress, listening
from prefect_ensemble.runtime.progress import ProgressText

_UPDATE_SECONDS = (2.0, 10.0)
"""At first, and in a long run. The server may well share the workers' cores."""
_LOG_SECONDS = (10.0, 300.0)
"""The UI shows new log lines as they come, but an artifact only when the page is loaded again."""


@contextlib.contextmanager
def progress_artifact(study_name: str) -> Iterator[None]:
    """For the run inside this block. If that is cut short, the bar shows what the store has."""
    bar = _Bar(study_name)
    try:
        with listening(bar):
            yield
    finally:
        if (last := bar.latest) and last.ended < last.total:
            text = f"{last.ended:,} of {last.total:,} members, stopped"
            bar.show(last.ended, last.total, text)
            get_run_logger().info("Progress: %s.", text)


class _Bar:
    def __init__(self, name: str) -> None:
        self._name, self._describe = name, ProgressText()
        self._id: UUID | None = None
        # Each round of a search reports from its own thread, which a slow server makes overlap.
        self._lock, self._has_tried = threading.Lock(), is_retry()
        self._pauses, self._due = Backoff(*_UPDATE_SECONDS, growth=1.25), 0.0
        self._log_pauses = Backoff(*_LOG_SECONDS, growth=1.25)
        self._log_due = time.monotonic() + self._log_pauses.advance()
        self.latest: Progress | None = None

    def __call__(self, event: Progress) -> None:
        now, text = time.monotonic(), self._describe(event.done, event.total)
        has_moved, self.latest = event != self.latest, event
        if has_moved and event.ended == event.total:
            self.show(event.done, event.total, f"{text}, done")
        elif has_moved and now >= self._due:
            self._due = now + self._pauses.advance()
            self.show(event.done, event.total, text)
        if now >= self._log_due and event.ended < event.total:
            self._log_due = now + self._log_pauses.advance()
            get_run_logger().info("Progress: %s.", text)

    def show(self, done: float, total: int, text: str) -> None:
        percent = round(100 * done / total, 1)
        # A server that is away is no reason to stop computing.
        with self._lock, contextlib.suppress(Exception):
            if self._id:
                update_progress_artifact(self._id, percent, escape(text))
            else:
                # A request that timed out may have made a card all the same.
                has_others, self._has_tried = self._has_tried, True
                key = artifact_key(self._name, "progress")
                self._id = cast(UUID, create_progress_artifact(percent, key, escape(text)))
                if has_others:
                    withdraw(self._name, "progress", self._id)
