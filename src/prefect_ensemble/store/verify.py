"""Finding damaged or missing chunks, and marking their members to be run again."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from prefect_ensemble.store.arrays import DamagedChunkError, without_checksum
from prefect_ensemble.store.buffers import Reliance
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.checkpoints import Checkpoint, CheckpointIndex
from prefect_ensemble.store.losses import RequiredChunks, lost_lengths
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.store.status import (
    FAILED,
    STATUS_ARRAYS,
    BlockStatus,
    is_whole,
    put_status,
)


@dataclass
class Faults:
    by_block: dict[int, list[str]] = field(default_factory=dict)
    in_labels: list[str] = field(default_factory=list)
    """Faults in the arrays that set-up writes: parameters, clocks, inputs."""


def reliance_of(catalog: Catalog, status: BlockStatus, checkpoint: Checkpoint) -> Reliance:
    last_step = int(status.last_steps(catalog.clock).max())
    has_ends = bool(is_whole(status.status).any())
    for group in checkpoint.groups:
        # An open group's snapshot at its current step is yet to be taken.
        last_step = max(last_step, group.step - (not group.closed))
        has_ends = has_ends or bool(group.stops)
        has_ends = has_ends or (group.closed and group.step == catalog.clock.steps)
    return Reliance(catalog, last_step, has_ends)


def find_faults(place: Place, catalog: Catalog) -> Faults:
    faults, checkpoints = Faults(), CheckpointIndex(place, catalog)
    for block in catalog.blocks:
        if found := _block_faults(place, catalog, block, checkpoints):
            faults.by_block[block] = found
    for block, fault in lost_lengths(place, catalog, RequiredChunks(place, catalog)):
        faults.by_block.setdefault(block, []).append(fault)
    lengths = {array.name for name in catalog.outputs for array in catalog.lengths_of(name)}
    for name in catalog.arrays.keys() - {*catalog.outputs, *STATUS_ARRAYS, *lengths}:
        array = catalog.arrays[name]
        required = name not in catalog.derived
        faults.in_labels += _chunk_faults(place, map(array.key, array.grid()), required)
    return faults


def reset_blocks(
    writer: Writer, catalog: Catalog, blocks: Iterable[int], checkpoints: CheckpointIndex
) -> None:
    """Make every member of these blocks start again. They share chunks, so they share damage."""
    for block in blocks:
        # The empty checkpoint comes first: an older one would vouch for the damaged chunks.
        checkpoints.add(writer, block, Checkpoint())
        writer.sync()
        put_status(writer, catalog, block, catalog.arrays["status"].blank())
        writer.sync()
        writer.delete(catalog.arrays["end_time"].key([block]))
        writer.sync()
        # Until the members have run again, a damaged chunk would stop readers of the others.
        for key in _block_keys(catalog, block):
            writer.delete(key)
    writer.sync()


def _block_keys(catalog: Catalog, block: int) -> list[str]:
    arrays = [catalog.arrays[name] for name in (*catalog.outputs, "error")]
    arrays += [array for name in catalog.outputs for array in catalog.lengths_of(name)]
    return [key for array in arrays for key in array.block_keys(block)]


def _block_faults(
    place: Place, catalog: Catalog, block: int, checkpoints: CheckpointIndex
) -> list[str]:
    keys = {name: catalog.arrays[name].key([block]) for name in STATUS_ARRAYS}
    if found := _chunk_faults(place, keys.values(), required=False):
        return found
    try:
        status = BlockStatus.read(place, catalog, block)
    except DamagedChunkError:
        return [f"{keys['end_time']} is missing"]
    found += _chunk_faults(place, [keys["error"]], required=bool((status.status == FAILED).any()))
    members = len(catalog.members_of(block))
    checkpoint = (
        Checkpoint() if is_whole(status.status[:members]).all() else checkpoints.latest(block)
    )
    return found + list(reliance_of(catalog, status, checkpoint).faults(place, block))


def _chunk_faults(place: Place, keys: Iterable[str], required: bool) -> list[str]:
    found = []
    for key in keys:
        stored = place.get(key)
        if stored is None and required:
            found.append(f"{key} is missing")
        elif stored is not None and without_checksum(stored) is None:
            found.append(f"{key} is damaged")
    return found
