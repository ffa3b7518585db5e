"""A worker that is told to end lets its batch take a checkpoint first."""

import contextlib
import os
import signal
import threading
import time
from typing import Any

from distributed import Worker, WorkerPlugin
from distributed.core import Status

from prefect_ensemble.engine.stepping.heartbeat import shutting_down
from prefect_ensemble.runtime.apart_child import WARNINGS
from prefect_ensemble.runtime.processes import handling_warnings

GRACE_SECONDS = 30.0
"""How long a step that is under way may take to finish."""
DELIVERY_SECONDS = 2.0

one_batch = threading.Lock()
"""Held while a batch runs. Models keep global state, so a process runs one at a time."""


class CheckpointOnSignal(WorkerPlugin):
    name = "prefect-ensemble-signals"
    idempotent = True

    def setup(self, worker: Worker) -> None:
        def wind_down(number: int, frame: Any) -> None:
            if not shutting_down.is_set():
                shutting_down.set()
                worker.loop.add_callback(setattr, worker, "status", Status.paused)
                threading.Thread(target=_exit_when_idle, args=(number,), daemon=True).start()

        if _is_own_process(worker):
            for number in WARNINGS:
                signal.signal(number, wind_down)


def _is_own_process(worker: Worker) -> bool:
    """False for a worker that lives in a thread of someone else's process."""
    return worker.thread_id == threading.main_thread().ident and not worker.address.startswith(
        "inproc"
    )


def warnings_interrupt() -> contextlib.AbstractContextManager[None]:
    """In the flow's process, take a scheduler's warning signal as Ctrl-C."""
    return handling_warnings(signal.default_int_handler)


def _exit_when_idle(number: int) -> None:
    if one_batch.acquire(timeout=GRACE_SECONDS):
        one_batch.release()
        time.sleep(DELIVERY_SECONDS)  # for the batch's result to reach the flow
    os._exit(128 + number)
