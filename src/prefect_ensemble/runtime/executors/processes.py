"""Calls in child processes on this machine."""

import uuid
from concurrent.futures import Future
from typing import Any

import cloudpickle

from prefect_ensemble.processes import pool
from prefect_ensemble.processes.channel import Call, Report, Result
from prefect_ensemble.processes.child import outcome_of, usable_cores, warm_up
from prefect_ensemble.processes.threads import in_thread
from prefect_ensemble.runtime.executors.executor import Executor, carry_out


class ProcessExecutor(Executor):
    def __init__(self, workers: int | None = None) -> None:
        """By default, one for each core."""
        self._workers, self._owner = workers or usable_cores(), uuid.uuid4().hex
        self._running: list[Future[Any]] = []
        warm_up()

    def refresh(self, demand: int) -> int:
        self._running = [outcome for outcome in self._running if not outcome.done()]
        return self._workers

    def has_room(self) -> bool:
        return len(self._running) < self._workers

    def submit(self, call: Call[Result], report: Report) -> Future[Result]:
        def send(call: Call[Result]) -> Any:
            return outcome_of(pool.call(self._owner, cloudpickle.dumps(call), report))

        self._running.append(in_thread(carry_out, call, send))
        return self._running[-1]

    def rest(self) -> None:
        pool.dismiss(self._owner)
