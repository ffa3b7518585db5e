"""The workers of a Dask cluster: which are fit, which busy, and which gone.

Each call is tied to one worker that has passed inspection. Dask then never moves a batch or runs
it again elsewhere, so no setting of a scheduler that others share has to change.
"""

import asyncio
import concurrent.futures
import logging
import pkgutil
import time
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

import distributed
from dask.utils import apply

from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.processes.child import WorkerDiedError, WorkerLeftError
from prefect_ensemble.processes.threads import in_thread
from prefect_ensemble.runtime.dask import inspection

_FIRST_INSPECTION_SECONDS = 20.0
_REMINDER_SECONDS = 300.0
_ROLL_CALL_SECONDS = 0.5
_UNFIT_IN_A_ROW = 3
logger = logging.getLogger(__name__)


class Supply(Protocol):
    """Whatever starts and ends the workers."""

    def tend(self, demand: int, is_busy: Mapping[str, bool]) -> None:
        """Start or end workers, for `demand` batches at once.

        `is_busy` has each usable worker, by name.
        """


@dataclass(eq=False)
class Worker:
    address: str
    threads: int
    name: str = ""
    calls: list[Future[Any]] = field(default_factory=list)
    is_fit: bool = False
    is_leaving: bool = False
    faults: list[str] = field(default_factory=list)
    inspection: Future[list[str]] | None = None
    gone: Future[None] = field(default_factory=Future)

    def __str__(self) -> str:
        return self.address if self.name == self.address else f"{self.name} ({self.address})"


class WorkerPool:
    def __init__(
        self,
        client: distributed.Client,
        supply: Supply | None,
        question: inspection.Question | None,
    ) -> None:
        """Without a question, every worker is taken to be fit."""
        self._client, self._supply, self._question = client, supply, question
        self._workers: dict[str, Worker] = {}
        self._has_begun = self._had_fit_worker = False
        self._unfit = 0
        self._roll_call_at = self._reminder_at = 0.0
        self._lure: distributed.Future[Any] | None = None

    @property
    def capacity(self) -> int:
        return sum(worker.threads for worker in self._workers.values() if not worker.faults)

    def refresh(self, demand: int) -> None:
        """Take note of who has joined or left. `demand` batches could run at once."""
        if time.monotonic() >= self._roll_call_at:
            self._call_roll()
            self._roll_call_at = time.monotonic() + _ROLL_CALL_SECONDS
        workers = list(self._workers.values())
        for worker in workers:
            worker.calls = [call for call in worker.calls if not call.done()]
        if not self._has_begun:
            # So that the unfit are named before any work starts.
            self._has_begun = True
            pending = [worker.inspection for worker in workers if worker.inspection]
            concurrent.futures.wait(pending, _FIRST_INSPECTION_SECONDS)
        # Without the unfit, whose jobs the supply then replaces; it has seen each at least once.
        is_busy = {worker.name: bool(worker.calls) for worker in workers if not worker.faults}
        for worker in workers:
            if worker.inspection and worker.inspection.done():
                self._judge(worker, worker.inspection)
        is_hopeless = not self._had_fit_worker or (self._supply and self._unfit >= _UNFIT_IN_A_ROW)
        if workers and is_hopeless and all(worker.faults for worker in workers):
            raise EnsembleError(
                "No worker can run this study. Give them the flow's software, and access to "
                "its store, then run the same command again.\n"
                + "\n".join(f"{worker}: {'; '.join(worker.faults)}." for worker in workers[:10])
            )
        if self._supply:
            self._supply.tend(demand, is_busy)
        if not self.capacity:
            self._wait_for_workers()

    def free_worker(self) -> Worker | None:
        free = (
            worker
            for worker in self._workers.values()
            if worker.is_fit and len(worker.calls) < worker.threads and not worker.is_leaving
        )
        return min(free, key=lambda worker: len(worker.calls), default=None)

    def submit(self, worker: Worker, function: Any, *arguments: Any, **named: Any) -> Any:
        return self._client.submit(
            function, *arguments, **named, workers=[worker.address], pure=False
        )

    def result(self, worker: Worker, future: "distributed.Future[Any]") -> Any:
        """Dask's own `result` would wait for ever for a worker that has left."""

        async def gather() -> Any:
            return await self._client.gather(future, asynchronous=True)

        def wait_for(event: Future[Any]) -> Any:
            concurrent.futures.wait([event, worker.gone], return_when="FIRST_COMPLETED")
            if not event.done():
                event.cancel()
                raise WorkerLeftError(f"Its worker, {worker}, has left.")
            return event.result()

        # Fetched only once it has ended: Dask logs a traceback if a wait in `gather` is cancelled.
        ended, loop = Future[None](), cast(Any, self._client.loop).asyncio_loop
        ended.set_running_or_notify_cancel()
        future.add_done_callback(lambda _: ended.set_result(None))
        try:
            wait_for(ended)
            return wait_for(asyncio.run_coroutine_threadsafe(gather(), loop))
        except WorkerLeftError:
            worker.is_leaving = True
            raise
        except (distributed.KilledWorker, concurrent.futures.CancelledError):
            self._roll_call_at = 0  # before more is sent there
            raise WorkerDiedError(f"Its worker, {worker}, died.") from None
        finally:
            future.release()

    def close(self) -> None:
        """End every wait for a result."""
        while self._workers:
            self._workers.popitem()[1].gone.set_result(None)

    def _call_roll(self) -> None:
        try:
            threads = self._client.nthreads()
            if threads.keys() - self._workers.keys():
                details = self._client.scheduler_info(n_workers=len(threads) + 1000)["workers"]
                for address in (details.keys() & threads.keys()) - self._workers.keys():
                    self._admit(Worker(address, threads[address], str(details[address]["name"])))
        except (OSError, RuntimeError, AttributeError) as error:
            if isinstance(error, OSError) or self._client.status != "running":
                raise EnsembleError(
                    "The Dask scheduler has gone. When it is back, run the same command again: "
                    "what was finished is kept."
                ) from None
            raise
        for address in self._workers.keys() - threads.keys():
            self._workers.pop(address).gone.set_result(None)

    def _admit(self, worker: Worker) -> None:
        self._workers[worker.address] = worker
        if self._question is None:
            worker.is_fit = True
            return
        # By name: a worker that cannot unpickle a task drops its connection to the scheduler.
        examine = self.submit(worker, pkgutil.resolve_name, f"{inspection.__name__}:examine")
        answer = self.submit(worker, apply, examine, [self._question])
        worker.inspection = in_thread(lambda: self.result(worker, answer))

    def _judge(self, worker: Worker, outcome: Future[list[str]]) -> None:
        worker.inspection = None
        if isinstance(error := outcome.exception(), WorkerDiedError):
            return
        if error:
            worker.faults = [f"prefect-ensemble does not work there ({error!r})"]
        else:
            worker.faults = outcome.result()
        self._unfit = self._unfit + 1 if worker.faults else 0
        if worker.faults:
            logger.warning("Worker %s gets no work: %s.", worker, "; ".join(worker.faults))
            return
        worker.is_fit = self._had_fit_worker = True

    def _wait_for_workers(self) -> None:
        if not self._supply and (self._lure is None or self._lure.done()):
            # An adaptive cluster starts its first worker only for a task that is waiting.
            self._lure = self._client.submit(int, pure=False)
        if time.monotonic() >= self._reminder_at:
            self._reminder_at = time.monotonic() + _REMINDER_SECONDS
            logger.info("Waiting for workers to join the Dask scheduler.")
