"""Where a study's store and archive go, and what is there already."""

import os
from pathlib import Path

from prefect_ensemble._compat.prefect_folders import temporary_workspace_of
from prefect_ensemble.errors import OVERWRITE, InputError
from prefect_ensemble.store.catalog import (
    FORMAT_ATTRIBUTE,
    Catalog,
    find_catalog,
    root_attributes,
)
from prefect_ensemble.store.checkpoints import CheckpointIndex
from prefect_ensemble.store.place import Place, locate
from prefect_ensemble.store.status import FAILED, is_whole, read_status
from prefect_ensemble.study.date_placeholder import fill_date
from prefect_ensemble.study.dating import date_of
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study


def place_of(study: Study) -> Place:
    with under(study.file), under("store"):
        if study.store is None:
            raise InputError("say where the results go, as in store: results/study.zarr")
        return locate(study.locate(fill_date(study.store, date_of(study))))


def check_writable(place: Place) -> None:
    """Only what shows without writing; taking the lease is the real test."""
    _refuse_vanishing("store", Path(place.location))
    parents = Path(place.location).parents if Path(place.location).is_absolute() else ()
    nearest = next((folder for folder in parents if os.path.exists(folder)), None)  # noqa: PTH110
    if nearest and not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InputError(
            f"store: {place.location} cannot be written, as {nearest} is not a folder that you "
            "may write in. Choose another path."
        )


def _refuse_vanishing(key: str, path: Path) -> None:
    if path.is_absolute() and (workspace := temporary_workspace_of(path)):
        raise InputError(
            f"{key}: {path} would be lost, as Prefect deletes {workspace}, its copy of the code.",
            remedy="Give an absolute path or an s3:// address, or deploy with a store_block.",
        )


def check_archive(archive: str | None) -> None:
    """A wrong bucket should not come to light only after the work is done."""
    if archive and "://" in archive:
        with under("checkpoint.archive"):
            target = locate(f"{archive}/probe")
            target.volume.is_vacant(target.name)


def existing_catalog(place: Place, overwrite: bool) -> Catalog | None:
    if place.volume.is_vacant(place.name):
        return None
    attributes = root_attributes(place)
    is_zarr_2 = any(place.get(marker) is not None for marker in (".zgroup", ".zarray"))
    if attributes is None and not is_zarr_2:
        raise InputError(
            f"store: {place.location} exists and is not a Zarr store, so it is never "
            "overwritten. Choose another path, or move it away."
        )
    if overwrite:
        return None
    if FORMAT_ATTRIBUTE not in (attributes or {}):
        raise InputError(
            f"store: {place.location} holds other data.",
            remedy=("Choose another path, or replace it with ", OVERWRITE, "."),
        )
    return find_catalog(place)


def holds_no_results(place: Place, catalog: Catalog) -> bool:
    """Tell whether every member has failed, so that a mended model needs no --overwrite."""
    if catalog.was_extended or is_whole(status := read_status(place, catalog)).any():
        return False
    checkpoints = CheckpointIndex(place, catalog)
    groups = (group for block in catalog.blocks for group in checkpoints.latest(block).groups)
    # Members that reached their end and yet have failed are those that the audit refused.
    return all(group.closed and status[group.members[0]] == FAILED for group in groups)


def archive_of(study: Study, place: Place) -> str | None:
    """Relative to the store where it can be, so that a project's folder may move."""
    given = study.checkpoint.archive
    if given is None or "://" in given:
        return given
    path = Path(study.locate(given)).resolve()
    _refuse_vanishing("checkpoint.archive", path)
    if path.is_relative_to(place.location):
        raise InputError("checkpoint.archive: it cannot lie inside the store. Choose another.")
    if "://" in place.location or Path(given).expanduser().is_absolute():
        return str(path)
    return os.path.relpath(path, Path(place.location).parent)
