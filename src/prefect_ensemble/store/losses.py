"""Chunks that a result needs and the store has lost, as to a purge or a copy that broke off.

Zarr reads an absent chunk as its fill value, so absence alone shows nothing. A chunk is lost if the
members' statuses vouch for it.
"""

from collections.abc import Callable, Iterator

import numpy as np

from prefect_ensemble.io.wording import counted
from prefect_ensemble.store.arrays import Array, DamagedChunkError, Index, without_checksum
from prefect_ensemble.store.buffers import Reliance
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.checkpoints import CheckpointIndex
from prefect_ensemble.store.derived import members_written
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.store.reader import Mask
from prefect_ensemble.store.status import is_whole, read_status, steps_reached

_MOST_FILES_READ, _MOST_BYTES_READ = 300, 32_000_000
"""A run reads a store this small in full. Of a larger one it sees only which chunks exist."""


class RequiredChunks:
    """The chunks that must exist, going by the members' statuses at one moment."""

    def __init__(self, place: Place, catalog: Catalog) -> None:
        self._place, self._catalog = place, catalog
        status, ends = read_status(place, catalog), catalog.arrays["end_time"]
        last_step = steps_reached(catalog.clock, status, ends.read(place, on_fault="fill"))
        firsts = np.arange(0, catalog.members, catalog.block)
        self._last_steps = np.maximum.reduceat(last_step, firsts)
        self._has_ends = np.logical_or.reduceat(is_whole(status), firsts)

    def reliance(self, block: int) -> Reliance:
        return Reliance(self._catalog, int(self._last_steps[block]), bool(self._has_ends[block]))

    def keys(self, block: int) -> Iterator[str]:
        """Yield the chunks that a block's results need. Raises if their lengths are lost."""
        if self._has_ends[block]:
            yield self._catalog.arrays["end_time"].key([block])
        for name in self._catalog.outputs:
            yield from self.reliance(block).keys(self._place, name, block)

    def needs(self, key: str) -> bool:
        """Tell whether a key is that of a chunk which must exist."""
        catalog, (name, _, rest) = self._catalog, key.partition("/")
        array = catalog.arrays.get(name)
        if array is None or (index := _index_of(array, rest)) is None:
            return False
        if name in catalog.derived:
            return not index or index[0] * array.chunks[0] < members_written(array)
        if name in catalog.labels or name in catalog.index_digests.keys() - catalog.outputs.keys():
            return True
        if name == "end_time":
            return bool(self._has_ends[index[0]])
        for output in catalog.outputs:
            is_lengths = output in catalog.complete_lengths and name in {
                each.name for each in catalog.lengths_of(output)
            }
            if is_lengths or name == output:
                reliance = self.reliance(index[0])
                window = index[1] if catalog.outputs[output].clock else 0
                return window < reliance.windows(output) and (
                    is_lengths or key in reliance.keys(self._place, output, index[0], [window])
                )
        return False


def lost_members(place: Place, catalog: Catalog, warn: Callable[[str], None]) -> Mask:
    """Find the members that share a chunk which is lost, and warn of them."""
    required, sizes = RequiredChunks(place, catalog), place.volume.sizes(place.name)
    is_small = len(sizes) <= _MOST_FILES_READ and sum(sizes.values()) <= _MOST_BYTES_READ
    lost, faults = np.zeros(catalog.members, bool), {}
    for block, fault in lost_lengths(place, catalog, required):
        faults[block] = f"The chunk {fault}."

    def is_lost(key: str) -> bool:
        if sizes.get(key) and not is_small:
            return False
        return without_checksum(place.get(key) or b"") is None

    for block in catalog.blocks:
        try:
            if key := next(filter(is_lost, required.keys(block)), None):
                faults[block] = f"The chunk {key} is damaged or missing."
        except DamagedChunkError as fault:
            faults[block] = str(fault)
    for block in faults:
        lost[block * catalog.block : (block + 1) * catalog.block] = True
    if faults:
        warn(
            f"{place.location} has lost results of {counted(int(lost.sum()), 'member')}, to be "
            f"computed again. {faults[min(faults)]}"
        )
    return lost


def has_lost_an_index(place: Place, catalog: Catalog) -> bool:
    """Tell whether labels are lost that only the model can give again."""
    names = (catalog.index_digests.keys() & catalog.arrays.keys()) - catalog.outputs.keys()
    keys = (
        array.key(at) for array in map(catalog.arrays.__getitem__, names) for at in array.grid()
    )
    return any(without_checksum(place.get(key) or b"") is None for key in keys)


def lost_lengths(
    place: Place, catalog: Catalog, required: RequiredChunks
) -> Iterator[tuple[int, str]]:
    """Yield the blocks with no chunk of lengths, though their checkpoints tell of unusual ones.

    This is all that can be known of an output whose lengths are not yet complete.
    """
    if not (names := _with_sparse_lengths(catalog)):
        return
    checkpoints = CheckpointIndex(place, catalog)
    for block in catalog.blocks:
        for name in names:
            array, windows = catalog.lengths_of(name)[0], required.reliance(block).windows(name)
            keys = array.block_keys(block)
            is_bare = windows and all(place.get(key) is None for key in keys)
            if is_bare and name in checkpoints.latest(block).irregular:
                yield block, f"{keys[0]} is missing"


def complete_lengths(writer: Writer, catalog: Catalog) -> Catalog:
    """Write the chunks of lengths that were left out for being usual, so that a loss will show.

    Call it while no batch runs. From then on, batches write those chunks themselves.
    """
    if not (names := _with_sparse_lengths(catalog)):
        return catalog
    place = writer.place
    required = RequiredChunks(place, catalog)
    lost = dict(lost_lengths(place, catalog, required))
    for name in names:
        for array in catalog.lengths_of(name):
            usual = array.encode(array.blank())
            for index in array.grid():
                window = index[1] if catalog.outputs[name].clock else 0
                # A pending member's checkpoint may vouch for more than its status does.
                is_begun = window < required.reliance(index[0]).windows(name) or (
                    place.get(catalog.arrays[name].key(_padded(index, catalog.arrays[name])))
                    is not None
                )
                if is_begun and index[0] not in lost and place.get(array.key(index)) is None:
                    writer.put(array.key(index), usual)
    catalog = catalog.but(complete_lengths=[*catalog.complete_lengths, *names])
    catalog.publish(writer)
    return catalog


def _with_sparse_lengths(catalog: Catalog) -> list[str]:
    return [
        name
        for name in catalog.outputs
        if name not in catalog.complete_lengths
        and any(each.name in catalog.arrays for each in catalog.lengths_of(name))
    ]


def _padded(index: Index, array: Array) -> Index:
    return index + (0,) * (len(array.shape) - len(index))


def _index_of(array: Array, key: str) -> Index | None:
    first, *parts = key.split(array.separator)
    if first != "c" or len(parts) != len(array.shape):
        return None
    index = tuple(map(int, parts))
    is_within = all(
        at * n < size for at, n, size in zip(index, array.chunks, array.shape, strict=True)
    )
    return index if is_within else None
