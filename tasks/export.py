"""The task that writes a store's results in another format."""

import contextlib
import functools
import os
from pathlib import Path
from typing import Any

import distributed
from prefect import get_run_logger
from prefect.context import FlowRunContext
from prefect_dask.task_runners import DaskTaskRunner

from prefect_ensemble.integration.assets import materialized
from prefect_ensemble.integration.exports import RunExport
from prefect_ensemble.integration.task_defaults import ensemble_task
from prefect_ensemble.integration.task_runner import flow_executor
from prefect_ensemble.runtime.dask.connect import Connection
from prefect_ensemble.runtime.executors.dask import DaskExecutor, is_on_a_worker
from prefect_ensemble.runtime.executors.executor import Executor
from prefect_ensemble.runtime.executors.inline import InlineExecutor
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import locate
from prefect_ensemble.study.cluster import Cluster


@ensemble_task("export {out}")
def export_results(
    store: str | os.PathLike[str], out: str | os.PathLike[str], **options: Any
) -> Path:
    """Write a store's results as NetCDF, Zarr, CSV or Parquet, and record that as an asset.

    The work is done on the flow's Dask cluster, if it has one.

    Args:
        store: The store's path or URL.
        out: The file to make, or for Zarr the folder. Its ending chooses the format.
        **options: The keywords of `prefect_ensemble.export_results`, other than `client`.

    Returns:
        The full path of what was written.

    Example:
        >>> from prefect_ensemble import Study, simulate
        >>> from prefect_ensemble.tasks import export_results
        >>> _ = simulate(Study(model="sir", clock={"stop": 9, "step": 1}), "sir.zarr")
        >>> export_results("sir.zarr", "infected.csv", variables=["infected"]).is_file()
        True
    """
    from prefect_ensemble.analysis.export.request import Export

    export = Export(store, out, **options)
    with _executor() as executor:
        export.write(executor)
    get_run_logger().info(
        "Wrote %s: %d members, %d of them finished.", export.out, export.members, export.finished
    )
    counts = {"format": export.format, "members": export.members, "finished": export.finished}
    materialized(str(export.out), [locate(store).location], counts)
    return export.out


def _executor() -> contextlib.AbstractContextManager[Executor]:
    if is_on_a_worker():
        return DaskExecutor(lambda: Connection(distributed.get_client()))
    context = FlowRunContext.get()
    has_dask = context is not None and isinstance(context.task_runner, DaskTaskRunner)
    return flow_executor(Cluster()) if has_dask else InlineExecutor()


def export_run(export: RunExport, folder: str, store: str, members: list[int] | None) -> list[str]:
    """Export a run's members into a folder of their own, and return the names of the files."""
    files = export.files(read_catalog(locate(store)))
    for name, variables in files.items():
        options = {"variables": variables, "members": members, "overwrite": True}
        export.put(folder, name, functools.partial(export_results, store, **options))
    return list(files)
