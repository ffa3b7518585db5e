"""The task that writes a store's results in another format."""

import contextlib
import os
from pathlib import Path
from typing import Any

import distributed
from prefect import get_run_logger
from prefect.context import FlowRunContext
from prefect_dask.task_runners import DaskTaskRunner

from prefect_ensemble.integration.task_defaults import ensemble_task
from prefect_ensemble.integration.task_runner import EnsembleTaskRunner


@ensemble_task("export {out}")
def export_results(
    store: str | os.PathLike[str], out: str | os.PathLike[str], **options: Any
) -> Path:
    """`prefect_ensemble.export_results`, on the flow's Dask cluster if it has one."""
    from prefect_ensemble.analysis.export.request import Export

    export = Export(store, out, **options)
    with _client() as client:
        export.write(client)
    get_run_logger().info(
        "Wrote %s: %d members, %d of them finished.", export.out, export.members, export.finished
    )
    return export.out


def _client() -> contextlib.AbstractContextManager[distributed.Client | None]:
    if _is_on_a_worker():
        # It gives up this task's thread, which the pieces may need.
        lent: contextlib.AbstractContextManager[distributed.Client] = distributed.worker_client()
        return lent
    context = FlowRunContext.get()
    runner = context.task_runner if context else None
    if isinstance(runner, EnsembleTaskRunner) and runner.connect().pool:
        return contextlib.nullcontext()  # its workers come only while batches are waiting
    return contextlib.nullcontext(runner.client if isinstance(runner, DaskTaskRunner) else None)


def _is_on_a_worker() -> bool:
    try:
        distributed.get_worker()
    except ValueError:
        return False
    return True
