"""The progress bar that the Prefect UI shows."""

import contextlib
import time
from collections.abc import Iterator
from typing import cast
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact

from prefect_ensemble.engine.run import Run
from prefect_ensemble.integration.progress import Listener
from prefect_ensemble.integration.reports.markdown import artifact_key, escape
from prefect_ensemble.io.durations import spell_duration

_UPDATE_SECONDS = (2.0, 10.0)
"""At first, and in a long run. The server may well share the workers' cores."""


@contextlib.contextmanager
def progress_artifact(run: Run) -> Iterator[Listener]:
    """A listener for `run_batches`. The bar of a run that is cut short stays where it got to."""
    bar = _Bar(run.study.name)
    try:
        yield bar.advance
    finally:
        bar.close()


class _Bar:
    def __init__(self, name: str) -> None:
        self._name = name
        self._id: UUID | None = None
        self._started = self._due = 0.0
        self._done, self._total = 0.0, 0

    def advance(self, done: float, total: int) -> None:
        now = time.monotonic()
        self._done, self._total, self._started = done, total, self._started or now
        if now >= self._due and done < total:
            soonest, latest = _UPDATE_SECONDS
            self._due = now + min(max((now - self._started) / 4, soonest), latest)
            self._show(time_left(done, total, now - self._started))

    def close(self) -> None:
        if self._total:
            self._show("done" if self._done >= self._total else "stopped")

    def _show(self, outlook: str) -> None:
        percent = round(100 * self._done / self._total, 1)
        text = escape(f"{int(self._done):,} of {self._total:,} members, {outlook}")
        # A server that is briefly away is no reason to stop computing.
        with contextlib.suppress(Exception):
            if self._id:
                update_progress_artifact(self._id, percent, text)
            else:
                key = artifact_key(self._name, "progress")
                self._id = cast(UUID, create_progress_artifact(percent, key, text))


def time_left(done: float, total: int, elapsed: float) -> str:
    if not done or not elapsed:
        return "starting"
    return f"about {spell_duration(max(elapsed * (total / done - 1), 1))} left"
