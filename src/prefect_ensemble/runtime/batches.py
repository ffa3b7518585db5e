"""Running a store's members: the supervisor's workload, and what a worker does with a batch."""

import contextlib
import functools
import logging
import os
import socket
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future

from prefect_ensemble.engine.assimilation.cycles import Cycles
from prefect_ensemble.engine.backlog import Backlog
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.running.batch import execute
from prefect_ensemble.engine.running.block import BlockRun
from prefect_ensemble.engine.running.messages import Batch, BatchResult, Plan, Position
from prefect_ensemble.engine.summary import Summary
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.model.failures import user_traceback
from prefect_ensemble.processes.channel import Channel, Line, Note
from prefect_ensemble.processes.child import WorkerDiedError, WorkerLeftError
from prefect_ensemble.processes.output import show
from prefect_ensemble.processes.signals import interrupt_deferred, shutting_down, warnings_interrupt
from prefect_ensemble.runtime import events
from prefect_ensemble.runtime.executors.executor import Executor, Needs
from prefect_ensemble.runtime.meetings import legs
from prefect_ensemble.runtime.probing import prober_for
from prefect_ensemble.runtime.supervisor import Submission, supervise
from prefect_ensemble.store.volumes.volume import StorageError

RETRY_DELAYS = [1.0, 3.0, 10.0]
"""After each storage fault. They cost no member a try."""

logger = logging.getLogger(__name__)


def run_study(
    setup: Setup,
    executor: Executor,
    listeners: Sequence[events.Listener] | None = None,
    *,
    keeps_state: bool = True,
    wait: bool = False,
) -> Summary:
    """Bring a store up to its study. Failed members are counted, not raised."""
    get_ready(setup, executor)
    with Run(setup, wait=wait, keeps_state=keeps_state) as run:
        run_members(run, executor, [show_output] if listeners is None else listeners)
        run.archive()
        return run.summary()


def get_ready(setup: Setup, executor: Executor) -> None:
    """All that may still refuse a run, before its store is touched."""
    revision = setup.decide(prober_for(executor, setup.study.timeout))
    if revision.cached < len(setup.experiment.members):
        executor.reach()


def run_members(run: Run, executor: Executor, listeners: Sequence[events.Listener] = ()) -> None:
    """Run all that is left. When that is interrupted, the batches take a checkpoint first."""
    if not run.to_run:
        return
    if executor.is_isolated:
        run.share_plan()
    with (
        warnings_interrupt(),
        _checkpoint_on_interrupt(run, executor) as interrupted,
        events.Broadcast([*listeners, _Warnings()]) as broadcast,
    ):
        whole = [(run.backlog, range(run.catalog.clock.steps))]
        for backlog, steps in legs(run, executor) if run.goes_in_legs else whole:
            workload = _Batches(run, backlog, steps, broadcast, executor.is_isolated)
            workload.show_progress()
            with contextlib.closing(supervise(workload, executor)) as rounds:
                for _ in rounds:
                    workload.show_progress()
                    broadcast.raise_errors()
                    if interrupted.is_set():
                        return


def _checkpoint_on_interrupt(
    run: Run, executor: Executor
) -> contextlib.AbstractContextManager[threading.Event]:
    """In this process, Ctrl-C would otherwise tear the model out of the middle of a step."""
    can_resume = run.plan.keeps_state and run.plan.spec.checkpointable and run.catalog.clock.steps
    if executor.is_isolated or not can_resume:
        return contextlib.nullcontext(threading.Event())

    def wind_up() -> None:
        logger.warning("Stopping after this step, with a checkpoint. Interrupt again to stop now.")
        with contextlib.suppress(EnsembleError):
            run.request_stop()

    return interrupt_deferred(wind_up)


def show_output(event: events.Event) -> None:
    """A listener that prints and logs the model's lines as if it ran in this process."""
    if isinstance(event, events.BatchOutput) and not is_engines(event.line):
        show(event.line)


def is_engines(line: Line) -> bool:
    return (line.logger or "").startswith("prefect_ensemble.")


def work_on(batch: Batch, is_repeat: bool, channel: Channel) -> BatchResult:
    """On a worker. Unless `is_repeat`, a batch that another process has begun is refused."""
    try:
        plan = batch.load_plan()
    except EnsembleError:
        raise
    except Exception as error:
        raise EnsembleError(f"A worker could not load the model. {user_traceback(error)}") from None
    volume, note = batch.writer.place.volume, f"{batch.writer.grant}/note"
    batch.checkpoints = None if is_repeat else batch.checkpoints
    # Dask repeats a task by itself when it loses a worker, and that one may still be writing.
    if not is_repeat and (first := volume.get(note)):
        raise WorkerDiedError(f"The worker that began it, {first.decode()}, was lost.")
    volume.put(
        note, f"process {os.getpid()} on {socket.gethostname()}".encode(), batch.writer.grant
    )
    return _execute_with_retries(batch, plan, channel)


def _execute_with_retries(batch: Batch, plan: Plan, channel: Channel) -> BatchResult:
    block_run = Cycles if plan.assimilation else BlockRun
    for delay in RETRY_DELAYS:
        try:
            return execute(batch, plan, channel, block_run)
        except StorageError as error:
            channel.send(error)
            time.sleep(delay)
    return execute(batch, plan, channel, block_run)


class _Batches:
    def __init__(
        self,
        run: Run,
        backlog: Backlog,
        steps: range,
        broadcast: events.Broadcast,
        is_isolated: bool,
    ) -> None:
        self._run, self._backlog, self._emit = run, backlog, broadcast.emit
        self._steps, self._is_isolated = steps, is_isolated
        self._positions: dict[Batch, Position | None] = {}
        self.needs = Needs(run.writer, run.plan.spec.code.libraries)

    @property
    def waiting(self) -> int:
        return 0 if shutting_down.is_set() else self._backlog.waiting

    def next(self, capacity: int) -> Submission | None:
        batch = self._backlog.next_batch(capacity, self._done())
        if batch is None:
            return None
        self._positions[batch] = None
        self._emit(events.BatchStarted(batch))
        return Submission(
            functools.partial(work_on, batch, False)
            if self._is_isolated
            else functools.partial(_execute_with_retries, batch, self._run.plan),
            functools.partial(self._report, batch),
            functools.partial(self._finish, batch),
        )

    def stop(self) -> None:
        logger.info("Stopping: the workers are taking a checkpoint.")
        with contextlib.suppress(EnsembleError):
            self._run.request_stop()

    def show_progress(self) -> None:
        backlog, total, done = self._backlog, self._run.to_run, self._done()
        if self._run.goes_in_legs and (
            backlog.until is not None or backlog.settled < backlog.total
        ):
            step = self._steps.start + len(self._steps) * backlog.settled / backlog.total
            done = total * step / (self._run.catalog.clock.steps + 1)
        self._emit(events.Progress(done, total, backlog.settled if backlog.until is None else 0))

    def _done(self) -> float:
        under_way = sum(each.progress for each in list(self._positions.values()) if each)
        return min(self._backlog.settled + under_way, self._run.to_run)

    def _report(self, batch: Batch, message: object) -> None:
        if isinstance(message, Line):
            self._emit(events.BatchOutput(batch, message))
        elif isinstance(message, StorageError):
            self._emit(events.BatchRetrying(batch, message))
        elif isinstance(message, Note) and batch in self._positions:
            self._positions[batch] = Position.read(message.data)
            if not self._is_isolated:  # the supervisor's own thread is inside the batch
                self.show_progress()

    def _finish(self, batch: Batch, outcome: Future[BatchResult]) -> None:
        position, error = self._positions.pop(batch), outcome.exception()
        for member, text in {}.items() if error else outcome.result().failures.items():
            self._emit(events.MemberFailed(batch, member, text))
        self._emit(events.BatchEnded(batch, error))
        if isinstance(error, WorkerLeftError) and position is None:
            self._backlog.returned(batch, BatchResult(unfinished=batch.blocks), None)
        elif isinstance(error, WorkerDiedError):
            logger.warning("%s", self._backlog.died(batch, position, error))
        else:
            self._run.write_results([outcome.result()])
            self._backlog.returned(batch, outcome.result(), position)
        self.show_progress()


class _Warnings:
    """A listener that logs what the engine says on the workers, each sentence once."""

    def __init__(self) -> None:
        self._said: set[Line] = set()

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.BatchRetrying):
            logger.warning("%s Trying again.", event.error)
        elif isinstance(event, events.BatchOutput) and is_engines(event.line):
            if event.line not in self._said:
                show(event.line)
            self._said.add(event.line)
