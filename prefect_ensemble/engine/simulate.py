"""Running a study in this process, with the same engine and the same numbers as the flow."""

import os
import warnings
from typing import TYPE_CHECKING

from prefect_ensemble.engine.batch import execute
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.setup import Setup
from prefect_ensemble.engine.summary import MembersFailedError, Summary
from prefect_ensemble.errors import InputError
from prefect_ensemble.store.catalog import ROOT
from prefect_ensemble.store.memory import MemoryVolume
from prefect_ensemble.store.place import Place, locate
from prefect_ensemble.store.results import open_place, open_results
from prefect_ensemble.study.study import Study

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
    """Run a study here and now, with no server, and return what `open_results` would.

    Args:
        study: A study, or its file. Its own `store` and `cluster` are not used.
        store: By default the results stay in memory. With a path or URL they are stored, resumed
            and cached as by the flow. A `zarr.Group` receives a copy.
        grid: Make a dimension of each swept parameter, in place of `member`.
        overwrite: Replace what `store` holds.

    Warns if some members fail, and raises if all do.
    """
    study = study if isinstance(study, Study) else Study.from_file(study)
    if isinstance(store, str | os.PathLike):
        _report(run_here(Setup(study, locate(store), overwrite=overwrite)))
        return open_results(store, grid=grid)
    if store is not None and not overwrite and (len(store) or store.attrs):
        raise InputError("The group is not empty. Give an empty one, or pass overwrite=True.")
    volume = MemoryVolume()
    place = Place("memory", volume, "store")
    study = study.replace(checkpoint={"every_wall": 1e9})
    _report(run_here(Setup(study, place), keeps_state=False))
    if store is not None:
        _copy_into(store, {key: place.get(key) or b"" for key in volume.sizes(place.name)})
    return open_place(place, grid=grid, mask=True, chunks=None).load()


def run_here(setup: Setup, *, keeps_state: bool = True) -> Summary:
    setup.decide()  # a refusal must leave no folder behind
    with Run(setup, keeps_state=keeps_state) as run:
        while batch := run.next_batch(workers=1):
            result = execute(batch, run.plan, may_die=False)
            run.write_results([result])
            run.returned(batch, result)
            if result.unfinished and not result.gave_up:
                break
        run.archive()
        return run.summary()


def _report(summary: Summary) -> None:
    if summary.failed and not (summary.computed or summary.cached):
        raise MembersFailedError(summary)
    if summary.failed:
        warnings.warn(str(MembersFailedError(summary)), RuntimeWarning, stacklevel=3)


def _copy_into(group: "zarr.Group", contents: dict[str, bytes]) -> None:
    from zarr.buffer.cpu import Buffer
    from zarr.core.sync import sync

    if group.metadata.zarr_format != 3:
        raise InputError("The group has Zarr format 2. Give one of format 3.")
    sync(group.store_path.delete_dir())
    for key in sorted(contents, key=lambda key: key == ROOT):
        sync((group.store_path / key).set(Buffer.from_bytes(contents[key])))
