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
from prefect.states import Completed

from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.stepping.batch import execute
from prefect_ensemble.engine.stepping.heartbeat import Note
from prefect_ensemble.engine.stepping.messages import Batch, BatchResult
from prefect_ensemble.errors import EnsembleError, InputError, RunCancelledError
from prefect_ensemble.integration import progress
from prefect_ensemble.integration.crashes import CrashReports
from prefect_ensemble.integration.model_logs import model_logs
from prefect_ensemble.integration.task_defaults import ensemble_task, relayed_logs
from prefect_ensemble.integration.task_runner import EnsembleTaskRunner
from prefect_ensemble.runtime import signals
from prefect_ensemble.runtime.apart import BatchDiedError
from prefect_ensemble.runtime.workforce import WorkerLeftError, in_thread
from prefect_ensemble.tasks.crews import Crew, Errand, RemoteCrew
from prefect_ensemble.tasks.store import write_results

_POLL_SECONDS = 0.5
_CANCEL_POLL_SECONDS = 2.0
_FRUITLESS_TRIES = 4
logger = logging.getLogger(__name__)


@ensemble_task("{batch.name}")
def run_batch(batch: Batch) -> BatchResult:
    """Run some blocks of members, and write their snapshots and checkpoints to the store."""
    context = TaskRunContext.get()
    if context and context.task_run.run_count <= 1 and Note.read(batch.writer):
        # Dask has started this batch again by itself. The flow must hear of it, to find the cause.
        raise BatchDiedError("The worker that ran this batch died.")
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
        with relayed_logs(), signals.warnings_interrupt():
            everyone = [*listeners, *filter(None, [progress.listener.get()])]
            _Supervisor(run, context, _crew_for(run, context.task_runner), everyone).supervise()


def _crew_for(run: Run, runner: EnsembleTaskRunner) -> Crew:
    connection = runner.connect(run.study.cluster.located(run.study.locate), run.pending_blocks)
    return _LocalCrew(runner.client) if connection.is_local else RemoteCrew(run, runner, connection)


class _LocalCrew:
    def __init__(self, dask: distributed.Client) -> None:
        self._dask, self._seats = dask, 1
        self._errands: list[Errand] = []

    def muster(self, demand: int) -> int:
        self._errands = [errand for errand in self._errands if not errand.outcome.done()]
        # The most ever seen: one that is being restarted still counts.
        self._seats = max(self._seats, len(self._dask.nthreads()))
        return self._seats

    def has_room(self) -> bool:
        return len(self._errands) < self._seats

    def start(self, batch: Batch) -> Errand:
        future: Any = run_batch.submit(batch)

        def result() -> Any:
            try:
                return future.result()
            except (distributed.KilledWorker, CancelledError):
                raise BatchDiedError("Its worker died.") from None
            finally:
                # Dask would run a finished task again if the worker that holds its result died.
                future.wrapped_future.release()

        self._errands.append(Errand(batch, in_thread(result), future.task_run_id))
        return self._errands[-1]

    def close(self) -> None:
        pass


class _Supervisor:
    def __init__(
        self, run: Run, context: FlowRunContext, crew: Crew, listeners: list[progress.Listener]
    ) -> None:
        self._run, self._context, self._crew, self._listeners = run, context, crew, listeners
        self._running: list[Errand] = []
        self._warned: set[str] = set()
        self._asked_at = time.monotonic()
        self._news = threading.Event()
        self._crashes = CrashReports(get_client(sync_client=True))
        self._blocks_left = run.pending_blocks
        self._all_handed_out = False
        self._handed_back: dict[int, list[int]] = {}

    def supervise(self) -> None:
        try:
            self._supply()
            while self._running or not self._all_handed_out:
                self._collect()
                self._check_for_cancellation()
                self._supply()
                self._crashes.send()
        except BaseException:
            self._wind_down()
            raise
        finally:
            self._crew.close()
            self._crashes.finish()

    def _supply(self) -> None:
        self._all_handed_out |= self._run.settled == self._run.to_run
        waiting = self._blocks_left - sum(len(errand.batch.blocks) for errand in self._running)
        seats = self._crew.muster(len(self._running) + (0 if self._all_handed_out else waiting))
        done = self._run.progress(errand.batch for errand in self._running)
        while self._crew.has_room():
            batch = self._run.next_batch(seats, done)
            self._all_handed_out = batch is None
            if batch is None:
                break
            self._running.append(self._crew.start(batch))
            self._running[-1].outcome.add_done_callback(lambda _: self._news.set())
        for listener in self._listeners:
            listener(done, self._run.to_run)

    def _collect(self) -> None:
        self._news.wait(_POLL_SECONDS)
        self._news.clear()
        for errand in [errand for errand in self._running if errand.outcome.done()]:
            self._running.remove(errand)
            batch = errand.batch
            try:
                result = errand.outcome.result()
            except BatchDiedError as death:
                self._all_handed_out = False
                self._crashes.add(errand.task_run_id, str(death))
                if isinstance(death, WorkerLeftError) and not Note.read(batch.writer):
                    self._run.returned(batch, BatchResult(unfinished=batch.blocks))
                else:
                    logger.warning("%s", self._run.died(batch))
            else:
                self._all_handed_out &= not result.unfinished
                self._blocks_left -= len(batch.blocks) - len(result.unfinished)
                note = Note.read(batch.writer) if result.unfinished else None
                self._take(batch, result)
                if note and not result.gave_up:
                    self._check_for_progress(batch, result, note)

    def _check_for_progress(self, batch: Batch, result: BatchResult, note: Note) -> None:
        """Handing a batch back costs no retry, so it could otherwise go on for ever."""
        steps = self._handed_back.setdefault(result.unfinished[0], [])
        if result.computed or result.failed or note.saved_step not in steps:
            steps.clear()
        steps.append(note.saved_step)
        if len(steps) >= _FRUITLESS_TRIES:
            raise EnsembleError(
                f"{batch.name}: {len(steps)} workers in a row had to leave before saving any "
                "progress. Raise cluster.walltime, or let the model take checkpoints."
            )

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
            for errand in self._running:
                self._crashes.add(errand.task_run_id, "The run ended before this batch did.")


def _can_be_restarted() -> bool:
    try:
        return distributed.get_worker().nanny is not None
    except ValueError:
        return False
