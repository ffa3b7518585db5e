"""The stages of a run as Prefect tasks."""

import contextlib
import logging
import queue
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from typing import Any

from prefect.states import Completed, Crashed

from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.engine.planning.decision import decide
from prefect_ensemble.engine.planning.revision import Revision
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.running.messages import BatchResult
from prefect_ensemble.engine.summary import Summary
from prefect_ensemble.integration.cancellation import Cancellation, wait_for
from prefect_ensemble.integration.limits import BATCH_TAG, BatchLimits
from prefect_ensemble.integration.logs import log_line, log_within
from prefect_ensemble.integration.rate_limits import FAILURE_LINES, may_record_task_run
from prefect_ensemble.integration.task_defaults import ensemble_task
from prefect_ensemble.integration.task_runner import flow_executor
from prefect_ensemble.processes.child import WorkerDiedError
from prefect_ensemble.processes.threads import in_thread
from prefect_ensemble.runtime.attempts import Assignment
from prefect_ensemble.runtime.events import Listener
from prefect_ensemble.runtime.executors.executor import Executor
from prefect_ensemble.runtime.stages import Stages, with_retries
from prefect_ensemble.store.place import Place
from prefect_ensemble.study.study import Study
from prefect_ensemble.tasks import store

CHEAP_ROUND_SECONDS = 10.0
"""A round that is over sooner would spend a good part of its time on recording task runs."""

_POLL_SECONDS = 0.5


class _BatchRun:
    """An assignment, with the outcome of its latest attempt."""

    def __init__(self, assignment: Assignment) -> None:
        self.assignment, self.name = assignment, assignment.batch.name
        self.outcome: Future[BatchResult] | None = None


# Prefect's way of logging prints patches a global, which several threads cannot share.
@ensemble_task("{batch.name}", name="run_batch", tags=[BATCH_TAG], log_prints=False)
def _run_batch(batch: _BatchRun) -> Any:
    """Submit a batch to its Dask worker, wait for it, and log what the model says there.

    This runs in the flow's process, so a worker needs neither Prefect nor its server.
    """
    outcome = _attend(batch)
    if isinstance(death := outcome.exception(), WorkerDiedError):
        # No retry: its members may have to be parted, so they return in new batches.
        return Crashed(message=str(death), data=death)
    outcome.result()
    return None


def _attend(batch: _BatchRun) -> Future[BatchResult]:
    """Make one attempt, and log what it says until it ends."""
    heard = queue.SimpleQueue[object]()
    batch.assignment.show = heard.put
    batch.outcome = outcome = in_thread(batch.assignment.attempt)
    outcome.add_done_callback(heard.put)
    for line in iter(heard.get, outcome):
        log_line(line)
    for member, text in ({} if outcome.exception() else outcome.result().failures).items():
        log_within(FAILURE_LINES, logging.WARNING, f"Member {member} failed. {text}")
    return outcome


@ensemble_task("{run.study.name}: {run.cached} finished members")
def cached_members(run: Run) -> Any:
    return Completed(name="Cached", message="These members are already in the store.")


class BatchTaskStages(Stages):
    """A run whose batches are task runs, and which hears Cancel. Its other stages are plain."""

    def __init__(self, executor: Executor, listeners: Sequence[Listener] = ()) -> None:
        self._limits = BatchLimits()
        super().__init__(executor, [*listeners, Cancellation(), self._limits])

    def run_batch(self, assignment: Assignment) -> BatchResult:
        batch = _BatchRun(assignment)
        while not (may_record_task_run() or assignment.is_withdrawn):
            if not self._limits.are_set:
                return self._without_task_run(batch)
            time.sleep(_POLL_SECONDS)  # only a task run can take one of a limit's slots
        # In a thread, because nothing interrupts a task run that waits for a slot.
        task_run = in_thread(
            self._limits.start, lambda: _run_batch(batch), lambda: not assignment.is_withdrawn
        )
        while not (wait([task_run], _POLL_SECONDS).done or assignment.is_withdrawn):
            pass
        if batch.outcome:  # it counts even if the server was then not told of it
            return batch.outcome.result()
        if not assignment.is_withdrawn:
            task_run.result()
        return BatchResult(unfinished=assignment.batch.blocks)

    def _without_task_run(self, batch: _BatchRun) -> BatchResult:
        """Run a batch as part of the flow itself, which gets its log."""
        return with_retries(lambda: _attend(batch).result())


class TaskStages(BatchTaskStages):
    """A run whose every stage is a task run."""

    def set_up(self, setup: Setup) -> Revision:
        return decide(store.set_up(setup))

    def create_store(self, setup: Setup, wait: bool, keeps_state: bool) -> Run:
        if wait:
            wait_for(setup.place)
        return store.create_store(setup, wait, keeps_state)

    def run_batches(self, run: Run) -> None:
        if run.cached:
            cached_members(run)
        super().run_batches(run)

    def write_results(self, run: Run, results: list[BatchResult]) -> None:
        self._limits.declare()
        (store.write_results if may_record_task_run() else super().write_results)(run, results)

    def archive_checkpoints(self, run: Run) -> None:
        self._limits.declare()
        store.archive_checkpoints(run)

    def finalize_store(self, run: Run) -> Summary:
        self._limits.declare()
        return store.finalize_store(run)


class RoundStages(TaskStages):
    """The rounds of a search. After a cheap round, only the next one's batches are task runs."""

    def __init__(self, executor: Executor) -> None:
        super().__init__(executor)
        self._cheap_stages, self._was_cheap = BatchTaskStages(executor), False

    def run(self, setup: Setup, *, wait: bool = False, keeps_state: bool = True) -> Summary:
        started, run = time.monotonic(), self._cheap_stages.run if self._was_cheap else super().run
        summary = run(setup, wait=wait, keeps_state=keeps_state)
        self._was_cheap = time.monotonic() - started < CHEAP_ROUND_SECONDS
        return summary

    def finalize_store(self, run: Run) -> Summary:
        """Count the members. A round is no asset: the search records its result as one."""
        return run.summary()


@contextlib.contextmanager
def flow_runner(study: Study, place: Place) -> Iterator[AnalysisRunner]:
    """Give an analysis of the store at `place` the flow's cluster, and tasks for its runs."""
    with flow_executor(study.located_cluster) as executor:
        yield AnalysisRunner(executor, place, RoundStages(executor))
