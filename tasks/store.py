"""The tasks that run in the flow's own process, which alone writes a store's metadata."""

import os
from collections.abc import Iterable

from prefect import get_run_logger

from prefect_ensemble.engine.planning.decision import decide
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.running.messages import BatchResult
from prefect_ensemble.engine.summary import Summary
from prefect_ensemble.integration.assets import materialized
from prefect_ensemble.integration.task_defaults import ensemble_task
from prefect_ensemble.store.place import locate
from prefect_ensemble.study.study import Study, as_study


@ensemble_task("check the study")
def set_up(
    study: Study | Setup | str | os.PathLike[str],
    overwrite: bool = False,
    accept_change: bool = False,
) -> Setup:
    """Check every member, compare the study with its store, and try the model's first steps.

    This is the first task of a run, and it writes nothing.

    Args:
        study: A study, or the path of its file.
        overwrite: Plan to start again, whatever the store holds.
        accept_change: Plan to go on after a change to the model or its inputs.

    Returns:
        The plan, to be given to `create_store`.

    Raises:
        InputError: The study was refused.

    Example:
        >>> from prefect_ensemble import Study
        >>> from prefect_ensemble.tasks import set_up
        >>> setup = set_up(Study(model="sir", clock={"stop": 9, "step": 1}, store="sir.zarr"))
        >>> setup.study.name
        'sir'
    """
    if not isinstance(study, Setup):
        study = Setup(
            as_study(study), overwrite=overwrite, accept_change=accept_change, is_for_a_run=True
        )
    decide(study)
    return study


@ensemble_task("{setup.study.name}: prepare the store")
def create_store(setup: Setup, wait: bool = False, keeps_state: bool = True) -> Run:
    """Take hold of the store, and create or grow its arrays.

    Args:
        setup: What `set_up` returned.
        wait: If another run holds the store, wait for it. By default that is refused.
        keeps_state: Keep the members' last states, from which a later stop continues.

    Returns:
        The run, which the other tasks take. Use it in a `with` statement, whose end gives the store
        up. Its method `batches(workers)` divides the work that is left.

    Example:
        >>> from prefect_ensemble import Study, open_results
        >>> from prefect_ensemble.tasks import create_store, set_up
        >>> study = Study(model="sir", clock={"stop": 9, "step": 1}, store="sir.zarr")
        >>> with create_store(set_up(study)) as run:
        ...     print(open_results("sir.zarr").status.values)  # 0 is pending
        [0]
    """
    run = Run(setup, wait=wait, keeps_state=keeps_state)
    try:
        run.share_plan()
    except BaseException:
        run.close()
        raise
    return run


@ensemble_task("{run.study.name}: write results")
def write_results(run: Run, results: Iterable[BatchResult]) -> None:
    """Complete what `run_batch` wrote: make room for outputs that grew, and mark their members.

    Args:
        run: What `create_store` returned.
        results: What `run_batch` returned for each batch.

    Example:
        >>> from prefect_ensemble import Study, open_results
        >>> from prefect_ensemble.tasks import create_store, run_batch, set_up, write_results
        >>> study = Study(model="sir", clock={"stop": 9, "step": 1}, store="sir.zarr")
        >>> with create_store(set_up(study)) as run:
        ...     write_results(run, [run_batch(batch) for batch in run.batches()])
        >>> open_results("sir.zarr").end_time.item()
        9.0
    """
    run.write_results(results)


@ensemble_task("{run.study.name}: archive checkpoints")
def archive_checkpoints(run: Run) -> None:
    """Keep the checkpoints that the study's `checkpoint` section asks for, and remove the rest.

    Args:
        run: What `create_store` returned, once its batches have ended.

    Example:
        >>> from pathlib import Path
        >>> from prefect_ensemble import Study, simulate
        >>> from prefect_ensemble.tasks import archive_checkpoints, create_store, set_up
        >>> study = Study(model="sir", clock={"stop": 9, "step": 1}, store="sir.zarr")
        >>> _ = simulate(study, study.store)
        >>> with create_store(set_up(study.replace(checkpoint={"archive": "kept"}))) as run:
        ...     archive_checkpoints(run)
        >>> any(Path("kept").iterdir())
        True
    """
    kept, removed = run.archive()
    get_run_logger().info("Kept %d checkpoint files, and removed %d.", kept, removed)


@ensemble_task("{run.study.name}: finalize the store")
def finalize_store(run: Run) -> Summary:
    """Count what the store holds, give it up, and record it as a Prefect asset.

    This is the last task of a run. Failed members are counted, and raise no error.

    Args:
        run: What `create_store` returned.

    Returns:
        A `Summary`, with the store and the counts of its members.

    Example:
        >>> from prefect_ensemble import Study
        >>> from prefect_ensemble.tasks import create_store, finalize_store, set_up
        >>> study = Study(model="sir", clock={"stop": 9, "step": 1}, store="sir.zarr")
        >>> with create_store(set_up(study)) as run:
        ...     print(finalize_store(run))
        1 member: 0 computed, 0 cached, 0 failed, 1 not run
    """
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
