"""The tasks that step members."""

import functools
import pickle
from collections.abc import Callable, Sequence
from typing import Any

from prefect.context import TaskRunContext
from prefect.states import Completed

from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.stepping.messages import Batch, BatchResult
from prefect_ensemble.integration.listeners import flow_listeners, log_line
from prefect_ensemble.integration.logs import relayed_logs
from prefect_ensemble.integration.task_defaults import ensemble_task
from prefect_ensemble.integration.task_runner import flow_executor
from prefect_ensemble.processes import pool
from prefect_ensemble.processes.child import outcome_of
from prefect_ensemble.runtime.batches import run_members, work_on
from prefect_ensemble.runtime.events import on_progress
from prefect_ensemble.store.volumes.volume import parent_of


@ensemble_task("{batch.name}", retries=0, retry_delay_seconds=None)  # the batch retries by itself
def run_batch(batch: Batch) -> BatchResult:
    """Run some blocks of members, and write their snapshots and checkpoints to the store."""
    context = TaskRunContext.get()
    call = functools.partial(work_on, batch, bool(context and context.task_run.run_count > 1))
    answer = pool.call(parent_of(batch.writer.grant), pickle.dumps(call), log_line)
    result: BatchResult = outcome_of(answer)
    return result


@ensemble_task("{run.study.name}: {run.cached} finished members")
def cached_members(run: Run) -> Any:
    return Completed(name="Cached", message="These members are already in the store.")


def run_batches(run: Run, listeners: Sequence[Callable[[float, int], None]] = ()) -> None:
    """Run all that is left, outliving workers that die. Each batch shows as a task run.

    When the flow is interrupted or cancelled, the batches take a checkpoint before it ends.
    Each listener is called about twice a second, with the members behind us and the number to run.
    """
    if run.cached:
        cached_members(run)
    with (
        relayed_logs(),
        flow_executor(run.study.located_cluster) as executor,
        flow_listeners() as prefects,
    ):
        run_members(run, executor, [*prefects, *map(on_progress, listeners)])
