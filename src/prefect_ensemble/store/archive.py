"""Keeping checkpoints after the run, by a retention rule."""

from prefect_ensemble.store.arrays import without_checksum
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.checkpoints import (
    CheckpointFile,
    archive_of,
    bundles_of,
    expendable,
    list_files,
    shelves_of,
)
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.store.shelf import ShelfFolder, StoreShelf, bundle_of
from prefect_ensemble.store.status import is_whole, read_status
from prefect_ensemble.store.volumes.volume import StorageError


def all_files(place: Place, catalog: Catalog) -> list[CheckpointFile]:
    """List every checkpoint of a store once. Of two copies, the one beside the store counts."""
    archive = archive_of(place, catalog)
    files = list_files(archive.volume, archive.name) if archive else []
    files += list_files(place.volume, place.checkpoints)
    unique = {file.name: file for file in files}.values()
    return sorted(unique, key=lambda file: (file.members.start, file.number))


def archive_checkpoints(
    writer: Writer, catalog: Catalog, keep_last: int, keep_every: int | None
) -> tuple[int, int]:
    """Move what the rule keeps to the archive. Returns the counts kept and removed."""
    place = writer.place
    files = all_files(place, catalog)
    spare = _spare(place, catalog, files, keep_last, keep_every)
    working = list_files(place.volume, place.checkpoints)
    shelf, shelves = StoreShelf.of(writer, catalog.id), shelves_of(place, catalog)
    has_shelf = not all(each.volume.is_vacant(each.folder) for each in shelves)
    needed = bundles_of((f for f in files if f.name not in spare), catalog) if has_shelf else set()
    if archive := archive_of(place, catalog):
        with Lease(archive, wait=True) as archiver:
            archived = ShelfFolder.in_archive(archive)
            if needed:
                shelf.own.copy_bundles(needed, archived, archiver.grant)
            _copy([file for file in working if file.name not in spare], archiver)
            # Only now that the new copies are whole may any old one go.
            place.volume.renew(writer.grant)
            for name in spare:
                archiver.delete(name)
            archiver.sync()
            if has_shelf:
                unused = [key for key in archived.sizes() if bundle_of(key) not in needed]
                archived.delete(unused, archiver.grant)
    gone = [file.key for file in working if archive or file.name in spare]
    place.volume.delete_all(gone, writer.grant)
    writer.sync()
    if has_shelf:
        shelf.forget(is_whole(read_status(place, catalog)))
        shelf.sweep(() if archive else needed)
    return len(files) - len(spare), len(spare)


def move_archive(writer: Writer, catalog: Catalog) -> None:
    """Bring archived checkpoints back beside the store, before the archive's place changes."""
    place, archive = writer.place, archive_of(writer.place, catalog)
    if archive is None:
        return
    archived = ShelfFolder.in_archive(archive)
    bundles = set(map(bundle_of, archived.sizes()))
    archived.copy_bundles(bundles, ShelfFolder.beside(place, catalog.id), writer.grant)
    for file in list_files(archive.volume, archive.name):
        data = file.volume.get(file.key) or b""
        place.volume.put(f"{place.checkpoints}/{file.name}", data, writer.grant)
    writer.sync()


def _spare(
    place: Place, catalog: Catalog, files: list[CheckpointFile], last: int, every: int | None
) -> set[str]:
    """Name the checkpoints that the retention rule lets go."""
    spare = expendable(files, catalog.members, last, every)
    if not spare:
        return set()
    # An unfinished member keeps a second checkpoint, to fall back on.
    whole = is_whole(read_status(place, catalog))
    beyond_second = {file.name for file in expendable(files, catalog.members, max(last, 2), every)}
    return {
        file.name
        for file in spare
        if file.name in beyond_second or whole[file.members.start : file.members.stop].all()
    }


def _copy(files: list[CheckpointFile], archiver: Writer) -> None:
    for file in files:
        data = file.volume.get(file.key) or b""
        archiver.put(file.name, data)
        if without_checksum(data) is not None and archiver.place.get(file.name) != data:
            raise StorageError(f"The archived copy of {file.name} differs from the original.")
    archiver.sync()
