"""What the blocks of one batch share, and which errors are a member's own."""

import logging
import time
from dataclasses import dataclass, field

from prefect_ensemble.changes.refusals import ModelChangedError
from prefect_ensemble.engine.running.block_commit import BlockCommit
from prefect_ensemble.engine.running.heartbeat import Heartbeat
from prefect_ensemble.engine.running.messages import Batch, BatchResult, Plan
from prefect_ensemble.engine.running.monitor import SideEffectMonitor
from prefect_ensemble.engine.simulation.moments import note_moment
from prefect_ensemble.engine.simulation.records import UnsuitableModelError
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.model.failures import Failure, user_traceback
from prefect_ensemble.model.site import Interrupted
from prefect_ensemble.processes.signals import shutting_down
from prefect_ensemble.store.arrays import DamagedChunkError
from prefect_ensemble.store.checkpoints import CheckpointIndex
from prefect_ensemble.store.volumes.volume import OwnershipLostError, StorageError, StorageFullError

_NOT_THE_MEMBERS_FAULT = (
    *(StorageError, StorageFullError, OwnershipLostError, DamagedChunkError),
    *(UnsuitableModelError, ModelChangedError),
)

logger = logging.getLogger(__name__)


class StopBatch(BaseException):
    """Leave the batch."""


@dataclass
class BatchState:
    """What the blocks of one batch share."""

    batch: Batch
    plan: Plan
    checkpoints: CheckpointIndex
    heartbeat: Heartbeat
    monitor: SideEffectMonitor
    result: BatchResult = field(default_factory=BatchResult)
    committed_at: float = field(default_factory=time.monotonic)
    unsaved_steps: int = 0
    failure_kinds: set[str] = field(default_factory=set)
    warned: set[str] = field(default_factory=set)

    @property
    def doubts_model(self) -> bool:
        return not (self.batch.is_proven or self.result.computed or len(self.failure_kinds) > 1)

    def commit(self, commits: BlockCommit, wait: bool = True) -> None:
        self.monitor.before_commit(self.result)
        commits.commit(self.result, wait=wait)
        self.committed_at, self.unsaved_steps = time.monotonic(), 0

    def warn_once(self, message: str) -> None:
        if message not in self.warned:
            self.warned.add(message)
            logger.warning("%s", message)


def member_error(
    error: BaseException, shared: BatchState, simulation: Simulation | None
) -> Failure:
    """Describe an error that a member is to blame for. Any other is raised again."""
    is_members = isinstance(error, Exception | SystemExit)
    is_members &= not isinstance(error, _NOT_THE_MEMBERS_FAULT)
    if simulation and is_members:
        note_moment(error, simulation)
    if simulation:
        simulation.abandon()
    if isinstance(error, Interrupted):
        raise StopBatch from None
    if not is_members:
        raise error
    shared.monitor.files.settle(failed=True)
    # The signal to stop may have ended a program that the model ran.
    if shutting_down.is_set():
        raise StopBatch from None
    return user_traceback(error)
