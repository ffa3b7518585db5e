"""Running a study in this process, with the same engine and the same numbers as the flow."""

import os
import warnings
from typing import TYPE_CHECKING

from prefect_ensemble.analysis.executor import Executor
from prefect_ensemble.analysis.scoring.live import final_reading
from prefect_ensemble.analysis.scoring.scores import update_scores
from prefect_ensemble.analysis.scoring.tensorboard import Board
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.simulate import run_here
from prefect_ensemble.engine.summary import MembersFailedError, Summary
from prefect_ensemble.errors import InputError
from prefect_ensemble.store.catalog import ROOT
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import Place, locate
from prefect_ensemble.store.results import open_place, open_results
from prefect_ensemble.store.volumes.memory import MemoryVolume
from prefect_ensemble.study.study import Study, as_study

if TYPE_CHECKING:
    import xarray as xr
    import zarr


def simulate(
    study: Study | str | os.PathLike[str],
    store: "str | os.PathLike[str] | zarr.Group | None" = None,
    *,
    grid: bool = False,
    overwrite: bool = False,
) -> "xr.Dataset":
    """Run a study here and now, with no server, and return what `open_results` would, scores too.

    Args:
        study: A study, or its file. Its own `store` and `cluster` are not used.
        store: By default the results stay in memory. With a path or URL they are stored, resumed
            and cached as by the flow. A `zarr.Group` receives a copy.
        grid: Make a dimension of each swept parameter, in place of `member`.
        overwrite: Replace what `store` holds.

    Warns if some members fail, and raises if all do.
    """
    study = as_study(study)
    if isinstance(store, str | os.PathLike):
        _report(_run_and_score(Setup(study, locate(store), overwrite=overwrite)))
        return open_results(store, grid=grid)
    if store is not None and not overwrite and (len(store) or store.attrs):
        raise InputError("The group is not empty. Give an empty one, or pass overwrite=True.")
    volume = MemoryVolume()
    place = Place("memory", volume, "store")
    study = study.replace(checkpoint={"every_wall": 1e9})
    _report(_run_and_score(Setup(study, place), keeps_state=False))
    if store is not None:
        _copy_into(store, {key: place.get(key) or b"" for key in volume.sizes(place.name)})
    return open_place(place, grid=grid, mask=True, chunks=None).load()


def _run_and_score(setup: Setup, *, keeps_state: bool = True) -> Summary:
    summary = run_here(setup, keeps_state=keeps_state)
    if setup.study.validation:
        with Lease(setup.place) as writer:
            catalog = update_scores(writer, setup.study, Executor())
        Board(setup.study, catalog.id).record(
            final_reading(setup.place, setup.study), is_final=True
        )
    return summary


def _report(summary: Summary) -> None:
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
