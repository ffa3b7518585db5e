"""What Prefect shows of the supervisor's work, and how it can stop that work."""

import contextlib
import logging
import queue
from collections.abc import Iterator
from concurrent.futures import Future, wait
from typing import Any

from prefect import get_run_logger
from prefect.context import FlowRunContext
from prefect.states import Crashed

from prefect_ensemble.engine.running.messages import Batch
from prefect_ensemble.integration.cancellation import Cancellation
from prefect_ensemble.integration.task_defaults import ensemble_task
from prefect_ensemble.processes.channel import Line
from prefect_ensemble.processes.child import WorkerDiedError
from prefect_ensemble.processes.output import show
from prefect_ensemble.runtime import events
from prefect_ensemble.runtime.batches import is_engines
from prefect_ensemble.runtime.threads import in_thread

_CLOSING_SECONDS = 10.0


@contextlib.contextmanager
def flow_listeners() -> Iterator[list[events.Listener]]:
    """Inside a flow: a task run for each batch, and an ear for Cancel."""
    task_runs = _TaskRuns()
    try:
        yield [task_runs, Cancellation()]
    finally:
        # For the last to record their ends while the flow run still exists.
        wait(task_runs.threads, _CLOSING_SECONDS)


def log_line(line: object) -> None:
    """Put what a model logs in the run's log, and what it prints too if the flow asks for that."""
    context = FlowRunContext.get()
    if isinstance(line, Line) and (line.logger or (context and context.log_prints)):
        get_run_logger().log(line.level or logging.INFO, "%s", line.text)
    else:
        show(line)


@ensemble_task("{batch.name}", name="run_batch", retry_delay_seconds=0, log_prints=False)
def _follow(batch: Batch, heard: queue.SimpleQueue[events.Event]) -> Any:
    """A batch that runs on a worker. The flow reports for it, so no worker needs the server."""
    while True:
        match heard.get():
            case events.BatchOutput(line=line) if not is_engines(line):
                log_line(line)
            case events.MemberFailed(member=member, error=text):
                get_run_logger().warning("Member %d failed. %s", member, text)
            case events.BatchEnded(error=None):
                return None
            case events.BatchEnded(error=WorkerDiedError() as death):
                return Crashed(message=str(death), data=death)
            case events.BatchEnded(error=BaseException() as error) | events.BatchRetrying(_, error):
                raise error


class _TaskRuns:
    def __init__(self) -> None:
        self._heard: dict[Batch, queue.SimpleQueue[events.Event]] = {}
        self.threads: list[Future[Any]] = []

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.BatchStarted):
            self._heard[event.batch] = queue.SimpleQueue()
            self.threads = [thread for thread in self.threads if not thread.done()]
            self.threads.append(in_thread(_follow, event.batch, self._heard[event.batch]))
        elif isinstance(event, events.BatchEnded):
            self._heard.pop(event.batch).put(event)
        elif not isinstance(event, events.Progress) and event.batch in self._heard:
            self._heard[event.batch].put(event)
