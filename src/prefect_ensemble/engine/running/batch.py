"""A batch as a plain function, which runs wherever the store can be reached."""

import logging
import time

from prefect_ensemble.engine.running.batch_state import BatchState, StopBatch
from prefect_ensemble.engine.running.block import BlockRunner
from prefect_ensemble.engine.running.block_commit import BlockCommit
from prefect_ensemble.engine.running.heartbeat import Heartbeat
from prefect_ensemble.engine.running.legs import Barriers
from prefect_ensemble.engine.running.messages import Batch, BatchResult, Plan
from prefect_ensemble.engine.running.monitor import SideEffectMonitor
from prefect_ensemble.engine.running.site import site_of
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.global_generators import UnseededDrawError
from prefect_ensemble.processes.channel import Channel
from prefect_ensemble.processes.starts import Starts
from prefect_ensemble.store.arrays import DamagedChunkError
from prefect_ensemble.store.checkpoints import CheckpointIndex
from prefect_ensemble.store.pipeline import Pipeline
from prefect_ensemble.store.table import TableReader
from prefect_ensemble.store.verify import reset_blocks

logger = logging.getLogger(__name__)


def execute(
    batch: Batch, plan: Plan, channel: Channel, barriers: type[Barriers] = Barriers
) -> BatchResult:
    """Run whatever is pending in the batch's blocks. Calling it again repeats nothing."""
    started = time.monotonic()
    place, catalog, spec = batch.writer.place, plan.catalog, plan.spec
    interval = min(plan.checkpoint.every_wall, plan.timeout or 1)
    heartbeat = Heartbeat(batch.writer, channel, interval, plan.timeout)
    checkpoints, batch.checkpoints = CheckpointIndex(place, catalog, batch.checkpoints), None
    monitor = SideEffectMonitor(batch, plan)
    shared = BatchState(batch, plan, checkpoints, heartbeat, monitor)
    table = TableReader(place, catalog)
    with heartbeat, monitor.watching(), Pipeline() as pipeline, Starts().counting() as starts:
        for position, block in enumerate(batch.blocks):
            cohort = Cohort(spec, table.of_block(block), site_of(shared, block))
            try:
                _run_block(barriers, shared, cohort, pipeline, block)
            except StopBatch:
                shared.result.unfinished = batch.blocks[position:]
                break
        pipeline.drain()
    shared.result.seconds, shared.result.starts = time.monotonic() - started, starts.count
    return shared.result


def _run_block(
    barriers: type[Barriers], shared: BatchState, cohort: Cohort, pipeline: Pipeline, block: int
) -> None:
    writer, plan, was_reset = shared.batch.writer, shared.plan, False
    while True:
        try:
            commits = BlockCommit(
                plan, writer, shared.checkpoints, pipeline, block, shared.batch.is_checked
            )
            BlockRunner(shared, cohort, commits, barriers(shared, cohort, commits)).run()
            return
        except UnseededDrawError:
            pipeline.drain()
            shared.heartbeat.finished = shared.result.computed + shared.result.failed
        except DamagedChunkError as damage:
            if was_reset:
                raise
            logger.warning("%s The members that share it start again.", damage)
            pipeline.drain()
            reset_blocks(writer, plan.catalog, [block], shared.checkpoints)
            was_reset = True
