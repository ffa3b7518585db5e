"""The tasks that run in the flow's own process, which alone writes a store's metadata."""

import os
from collections.abc import Iterable

from prefect import get_run_logger

from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.stepping.messages import BatchResult
from prefect_ensemble.engine.summary import Summary
from prefect_ensemble.integration.assets import materialized
from prefect_ensemble.integration.task_defaults import ensemble_task
from prefect_ensemble.runtime.probing import isolated_prober
from prefect_ensemble.store.place import locate
from prefect_ensemble.study.study import Study, as_study


@ensemble_task("check the study")
def set_up(
    study: Study | Setup | str | os.PathLike[str],
    overwrite: bool = False,
    accept_change: bool = False,
) -> Setup:
    """Check every member, compare the study with its store, and probe the model. Writes nothing."""
    if not isinstance(study, Setup):
        study = Setup(as_study(study), overwrite=overwrite, accept_change=accept_change)
    study.decide(isolated_prober(study.study.timeout))
    return study


@ensemble_task("{setup.study.name}: prepare the store")
def create_store(setup: Setup, wait: bool = False) -> Run:
    """Take the store, and create or grow its arrays. Use the result in a `with` statement.

    With `wait`, a store that another run holds is waited for, not refused.
    """
    run = Run(setup, wait=wait)
    try:
        run.share_plan()
    except BaseException:
        run.close()
        raise
    return run


@ensemble_task("{run.study.name}: write results")
def write_results(run: Run, results: Iterable[BatchResult]) -> None:
    """Complete what batches wrote: make room for outputs that grew, then mark their members."""
    run.write_results(results)


@ensemble_task("{run.study.name}: archive checkpoints")
def archive_checkpoints(run: Run) -> None:
    """Keep the checkpoints that the study's retention rule names, in its archive."""
    kept, removed = run.archive()
    get_run_logger().info("Kept %d checkpoint files, and removed %d.", kept, removed)


@ensemble_task("{run.study.name}: finalize the store")
def finalize_store(run: Run) -> Summary:
    """Count what the store holds, give it up, and record it as an asset."""
    summary = run.summary()
    run.close()
    origin = run.study.start_from
    materialized(
        summary.store,
        [locate(run.study.locate(origin.store)).location] if origin else [],
        {key: getattr(summary, key) for key in ("members", "computed", "cached", "failed")},
        is_whole=not (summary.failed or summary.pending),
    )
    return summary
