"""The task that runs on the workers, and the loop that keeps them supplied."""

import contextlib
import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import Any

import distributed
from prefect import get_client
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext, TaskRunContext
from prefect.exceptions import PrefectException
from prefect.states import Completed, Crashed
from prefect_dask.task_runners import PrefectDaskFuture

from prefect_ensemble.cluster import signals
from prefect_ensemble.engine.batch import execute
from prefect_ensemble.engine.orders import Batch, BatchResult
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.watch import Note
from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.tasks import progress
from prefect_ensemble.tasks.conventions import ensemble_task, relayed_logs
from prefect_ensemble.tasks.model_logs import model_logs
from prefect_ensemble.tasks.runner import EnsembleTaskRunner
from prefect_ensemble.tasks.store import write_results

_POLL_SECONDS = 0.5
_CANCEL_POLL_SECONDS = 2.0
logger = logging.getLogger(__name__)


class RunCancelledError(EnsembleError):
    """The flow run was cancelled through Prefect."""


class WorkerDiedError(EnsembleError):
    pass


@ensemble_task("{batch.name}")
def run_batch(batch: Batch) -> BatchResult:
    """Run some blocks of members, and write their snapshots and checkpoints to the store."""
    context = TaskRunContext.get()
    if context and context.task_run.run_count <= 1 and Note.read(batch.writer):
        # Dask has started this batch again by itself. The flow must hear of it, to find the cause.
        raise WorkerDiedError("The worker that ran this batch died.")
    warnings: list[str] = []
    with signals.one_batch, model_logs(), relayed_logs(lambda _, message: warnings.append(message)):
        result = execute(batch, batch.load_plan(), may_die=_can_be_restarted())
    result.warnings = warnings
    return result


@ensemble_task("{run.study.name}: {run.cached} finished members")
def cached_members(run: Run) -> Any:
    return Completed(name="Cached", message="These members are already in the store.")


def run_batches(run: Run, listeners: Sequence[progress.Listener] = ()) -> None:
    """Run all that is left, outliving workers that die. The flow needs an EnsembleTaskRunner.

    When the flow is interrupted or cancelled, the batches take a checkpoint before it ends.
    Each listener is called about twice a second, with the members behind us and the number to run.
    """
    context = FlowRunContext.get()
    if context is None or not isinstance(context.task_runner, EnsembleTaskRunner):
        raise InputError("run_batches needs a flow with task_runner=EnsembleTaskRunner().")
    if run.cached:
        cached_members(run)
    if run.to_run:
        context.task_runner.connect(run.study.cluster, run.pending_blocks)
        with relayed_logs(), signals.warnings_interrupt():
            everyone = [*listeners, *filter(None, [progress.listener.get()])]
            _Supervisor(run, context, context.task_runner.client, everyone).supervise()


class _Supervisor:
    def __init__(
        self,
        run: Run,
        context: FlowRunContext,
        dask: distributed.Client,
        listeners: list[progress.Listener],
    ) -> None:
        self._listeners = listeners
        self._run, self._context, self._dask = run, context, dask
        self._running: dict[distributed.Future[Any], tuple[Batch, PrefectDaskFuture[Any]]] = {}
        self._warned: set[str] = set()
        self._asked_at = time.monotonic()
        self._workers = 1
        self._news = threading.Event()

    def supervise(self) -> None:
        try:
            self._supply()
            while self._running:
                self._collect()
                self._check_for_cancellation()
                self._supply()
        except BaseException:
            self._wind_down()
            raise

    def _supply(self) -> None:
        # The most ever seen: one that is being restarted still counts.
        self._workers = max(self._workers, len(self._dask.nthreads()))
        while len(self._running) < self._workers:
            batch = self._run.next_batch(self._workers)
            if batch is None:
                break
            future: Any = run_batch.submit(batch)
            self._running[future.wrapped_future] = batch, future
            future.wrapped_future.add_done_callback(lambda _: self._news.set())
        done = self._run.progress(batch for batch, _ in self._running.values())
        for listener in self._listeners:
            listener(done, self._run.to_run)

    def _collect(self) -> None:
        self._news.wait(_POLL_SECONDS)
        self._news.clear()
        for done in [future for future in self._running if future.done()]:
            batch, future = self._running.pop(done)
            try:
                result: BatchResult = future.result()
            except (distributed.KilledWorker, WorkerDiedError, CancelledError):
                self._mark_crashed(future, "Its worker died.")
                logger.warning("%s", self._run.died(batch))
            else:
                self._take(batch, result)
            finally:
                # Dask would run a finished task again if the worker that holds its result died.
                done.release()

    def _take(self, batch: Batch, result: BatchResult) -> None:
        if result.held_statuses:
            write_results(self._run, [result])
        self._run.returned(batch, result)
        for message in result.warnings:
            if message not in self._warned:
                self._warned.add(message)
                logger.warning("%s", message)

    def _check_for_cancellation(self) -> None:
        flow_run = self._context.flow_run
        if flow_run and time.monotonic() - self._asked_at > _CANCEL_POLL_SECONDS:
            self._asked_at = time.monotonic()
            state: State[Any] | None = None
            # A server that is briefly away is no reason to stop computing.
            with contextlib.suppress(Exception):
                state = get_client(sync_client=True).read_flow_run(flow_run.id).state
            if state and (state.is_cancelling() or state.is_cancelled()):
                raise RunCancelledError("The run was cancelled. Run it again to resume.")

    def _wind_down(self) -> None:
        """A second interrupt ends the wait; closing the run then fences what is still running."""
        try:
            with contextlib.suppress(EnsembleError):
                self._run.request_stop()
            if self._running:
                logger.info("Stopping: the workers are taking a checkpoint.")
            deadline = time.monotonic() + signals.GRACE_SECONDS
            while self._running and time.monotonic() < deadline:
                with contextlib.suppress(Exception):
                    self._collect()
        finally:
            for _, future in self._running.values():
                self._mark_crashed(future, "The run ended before this batch did.")

    def _mark_crashed(self, future: PrefectDaskFuture[Any], why: str) -> None:
        """Nothing else would: the task run would show as Running for ever."""
        with contextlib.suppress(PrefectException):
            self._context.client.set_task_run_state(
                future.task_run_id, Crashed(message=why), force=True
            )


def _can_be_restarted() -> bool:
    try:
        return distributed.get_worker().nanny is not None
    except ValueError:
        return False
