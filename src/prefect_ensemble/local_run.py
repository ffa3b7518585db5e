"""Running a study on this machine, with the flow's engine and numbers but without Prefect."""

import contextlib
import numbers
import os
import warnings
from typing import TYPE_CHECKING

from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.engine.planning.redo import Redo
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.summary import MembersFailedError, Summary
from prefect_ensemble.errors import InputError
from prefect_ensemble.processes.scratch import scratch_folder
from prefect_ensemble.runtime.batches import run_study
from prefect_ensemble.runtime.executors.executor import Executor
from prefect_ensemble.runtime.executors.inline import InlineExecutor
from prefect_ensemble.runtime.executors.processes import ProcessExecutor
from prefect_ensemble.runtime.progress import notebook_bar
from prefect_ensemble.store.catalog import ROOT
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import in_memory, locate
from prefect_ensemble.store.results import open_place, open_results
from prefect_ensemble.study.study import Study, as_study

if TYPE_CHECKING:
    import xarray as xr
    import zarr

    from prefect_ensemble.analysis.search.posterior.result import PosteriorResult


def simulate(
    study: Study | str | os.PathLike[str],
    store: "str | os.PathLike[str] | zarr.Group | None" = None,
    *,
    grid: bool = False,
    overwrite: bool = False,
    accept_change: bool = False,
    workers: int = 1,
    redo: Redo = None,
) -> "xr.Dataset":
    """Run a study here and now, with no server, and return what `open_results` would, scores too.

    Args:
        study: A study, or its file. Its own `store` and `cluster` are not used.
        store: By default the results stay in memory. With a path or URL they are stored, resumed
            and cached as by the flow. A `zarr.Group` receives a copy.
        grid: Make a dimension of each swept parameter, in place of `member`.
        overwrite: Replace what `store` holds.
        accept_change: Go on after a change to the model or its inputs, and record it.
        workers: How many processes compute. With 1 that is this process, unless the study has a
            `timeout`, which takes a process that can be ended.
        redo: Members of `store` that start again: their numbers, "failed" or "nonfinite".

    Warns if some members fail, and raises if all do.
    """
    study = as_study(study)
    _check_workers(workers)
    if isinstance(store, str | os.PathLike):
        setup = Setup(
            study, locate(store), overwrite=overwrite, accept_change=accept_change, redo=redo
        )
        _run(setup, _executor_for(setup, workers), keeps_state=True)
        return open_results(store, grid=grid)
    if store is not None and not overwrite and (len(store) or store.attrs):
        raise InputError("The group is not empty. Give an empty one, or pass overwrite=True.")
    setup = Setup(study.replace(checkpoint={"every_wall": 1e9}), in_memory())
    executor = _executor_for(setup, workers)
    with contextlib.ExitStack() as stack:
        if executor.is_isolated:
            folder = stack.enter_context(scratch_folder("ensemble-"))
            setup.place = locate(folder / "store.zarr")
        _run(setup, executor, keeps_state=False)
        place = setup.place
        if store is not None:
            _copy_into(
                store, {key: place.get(key) or b"" for key in place.volume.sizes(place.name)}
            )
        return open_place(place, grid=grid, mask=True, chunks=None).load()


def posterior(
    study: Study | str | os.PathLike[str],
    store: str | os.PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    accept_change: bool = False,
    workers: int = 1,
) -> "PosteriorResult":
    """Sample the posterior of a study's `posterior` section here and now, with no server.

    Args:
        study: A study, or its file. Its `cluster` is not used.
        store: For the final members. By default that of the section, or one beside the study's.
        overwrite: Start again, whatever the store and its rounds hold.
        accept_change: Go on after a change to the model or its inputs, and record it.
        workers: How many processes compute, as for `simulate`.

    Warns of failed members, and of whatever makes the sample doubtful.
    """
    from prefect_ensemble.analysis.plots.posterior import add_pictures
    from prefect_ensemble.analysis.search.posterior.inference import Inference

    study = as_study(study)
    _check_workers(workers)
    if store is not None and study.posterior:
        study = study.replace(posterior=dict(study.posterior) | {"store": locate(store).location})
    inference = Inference(study, overwrite=overwrite, accept_change=accept_change)
    with _executor_for(inference.setup, workers) as executor:
        result = inference.run(AnalysisRunner(executor, inference.place))
    for warning in result.warnings:
        warnings.warn(warning, RuntimeWarning, stacklevel=2)
    return add_pictures(inference, result)[0]


def run_and_score(
    setup: Setup,
    executor: Executor,
    *,
    keeps_state: bool = True,
    wait: bool = False,
    draws: bool = False,
) -> Summary:
    summary = run_study(setup, executor, keeps_state=keeps_state, wait=wait)
    if setup.study.validation:
        from prefect_ensemble.analysis.plots.scores import update_picture
        from prefect_ensemble.analysis.scoring.scores import finish_scores

        runner = AnalysisRunner(executor, setup.place)
        with Lease(setup.place, wait=wait) as writer:
            finish_scores(writer, setup.study, runner)
            if draws:
                update_picture(writer, setup.study, runner)
    return summary


def _check_workers(workers: object) -> None:
    if isinstance(workers, bool) or not isinstance(workers, numbers.Integral) or workers < 1:
        raise InputError(f"workers cannot be {workers!r}. Give a whole number, at least 1.")


def _executor_for(setup: Setup, workers: int) -> Executor:
    if workers == 1 and setup.study.timeout:
        try:
            setup.experiment.loaded.code.pack(setup.spec())
        except InputError as error:
            warnings.warn(f"The timeout acts only between steps. {error}", stacklevel=3)
        else:
            return ProcessExecutor(1)
    return InlineExecutor() if workers == 1 else ProcessExecutor(int(workers))


def _run(setup: Setup, executor: Executor, *, keeps_state: bool) -> None:
    with notebook_bar(), executor:
        summary = run_and_score(setup, executor, keeps_state=keeps_state)
    if summary.failed and not (summary.computed or summary.cached):
        raise MembersFailedError(summary)
    if summary.failed:
        warnings.warn(str(MembersFailedError(summary)), RuntimeWarning, stacklevel=3)


def _copy_into(group: "zarr.Group", contents: dict[str, bytes]) -> None:
    from zarr.buffer.cpu import Buffer

    from prefect_ensemble._compat.zarr import sync

    if group.metadata.zarr_format != 3:
        raise InputError("The group has Zarr format 2. Give one of format 3.")
    sync(group.store_path.delete_dir())
    for key in sorted(contents, key=lambda key: key == ROOT):
        sync((group.store_path / key).set(Buffer.from_bytes(contents[key])))
