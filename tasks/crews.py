"""Handing batches to workers: our own processes, or those of a cluster elsewhere."""

import concurrent.futures
import contextvars
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol
from uuid import UUID

from prefect import Flow
from prefect.context import FlowRunContext, TaskRunContext
from prefect.states import Crashed

from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.stepping.messages import Batch, BatchResult
from prefect_ensemble.integration.model_logs import line_shower
from prefect_ensemble.integration.task_defaults import ensemble_task
from prefect_ensemble.integration.task_runner import EnsembleTaskRunner, travelling_light
from prefect_ensemble.runtime.apart import BatchDiedError, run_apart, run_unheard
from prefect_ensemble.runtime.apart_child import Line
from prefect_ensemble.runtime.connect import Connection
from prefect_ensemble.runtime.inspection import question_for
from prefect_ensemble.runtime.workforce import REST_SECONDS, Worker, Workforce, in_thread

_CLOSING_SECONDS = 5.0


@dataclass(eq=False)
class Errand:
    """A batch that is under way."""

    batch: Batch
    outcome: Future[BatchResult]
    task_run_id: UUID | None
    """Of a task run that would show as Running for ever if its worker died."""


class Crew(Protocol):
    def muster(self, demand: int) -> int:
        """Count the seats. `demand` batches could run at once, with those that are running."""

    def has_room(self) -> bool: ...

    def start(self, batch: Batch) -> Errand: ...

    def close(self) -> None: ...


def reach_cluster(setup: Setup) -> None:
    """Before the store is changed, so that a wrong address or a refused job changes nothing."""
    context, study = FlowRunContext.get(), setup.study
    if context and isinstance(runner := context.task_runner, EnsembleTaskRunner):
        is_remote = runner.address or study.cluster.address or study.cluster.queue_system
        if is_remote and setup.decide().cached < len(setup.experiment.members):
            runner.connect(study.cluster.located(study.locate))


@ensemble_task("{batch.name}")
def run_remote_batch(batch: Batch) -> BatchResult:
    """Run a batch in a child of the worker, which the model then cannot harm."""
    return run_apart(batch, _is_retry(), line_shower())


@ensemble_task("{batch.name}")
def relay_batch(
    batch: Batch, call: Callable[[bool], tuple[BatchResult | Exception, list[Line]]]
) -> Any:
    """Stand in, in the flow's process, for a worker that does not talk to the Prefect server."""
    try:
        outcome, lines = call(_is_retry())
        show = line_shower()
        for line in lines:
            show(line)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome
    except BatchDiedError as death:
        return Crashed(message=str(death), data=death)


class RemoteCrew:
    def __init__(self, run: Run, runner: EnsembleTaskRunner, connection: Connection) -> None:
        context, spec = FlowRunContext.get(), run.study.cluster
        api = str(context.client.api_url) if context and spec.report_from == "workers" else None
        question = question_for(run.writer, run.plan.spec.code.libraries, api)
        self._workforce = Workforce(runner.client, connection.pool, question)
        # Prefect sends the flow with each task, and workers may lack the modules that it uses.
        self._namesake = Flow(
            _nothing, name=context.flow.name if context and context.flow else None
        )
        self._expected = spec.most_jobs * spec.members_per_job
        self._seated: dict[Future[BatchResult], Worker] = {}

    def muster(self, demand: int) -> int:
        for outcome in [outcome for outcome in self._seated if outcome.done()]:
            worker = self._seated.pop(outcome)
            worker.taken -= 1
            if outcome.exception() is None and outcome.result().unfinished:
                worker.resting_until = time.monotonic() + REST_SECONDS
        self._workforce.refresh(demand)
        # With those still queued, or the first to arrive would be given most of the work.
        return max(self._workforce.seats, self._expected)

    def has_room(self) -> bool:
        return self._workforce.free_worker() is not None

    def start(self, batch: Batch) -> Errand:
        worker = self._workforce.free_worker()
        assert worker is not None
        errand = (self._as_task if worker.reaches_api else self._as_function)(worker, batch)
        worker.taken += 1
        self._seated[errand.outcome] = worker
        return errand

    def close(self) -> None:
        self._workforce.close()
        # For the stand-ins to record their ends while the flow run still exists.
        concurrent.futures.wait(self._seated, _CLOSING_SECONDS)

    def _as_task(self, worker: Worker, batch: Batch) -> Errand:
        with travelling_light(flow=self._namesake):
            future = self._workforce.submit(worker, run_remote_batch, batch, return_type="state")
        outcome = in_thread(lambda: self._workforce.result(worker, future).result())
        return Errand(batch, outcome, future.task_run_id)

    def _as_function(self, worker: Worker, batch: Batch) -> Errand:
        def call(is_retry: bool) -> Any:
            future = self._workforce.submit(worker, run_unheard, batch, is_retry)
            return self._workforce.result(worker, future)

        def stand_in() -> Any:
            return relay_batch(batch, call, return_state=True).result()

        context = contextvars.copy_context()
        return Errand(batch, in_thread(lambda: context.run(stand_in)), None)


def _nothing() -> None:
    pass


def _is_retry() -> bool:
    context = TaskRunContext.get()
    return context is not None and context.task_run.run_count > 1
