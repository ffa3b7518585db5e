"""Running a store's members in batches, as the supervisor's workload."""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Protocol

from prefect_ensemble.engine.backlog import Backlog
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.running.messages import Batch, BatchResult, Position
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.processes.channel import Call, Line, Note
from prefect_ensemble.processes.child import WorkerDiedError, WorkerLeftError
from prefect_ensemble.processes.output import show
from prefect_ensemble.processes.signals import (
    interrupt_deferred,
    shutting_down,
    stop_signals_interrupt,
)
from prefect_ensemble.runtime import events
from prefect_ensemble.runtime.attempts import Assignment
from prefect_ensemble.runtime.distributed_filter import legs
from prefect_ensemble.runtime.executors.executor import Attended, Executor, Needs
from prefect_ensemble.runtime.supervisor import Submission, supervise

logger = logging.getLogger(__name__)


class BatchStages(Protocol):
    """The stages of a run that each batch goes through."""

    def run_batch(self, assignment: Assignment) -> BatchResult: ...

    def write_results(self, run: Run, results: list[BatchResult]) -> None: ...


def run_members(
    run: Run, executor: Executor, stages: BatchStages, listeners: Sequence[events.Listener]
) -> None:
    """Run all that is left. When that is interrupted, the batches take a checkpoint first."""
    if not run.to_run:
        return
    if executor.is_isolated:
        run.share_plan()
    with (
        stop_signals_interrupt(),
        _checkpoint_on_interrupt(run, executor),
        events.Broadcast(listeners) as broadcast,
    ):
        batches = _Batches(run, stages, broadcast, executor.is_isolated)
        extra_grace = run.experiment.seconds_to_save
        whole = [(run.backlog, range(run.catalog.clock.steps))]
        for backlog, steps in legs(run, executor) if run.is_distributed_filter else whole:
            batches.begin(backlog, steps)
            with (
                contextlib.closing(batches),
                contextlib.closing(supervise(batches, executor, extra_grace)) as rounds,
            ):
                for _ in rounds:
                    batches.write_results()
                    broadcast.raise_errors()
                    if shutting_down.is_set():
                        raise EnsembleError("A signal stopped the run.", remedy="Run it again.")


def _checkpoint_on_interrupt(
    run: Run, executor: Executor
) -> contextlib.AbstractContextManager[None]:
    """Defer Ctrl-C, which in this process would tear the model out of the middle of a step."""
    can_resume = run.plan.keeps_state and run.plan.spec.checkpointable and run.catalog.clock.steps
    if executor.is_isolated or not can_resume:
        return contextlib.nullcontext()
    notice = "Stopping after this step, with a checkpoint. Interrupt again to stop now."
    return interrupt_deferred(functools.partial(logger.warning, notice))


class _Batches:
    """Hands out a backlog's batches, and takes them back."""

    def __init__(
        self, run: Run, stages: BatchStages, broadcast: events.Broadcast, is_isolated: bool
    ) -> None:
        self._run, self._stages, self._emit = run, stages, broadcast.emit
        self._is_isolated, self._stopping = is_isolated, threading.Event()
        self._positions: dict[Batch, Position | None] = {}
        self._assignments: dict[Batch, Assignment] = {}
        self._unwritten: dict[Batch, BatchResult] = {}
        self._said: set[Line] = set()
        self.needs = Needs(run.writer, run.plan.spec.code.libraries)

    def begin(self, backlog: Backlog, steps: range) -> None:
        self._backlog, self._steps = backlog, steps
        self._show_progress()

    def close(self) -> None:
        """Write the results of batches that came back while the run was stopping."""
        with contextlib.suppress(EnsembleError):
            self.write_results()

    @property
    def waiting(self) -> int:
        return self._backlog.waiting

    def next(self, capacity: int) -> Submission | None:
        batch = self._backlog.next_batch(capacity, self._done())
        if batch is None:
            return None
        self._positions[batch] = None
        return Submission(
            Attended(functools.partial(self._attend, batch)),
            functools.partial(self._report, batch),
            functools.partial(self._finish, batch),
        )

    def stop(self) -> None:
        self._stopping.set()
        logger.info("Stopping: the batches that are under way take a checkpoint.")
        with contextlib.suppress(EnsembleError):
            self._run.request_stop()

    def write_results(self) -> None:
        """Write the results of the batches that have come back, all in one stage."""
        results, self._unwritten = self._unwritten, {}
        positions = {batch: self._positions.pop(batch) for batch in results}
        if results:
            self._stages.write_results(self._run, list(results.values()))
        for batch, result in results.items():
            self._backlog.returned(batch, result, positions[batch])
        self._show_progress()

    def _attend(
        self, batch: Batch, send: Callable[[Call[BatchResult]], BatchResult]
    ) -> BatchResult:
        plan = None if self._is_isolated else self._run.plan
        assignment = self._assignments[batch] = Assignment(batch, send, self._stopping, plan)
        try:
            return self._stages.run_batch(assignment)
        finally:
            del self._assignments[batch]

    def _show_progress(self) -> None:
        backlog, total, done = self._backlog, self._run.to_run, self._done()
        if self._run.is_distributed_filter and (
            backlog.until is not None or backlog.settled < backlog.total
        ):
            step = self._steps.start + len(self._steps) * backlog.settled / backlog.total
            done = total * step / (self._run.catalog.clock.steps + 1)
        self._emit(events.Progress(done, total, backlog.settled if backlog.until is None else 0))

    def _done(self) -> float:
        under_way = sum(each.progress for each in list(self._positions.values()) if each)
        return min(self._backlog.settled + under_way, self._run.to_run)

    def _report(self, batch: Batch, message: object) -> None:
        if isinstance(message, Line) and message not in self._said:
            if message.is_engines:  # which every batch would say again
                self._said.add(message)
            assignment = self._assignments.get(batch)
            (assignment.show if assignment else show)(message)
        elif isinstance(message, Note) and batch in self._positions:
            self._positions[batch] = Position.read(message.data)
            if not self._is_isolated:  # the supervisor's own thread is inside the batch
                self._show_progress()

    def _finish(self, batch: Batch, outcome: Future[BatchResult]) -> None:
        if not (error := outcome.exception()):
            self._unwritten[batch] = outcome.result()
            return
        position = self._positions.pop(batch)
        if isinstance(error, WorkerLeftError) and position is None:
            self._backlog.returned(batch, BatchResult(unfinished=batch.blocks), None)
        elif isinstance(error, WorkerDiedError):
            logger.warning("%s", self._backlog.died(batch, position, error))
        else:
            raise error
