"""Running a study on this machine, with the flow's engine and numbers but without Prefect."""

import contextlib
import numbers
import os
import warnings
from typing import TYPE_CHECKING, Any

from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.engine.planning.probe import Trials
from prefect_ensemble.engine.planning.redo import Redo
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.start_from.lineage import source_stores
from prefect_ensemble.engine.summary import MembersFailedError
from prefect_ensemble.errors import InputError
from prefect_ensemble.processes.child import warm_up
from prefect_ensemble.processes.scratch import scratch_folder
from prefect_ensemble.runtime.executors.executor import Executor
from prefect_ensemble.runtime.executors.inline import InlineExecutor
from prefect_ensemble.runtime.executors.processes import ProcessExecutor
from prefect_ensemble.runtime.progress import notebook_bar
from prefect_ensemble.runtime.stages import Stages
from prefect_ensemble.store.catalog import ROOT
from prefect_ensemble.store.place import in_memory, locate
from prefect_ensemble.store.results import open_place, open_results
from prefect_ensemble.study.dating import filled
from prefect_ensemble.study.study import Study, as_study

if TYPE_CHECKING:
    import xarray as xr
    import zarr

    from prefect_ensemble.analysis.search.calibration import CalibrationResult
    from prefect_ensemble.analysis.search.posterior.result import PosteriorResult
    from prefect_ensemble.analysis.search.sensitivity import SensitivityResult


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
    """Run a study on this machine, with no Prefect server, and return its results.

    If some members fail, a warning says so, and their results are NaN from then on.

    Args:
        study: A study, or the path of its file. Its own `store` and `cluster` are not used.
        store: Where to keep the results. By default they stay in memory. With a path or a URL, only
            what that store lacks is computed. A `zarr.Group` receives a copy.
        grid: Make a dimension of each swept parameter, in place of `member`.
        overwrite: Start again, whatever `store` holds.
        accept_change: Go on after a change to the model or its inputs, and record it.
        workers: How many processes compute. With 1 that is your own process, unless the study has a
            `timeout`, which needs a process that can be ended.
        redo: The members of `store` that start again: their numbers, "failed" or "nonfinite".

    Returns:
        The dataset that `open_results` gives, with the scores of any validation sets. It has every
        member of the store, even those that only an earlier study asked for.

    Raises:
        InputError: The study was refused, and nothing was changed.
        MembersFailedError: No member succeeded.

    Example:
        >>> from prefect_ensemble import Study, simulate
        >>> study = Study(model="sir", clock={"stop": 50, "step": 1}, sweep={"beta": [0.1, 0.5]})
        >>> results = simulate(study, grid=True)
        >>> results.infected.dims
        ('beta', 'time')
        >>> (results.infected.max("time") > 100).values
        array([False,  True])
    """
    study = as_study(study)
    _check_workers(workers)
    trials = Trials(here=workers == 1 and not study.timeout, width=int(workers))
    if isinstance(store, str | os.PathLike):
        setup = Setup(
            study,
            locate(store),
            overwrite=overwrite,
            accept_change=accept_change,
            redo=redo,
            is_for_a_run=True,
            trials=trials,
        )
        _run(setup, _executor_for(setup, workers), keeps_state=True)
        return open_results(store, grid=grid)
    if store is not None and not overwrite and (len(store) or store.attrs):
        raise InputError("The group is not empty. Give an empty one, or pass overwrite=True.")
    setup = Setup(study.replace(checkpoint={"every_wall": 1e9}), in_memory(), trials=trials)
    executor = _executor_for(setup, workers)
    with contextlib.ExitStack() as stack:
        # Restart files may be too large for memory.
        if executor.is_isolated or getattr(setup.experiment.loaded.adapter, "restart", None):
            folder = stack.enter_context(scratch_folder("ensemble-"))
            setup = setup.but(place=locate(folder / "store.zarr"))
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
    """Find the parameters that a study's observations allow, with no Prefect server.

    The study's `posterior` section gives the priors, and every validation set that has an `error`
    counts. A warning tells of failed members, and of whatever makes the sample doubtful.

    Args:
        study: A study, or the path of its file. Its `cluster` is not used.
        store: Where to keep the final members. By default that is the store that the section names,
            or else one beside the study's.
        overwrite: Start again, whatever the store and its rounds hold.
        accept_change: Go on after a change to the model or its inputs, and record it.
        workers: How many processes compute, as for `simulate`.

    Returns:
        A result whose `parameters` has the `mean`, `sd`, `q05`, `q50` and `q95` of each parameter.
        It also has the `store`, the `log_evidence`, the number of `runs`, any `warnings`, and the
        paths of its `pictures`.

    Example:
        The number of the sick halves each day, so they recover at the rate log(2).

        >>> import xarray as xr
        >>> from prefect_ensemble import Study, posterior
        >>> sick = xr.DataArray([50, 25], {"time": [1, 2]}, name="infected")
        >>> study = Study(
        ...     model="sir",
        ...     clock={"stop": 2, "step": 0.5},
        ...     parameters={"beta": 0, "infected0": 100},
        ...     validation=dict(name="ward", data=sick, compare="infected", error={"normal": 2}),
        ...     posterior={"ranges": {"gamma": [0, 2]}, "members": 200},
        ... )
        >>> round(posterior(study, "ward.zarr").parameters["gamma"].mean, 1)
        0.7
    """
    result: PosteriorResult = _search("posterior", study, store, workers, overwrite, accept_change)
    return result


def calibrate(
    study: Study | str | os.PathLike[str],
    store: str | os.PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    accept_change: bool = False,
    workers: int = 1,
) -> "CalibrationResult":
    """Find a study's best parameters, with no Prefect server.

    The study's `calibrate` section gives their ranges. A warning tells of failed members.

    Args:
        study: A study, or the path of its file. Its `cluster` is not used.
        store: Where to keep the members. By default that is the store that the section names, or
            else one beside the study's.
        overwrite: Start again, whatever the store and its rounds hold.
        accept_change: Go on after a change to the model or its inputs, and record it.
        workers: How many processes compute, as for `simulate`.

    Returns:
        A result with the best `parameters`, their `score`, and the `member` of the `store` that has
        them. With several objectives, `front` lists the members that none beats. `cases` has the
        parameters of those members, or of the best one for each value of `for_each`.

    Example:
        The number of the sick halves each day, so they recover at the rate log(2).

        >>> import xarray as xr
        >>> from prefect_ensemble import Study, calibrate
        >>> sick = xr.DataArray([50, 25], {"time": [1, 2]}, name="infected")
        >>> study = Study(
        ...     model="sir",
        ...     clock={"stop": 2, "step": 0.5},
        ...     parameters={"beta": 0, "infected0": 100},
        ...     validation={"name": "ward", "data": sick, "compare": "infected"},
        ...     calibrate={"ranges": {"gamma": [0, 2]}, "budget": 30},
        ... )
        >>> round(calibrate(study, "ward.zarr").parameters["gamma"], 1)
        0.7
    """
    result: CalibrationResult = _search(
        "calibrate", study, store, workers, overwrite, accept_change
    )
    return result


def sensitivity(
    study: Study | str | os.PathLike[str],
    store: str | os.PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    accept_change: bool = False,
    workers: int = 1,
) -> "SensitivityResult":
    """Find which parameters matter, with no Prefect server.

    The study's `sensitivity` section gives the ranges and the design. A warning tells of failed
    members. This needs the `sensitivity` extra.

    Args:
        study: A study, or the path of its file. Its `cluster` is not used.
        store: Where to keep the members. By default that is the store that the section names, or
            else one beside the study's.
        overwrite: Start again, whatever the store and its rounds hold.
        accept_change: Go on after a change to the model or its inputs, and record it.
        workers: How many processes compute, as for `simulate`.

    Returns:
        A result with `indices` for each quantity, and `over_time` for those that are followed in
        time. It also has the `store`, the path of the `picture`, and how many members `failed`.

    Example:
        How many are infected at the start does not depend on `beta`.

        >>> from prefect_ensemble import Study, sensitivity
        >>> study = Study(
        ...     model="sir",
        ...     clock={"stop": 1, "step": 1},
        ...     outputs={"variables": "infected", "at": 0},
        ...     sensitivity={"ranges": {"beta": [0, 1], "infected0": [1, 9]}, "n": 64},
        ... )
        >>> [indices] = sensitivity(study, "sir.zarr").indices
        >>> {name: round(total.value) for name, total in indices.total.items()}
        {'beta': 0, 'infected0': 1}
    """
    result: SensitivityResult = _search(
        "sensitivity", study, store, workers, overwrite, accept_change
    )
    return result


def _search(
    section: str,
    study: Study | str | os.PathLike[str],
    store: str | os.PathLike[str] | None,
    workers: int,
    overwrite: bool,
    accept_change: bool,
) -> Any:
    from prefect_ensemble.analysis.searches import check_search, run_search

    _check_workers(workers)
    options = {"overwrite": overwrite, "accept_change": accept_change}
    search = check_search(section, filled(as_study(study)), store, **options)
    with notebook_bar() as conclude, _executor_for(search.setup, workers) as executor:
        result = run_search(search, AnalysisRunner(executor, search.place))[0]
        conclude(str(result))
    for warning in result.warnings:
        warnings.warn(warning, RuntimeWarning, stacklevel=3)
    return result


class LocalStages(Stages):
    """A run that ends with its scores, and with their picture if it `draws`."""

    def __init__(self, executor: Executor, *, draws: bool = False) -> None:
        super().__init__(executor)
        self._draws = draws

    def score(self, run: Run) -> None:
        if source_stores(run.study):
            from prefect_ensemble.analysis.predictions import inherit_errors

            inherit_errors(run.writer, run.study)
        if not run.study.validation:
            return
        from prefect_ensemble.analysis.plots.scores import update_picture
        from prefect_ensemble.analysis.scoring.scores import finish_scores

        # A rerun loads the model again, and it may have changed its own globals in this process.
        run.experiment.loaded.refresh_fingerprint()
        runner = AnalysisRunner(self.executor, run.place)
        finish_scores(run.writer, run.study, runner)
        if self._draws:
            update_picture(run.writer, run.study, runner)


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
    if setup.study.watch.repeat_within:
        warm_up()  # so that the audit need not wait for its process
    with notebook_bar() as conclude, executor:
        summary = LocalStages(executor).run(setup, keeps_state=keeps_state)
        conclude(str(summary))
    if summary.failed and not (summary.computed or summary.cached):
        raise MembersFailedError(summary)
    if summary.failed:
        store = f", {summary.store!r}" * keeps_state
        remedy = "".join(
            f"\ndebug(study, {each.member}{store}) runs that member alone, and the coordinate "
            "'error' of the results tells of each."
            for each in summary.failures[:1]
        )
        warnings.warn(f"{MembersFailedError(summary)}{remedy}", RuntimeWarning, stacklevel=3)


def _copy_into(group: "zarr.Group", contents: dict[str, bytes]) -> None:
    from zarr.buffer.cpu import Buffer

    from prefect_ensemble._compat.zarr import sync

    if group.metadata.zarr_format != 3:
        raise InputError("The group has Zarr format 2. Give one of format 3.")
    sync(group.store_path.delete_dir())
    for key in sorted(contents, key=lambda key: key == ROOT):
        sync((group.store_path / key).set(Buffer.from_bytes(contents[key])))
