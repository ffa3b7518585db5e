"""One batch's attempts on the worker that is kept for it."""

import functools
import logging
import os
import socket
import threading
from collections.abc import Callable

from prefect_ensemble.engine.assimilation.barriers import AnalysisSteps
from prefect_ensemble.engine.running.batch import execute
from prefect_ensemble.engine.running.legs import Barriers
from prefect_ensemble.engine.running.messages import Batch, BatchResult, Plan
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.model.failures import user_traceback
from prefect_ensemble.processes import output
from prefect_ensemble.processes.channel import Call, Channel, Report
from prefect_ensemble.processes.child import WorkerDiedError, use_threads
from prefect_ensemble.store.volumes.volume import StorageError

RETRY_DELAYS = [1.0, 3.0, 10.0]
"""The seconds to wait after each storage fault. These retries cost no member a try."""

logger = logging.getLogger(__name__)


class Assignment:
    """A batch, and the worker that is kept for it."""

    def __init__(
        self,
        batch: Batch,
        send: Callable[[Call[BatchResult]], BatchResult],
        stopping: threading.Event,
        plan: Plan | None = None,
    ) -> None:
        """A worker in this process is given the `plan`. Others read it from the store."""
        self.batch, self._send, self._stopping, self._plan = batch, send, stopping, plan
        self.attempts = 0
        self.show: Report = output.show
        """Takes each line that the batch prints or logs, from any thread."""

    def __repr__(self) -> str:
        return f"<Assignment of {self.batch.name}>"

    @property
    def is_withdrawn(self) -> bool:
        """Whether the run was asked to stop before this batch began."""
        return self._stopping.is_set() and not self.attempts

    def attempt(self) -> BatchResult:
        """Send the batch to its worker, and wait for the result."""
        if self.is_withdrawn:
            return BatchResult(unfinished=self.batch.blocks)
        self.attempts += 1
        try:
            if self._plan:
                return self._send(functools.partial(_execute, self.batch, self._plan))
            return self._send(functools.partial(work_on, self.batch, self.attempts))
        except StorageError as error:
            if self.attempts <= len(RETRY_DELAYS):
                logger.warning("%s Trying again.", error)
            raise


def work_on(batch: Batch, attempt: int, channel: Channel) -> BatchResult:
    """Make an attempt at a batch, on a worker. Attempts are numbered from 1."""
    try:
        plan = batch.load_plan()
    except EnsembleError:
        raise
    except Exception as error:
        raise EnsembleError(f"A worker could not load the model. {user_traceback(error)}") from None
    volume, note = batch.writer.place.volume, f"{batch.writer.grant}/attempt-{attempt}"
    batch.checkpoints = batch.checkpoints if attempt == 1 else None
    # Dask repeats a task by itself when it loses a worker, and that one may still be writing.
    if first := volume.get(note):
        raise WorkerDiedError(f"The worker that began it, {first.decode()}, was lost.")
    volume.put(
        note, f"process {os.getpid()} on {socket.gethostname()}".encode(), batch.writer.grant
    )
    use_threads(plan.spec.site.cores)
    return _execute(batch, plan, channel)


def _execute(batch: Batch, plan: Plan, channel: Channel) -> BatchResult:
    return execute(batch, plan, channel, AnalysisSteps if plan.assimilation else Barriers)
