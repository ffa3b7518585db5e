"""Applying what set-up decided, in an order that is safe to stop at any point."""

from prefect_ensemble.engine.planning.revision import Revision
from prefect_ensemble.store.archive import move_archive
from prefect_ensemble.store.catalog import ROOT, Catalog, disown
from prefect_ensemble.store.checkpoints import list_files
from prefect_ensemble.store.opened_notes import delete_notes
from prefect_ensemble.store.place import Writer
from prefect_ensemble.store.reblock import reblock, remove_leftovers
from prefect_ensemble.store.rewinding import before_rewinding, rewind
from prefect_ensemble.store.shelf import clear_shelves
from prefect_ensemble.store.status import FAILED, make_pending


def apply(writer: Writer, revision: Revision) -> Catalog:
    before, after = revision.before, revision.after
    if before is None:
        _clear(writer)
    else:
        before, after = _prepare_existing(writer, revision, before)
    for array, values in revision.labels.arrays.values():
        array.write(writer, values)
    after.publish(writer)
    delete_notes(writer)
    if before:
        for name in before.arrays.keys() - after.arrays.keys():
            writer.delete_array(name)
    return after


def _clear(writer: Writer) -> None:
    place = writer.place
    disown(writer)
    for key in place.volume.sizes(place.name).keys() - {ROOT}:
        writer.delete(key)
    for file in list_files(place.volume, place.checkpoints):
        place.volume.delete(file.key, writer.grant)
    clear_shelves(writer)


def _prepare_existing(
    writer: Writer, revision: Revision, before: Catalog
) -> tuple[Catalog, Catalog]:
    after, status = revision.after, revision.status[: before.members].copy()
    if before.has_leftovers:
        before = remove_leftovers(writer, before)
    if before.archive != after.archive:
        move_archive(writer, before)
    if revision.rewinds:
        derived, before = before.derived, before_rewinding(before)
        before.publish(writer)
        for name in derived:
            writer.delete_array(name)
    # Before the new inputs are published: no result of the old ones may stand beside them.
    for members, step in revision.rewinds:
        rewind(writer, before, status, members, step)
    again = status == FAILED
    if revision.selected is not None:
        again &= revision.selected[: before.members]
    # Before the longer clock is published: "done" must never stand beside times not yet run.
    make_pending(writer, before, status, again | revision.outdated[: before.members])
    if revision.blocking:
        before = reblock(writer, before, revision.blocking.block, revision.blocking.spans)
        relaid = {
            name: after.arrays[name].but(chunks=array.chunks, separator=array.separator)
            for name, array in before.arrays.items()
            if name in after.arrays and name not in after.labels
        }
        after = after.but(arrays=after.arrays | relaid, block=before.block, working_block=None)
    return _withdraw_replaced(writer, before, after), after.but(has_leftovers=False)


def _withdraw_replaced(writer: Writer, before: Catalog, after: Catalog) -> Catalog:
    """Readers must not meet new chunks under old metadata that describes another encoding."""
    replaced = [
        name
        for name, old in before.arrays.items()
        if (new := after.arrays.get(name))
        and (old.chunks, old.data_type) != (new.chunks, new.data_type)
    ]
    if replaced:
        before = before.but(arrays={k: v for k, v in before.arrays.items() if k not in replaced})
        before.publish(writer)
        for name in replaced:
            writer.delete_array(name)
    return before
