"""The one loop that keeps an executor supplied, whether with members, scores or exports."""

import contextlib
import time
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any, Protocol

from prefect_ensemble.processes.channel import Call, Report
from prefect_ensemble.processes.child import WorkerLeftError
from prefect_ensemble.runtime.executors.executor import Executor, Needs

GRACE_SECONDS = 30.0
"""How long work that is under way may take to stop."""

_POLL_SECONDS = 0.5
_IDLE_SECONDS = 0.05


@dataclass(frozen=True)
class Submission:
    call: Call[Any]
    report: Report
    """Called from any thread, with what the call sends."""
    finish: Callable[[Future[Any]], None]
    """Called from the supervisor's, with the outcome. An error here ends the whole workload."""


class Workload(Protocol):
    @property
    def needs(self) -> Needs | None: ...

    @property
    def waiting(self) -> int:
        """How many more calls could run side by side."""

    def next(self, capacity: int) -> Submission | None: ...

    def stop(self) -> None:
        """Ask the calls that are under way to return soon."""


def supervise(workload: Workload, executor: Executor, extra_grace: float = 0) -> Generator[None]:
    """Run a workload, and yield whenever a call has ended, and at least twice a second.

    On an error, an interrupt or `close`, it waits for the calls that are under way. A second
    interrupt ends that wait.
    """
    running: dict[Future[Any], Submission] = {}

    def collect() -> None:
        if not running:
            time.sleep(_IDLE_SECONDS)
        for outcome in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
            running.pop(outcome).finish(outcome)

    with executor.serving(workload.needs):
        try:
            while workload.waiting or running:
                capacity = executor.refresh(workload.waiting + len(running))
                while executor.has_room() and (submission := workload.next(capacity)):
                    running[executor.submit(submission.call, submission.report)] = submission
                collect()
                yield
        except BaseException:
            deadline = time.monotonic() + GRACE_SECONDS + extra_grace
            if running:
                workload.stop()
            while running and time.monotonic() < deadline:
                with contextlib.suppress(Exception):
                    collect()
            raise
        finally:
            abandoned = Future[Any]()
            abandoned.set_exception(WorkerLeftError("The run ended before this part of it did."))
            for submission in running.values():
                with contextlib.suppress(Exception):
                    submission.finish(abandoned)
