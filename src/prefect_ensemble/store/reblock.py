"""Giving a store other chunks, safely at every instant.

Zarr has two spellings for a chunk's key, `c/0/1` and `c.0.1`. The new chunks are written in the
spelling that is not in use, beside the old ones; publishing the catalog then switches all at once.
"""

import itertools
import re

from prefect_ensemble.store.arrays import Array, Index, chunk_grid, chunk_slices
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.checkpoints import CheckpointIndex
from prefect_ensemble.store.place import Writer
from prefect_ensemble.store.status import STATUS_ARRAYS
from prefect_ensemble.store.verify import find_faults, reset_blocks


def reblock(writer: Writer, catalog: Catalog, block: int, spans: dict[str, int]) -> Catalog:
    """Copy to blocks of `block` members, with `spans[output]` snapshots to a chunk."""
    place = writer.place
    # A copy would turn a missing chunk into one of fill values, with a good checksum.
    reset_blocks(
        writer, catalog, find_faults(place, catalog).by_block, CheckpointIndex(place, catalog)
    )
    catalog = catalog.but(has_leftovers=True)
    catalog.publish(writer)
    _delete_other_spelling(writer, catalog)
    arrays = dict(catalog.arrays)
    for name, old in _blocked_arrays(catalog).items():
        output = name if name in catalog.outputs else _output_of(catalog, name)
        lead = (block, spans[output]) if output in spans else (block,)
        new = old.but(
            chunks=lead + old.chunks[len(lead) :], separator="." if old.separator == "/" else "/"
        )
        _copy(writer, old, new, len(lead))
        if name in arrays:
            arrays[name] = new
    catalog = catalog.but(arrays=arrays, block=block)
    catalog.publish(writer)
    return remove_leftovers(writer, catalog)


def remove_leftovers(writer: Writer, catalog: Catalog) -> Catalog:
    catalog.publish(writer)  # each array's own metadata must not name the chunks that will go
    _delete_other_spelling(writer, catalog)
    catalog = catalog.but(has_leftovers=False)
    catalog.publish(writer)
    return catalog


def _blocked_arrays(catalog: Catalog) -> dict[str, Array]:
    arrays = {name: catalog.arrays[name] for name in (*catalog.outputs, *STATUS_ARRAYS)}
    return arrays | {
        each.name: each for name in catalog.outputs for each in catalog.lengths_of(name)
    }


def _output_of(catalog: Catalog, name: str) -> str:
    owners = (
        output
        for output in catalog.outputs
        if any(array.name == name for array in catalog.lengths_of(output))
    )
    return next(owners, "")


def _stored_keys(writer: Writer, array: Array) -> list[str]:
    sizes = writer.place.volume.sizes(f"{writer.place.name}/{array.name}")
    return [key for key in sizes if re.fullmatch(r"c([./]\d+)+", key)]


def _delete_other_spelling(writer: Writer, catalog: Catalog) -> None:
    keys = [
        f"{writer.place.name}/{array.name}/{key}"
        for array in _blocked_arrays(catalog).values()
        for key in _stored_keys(writer, array)
        if key[1] != array.separator
    ]
    writer.place.volume.delete_all(keys, writer.grant)
    writer.sync()


def _copy(writer: Writer, old: Array, new: Array, lead: int) -> None:
    """Write each new window that overlaps an old one; the rest stay unwritten, as they were."""
    windows: set[Index] = set()
    for key in _stored_keys(writer, old):
        index = tuple(map(int, key.split(old.separator)[1 : lead + 1]))
        spans = [
            range(at * was // now, (min((at + 1) * was, size) - 1) // now + 1)
            for at, was, now, size in zip(index, old.chunks, new.chunks, old.shape, strict=False)
            if at * was < size
        ]
        if len(spans) == lead:
            windows.update(itertools.product(*spans))
    for window in sorted(windows):
        for rest in chunk_grid(old.shape[lead:], old.chunks[lead:]):
            region = chunk_slices(window + rest, new.chunks)
            start = tuple(part.start for part in region)
            stop = tuple(map(min, (part.stop for part in region), old.shape))
            # Nothing relies on a chunk that is damaged here, or its block would have been reset.
            values = old.read(writer.place, start, stop, on_fault="fill")
            writer.put(new.key(window + rest), new.encode(values))
