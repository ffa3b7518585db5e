"""The tasks that step members."""

import functools
import pickle
from collections.abc import Callable, Sequence

from prefect.context import TaskRunContext

from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.running.messages import Batch, BatchResult
from prefect_ensemble.integration.limits import BATCH_TAG
from prefect_ensemble.integration.logs import log_line, relayed_logs
from prefect_ensemble.integration.task_defaults import ensemble_task
from prefect_ensemble.integration.task_runner import flow_executor
from prefect_ensemble.processes import pool
from prefect_ensemble.processes.child import outcome_of
from prefect_ensemble.runtime.attempts import work_on
from prefect_ensemble.runtime.events import on_progress
from prefect_ensemble.store.volumes.volume import parent_of
from prefect_ensemble.tasks.stages import TaskStages


@ensemble_task("{batch.name}", tags=[BATCH_TAG])
def run_batch(batch: Batch) -> BatchResult:
    """Run one batch of members, and write their snapshots and checkpoints to the store.

    Use this if you place the batches yourself, and `run_batches` otherwise.

    Args:
        batch: One of those that `run.batches(workers)` gives.

    Returns:
        A record of what was written, to be given to `write_results`.

    Example:
        >>> from prefect import flow
        >>> from prefect_ensemble import Study, tasks
        >>> @flow
        ... def by_hand(study):
        ...     with tasks.create_store(tasks.set_up(study)) as run:
        ...         results = tasks.run_batch.map(list(run.batches(workers=2))).result()
        ...         tasks.write_results(run, results)
        ...         return tasks.finalize_store(run)
        >>> print(by_hand(Study(model="sir", clock={"stop": 9, "step": 1}, store="sir.zarr")))
        1 member: 1 computed, 0 cached, 0 failed
    """
    context = TaskRunContext.get()
    call = functools.partial(work_on, batch, context.task_run.run_count if context else 1)
    answer = pool.call(parent_of(batch.writer.grant), pickle.dumps(call), log_line)
    result: BatchResult = outcome_of(answer)
    return result


def run_batches(run: Run, listeners: Sequence[Callable[[float, int], None]] = ()) -> None:
    """Run all the members that are left, and outlive workers that die.

    Each batch is a task run with the tag `ensemble-batch`. If the flow is interrupted or cancelled,
    the batches take a checkpoint before it ends. The members run on the flow's Dask task runner if
    it has a cluster of its own, and else on the study's `cluster`.

    Args:
        run: What `create_store` returned.
        listeners: Functions that are called about twice a second with two numbers: how many members
            are done, and how many there are to run.

    Example:
        >>> from prefect import flow
        >>> from prefect_ensemble import Study, tasks
        >>> @flow
        ... def epidemic(study):
        ...     with tasks.create_store(tasks.set_up(study)) as run:
        ...         tasks.run_batches(run)
        ...         tasks.archive_checkpoints(run)
        ...         return tasks.finalize_store(run)
        >>> print(epidemic(Study(model="sir", clock={"stop": 9, "step": 1}, store="sir.zarr")))
        1 member: 1 computed, 0 cached, 0 failed
    """
    with relayed_logs(), flow_executor(run.study.located_cluster) as executor:
        TaskStages(executor, [*map(on_progress, listeners)]).run_batches(run)
