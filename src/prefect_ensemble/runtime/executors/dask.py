"""Calls in children of Dask workers.

A worker may hold other people's data, or have waited hours in a queue. The model's crashes, time
limits, modules and global state therefore stay in a child. Workers never talk to Prefect.
"""

import contextlib
import pickle
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import cloudpickle
import distributed

from prefect_ensemble.processes import pool
from prefect_ensemble.processes.channel import Call, Report, Result
from prefect_ensemble.processes.child import outcome_of
from prefect_ensemble.processes.signals import shutting_down
from prefect_ensemble.processes.threads import in_thread
from prefect_ensemble.runtime.dask.connect import Connection
from prefect_ensemble.runtime.dask.inspection import question_for
from prefect_ensemble.runtime.dask.worker_pool import WorkerPool
from prefect_ensemble.runtime.executors.executor import Executor, Needs, carry_out


class DaskExecutor(Executor):
    def __init__(self, connect: Callable[[], Connection]) -> None:
        """`connect` is not called until there is work, and then for each workload."""
        self._connect, self._owner = connect, uuid.uuid4().hex
        self._reports: dict[str, Report] = {}

    def reach(self) -> None:
        self._connect()

    @contextlib.contextmanager
    def serving(self, needs: Needs | None) -> Iterator[None]:
        connection, self._topic = self._connect(), f"prefect-ensemble-{uuid.uuid4().hex}"
        question = question_for(*needs) if needs and not connection.is_local else None
        self._workers = WorkerPool(connection.client, connection.supply, question)
        self._expected = connection.expected_capacity
        connection.client.subscribe_topic(self._topic, self._pass_on)
        with contextlib.ExitStack() as stack:
            if is_on_a_worker() and not connection.is_local:
                # It gives up this task's thread, which may be the only one that the calls can use.
                stack.enter_context(distributed.worker_client())
            stack.callback(self._workers.close)
            yield
        connection.client.unsubscribe_topic(self._topic)

    def refresh(self, demand: int) -> int:
        self._workers.refresh(demand)
        # With those still queued, or the first to arrive would be given most of the work.
        return max(self._workers.capacity, self._expected, 1)

    def has_room(self) -> bool:
        return self._workers.free_worker() is not None

    def submit(self, call: Call[Result], report: Report) -> Future[Result]:
        workers, worker, topic = self._workers, self._workers.free_worker(), self._topic
        assert worker is not None

        def send(call: Call[Result]) -> Any:
            # As bytes, so that neither the scheduler nor the worker unpickles the user's code.
            key, packed = uuid.uuid4().hex, cloudpickle.dumps(call)
            self._reports[key] = report
            try:
                future = workers.submit(worker, run_in_child, self._owner, packed, topic, key)
                answer, worker.is_leaving = workers.result(worker, future)
                return outcome_of(answer)
            finally:
                del self._reports[key]

        worker.calls.append(in_thread(carry_out, call, send))
        return worker.calls[-1]

    def rest(self) -> None:
        pool.dismiss(self._owner)  # those of a worker in this process

    def _pass_on(self, event: Any) -> None:
        _, (key, message) = event
        if report := self._reports.get(key):
            report(pickle.loads(message))


def run_in_child(owner: str, packed: bytes, topic: str, key: str) -> tuple[bytes, bool]:
    """Make a call in a child of this worker.

    Returns its answer, and whether the worker is leaving.
    """
    worker = distributed.get_worker()
    answer = pool.call(
        owner, packed, lambda sent: worker.log_event(topic, (key, pickle.dumps(sent)))
    )
    return answer, shutting_down.is_set()


def is_on_a_worker() -> bool:
    try:
        distributed.get_worker()
    except ValueError:
        return False
    return True
