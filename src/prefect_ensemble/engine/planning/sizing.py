"""How many members make a block, and how many snapshots a chunk. Results depend on neither."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.packing import files_per_block
from prefect_ensemble.study.experiment import Experiment

BLOCK_SECONDS = 1.0
BLOCK_BYTES = 16_000_000
CHUNK_BYTES = 2_000_000
LARGEST_CHUNK_BYTES = 256_000_000
FEWEST_BLOCKS = 8
MOST_BLOCKS = 4096
"""Each has files of its own. A queue that is large enough gets more, to keep its workers busy."""
POOR_BY = 8
"""A store is re-blocked once its layout is this many times off."""
_FEWEST_PACKED = 64
_UNDIVIDED_SECONDS = 0.25
"""A round this short ends sooner as one block than shared among workers."""


@dataclass(frozen=True)
class Blocking:
    block: int
    spans: dict[str, int]
    """Snapshots to a chunk, for each output that has a clock."""


def snapshot_bytes(catalog: Catalog, name: str) -> int:
    array = catalog.arrays[name]
    return max(math.prod(catalog.usual_shape(name)), 1) * array.dtype.itemsize


def choose_blocking(experiment: Experiment, catalog: Catalog, block: int | None = None) -> Blocking:
    block = block or _chosen_block(experiment) or _best_block(experiment, catalog)
    spans = {}
    for name, output in catalog.outputs.items():
        size = block * math.prod(catalog.arrays[name].chunks[catalog.leading_axes(name) :])
        size *= catalog.arrays[name].dtype.itemsize
        if output.clock:
            snapshots = catalog.arrays[name].shape[1]
            chunks = -(-snapshots // max(CHUNK_BYTES // size, 1))
            chosen = experiment.outputs.encodings[name].chunks.get(output.clock)
            spans[name] = chosen or -(-snapshots // chunks)
        if size * spans.get(name, 1) > LARGEST_CHUNK_BYTES:
            raise InputError(
                f"encoding.{name}: a chunk would take {size * spans.get(name, 1):,} bytes, and the "
                f"limit is {LARGEST_CHUNK_BYTES:,}. Choose smaller chunks."
            )
    return Blocking(block, spans)


def better_blocking(experiment: Experiment, catalog: Catalog) -> Blocking | None:
    """A new layout, if growth has made the present one poor enough to be worth the copy."""
    # A filter's checkpoints are of whole blocks, so those stay as they are.
    best = choose_blocking(experiment, catalog, catalog.block if experiment.assimilation else None)
    too_small = best.block >= POOR_BY * catalog.block
    # Smaller blocks would part members whose checkpoint is one vectorized state.
    too_large = best.block * POOR_BY <= catalog.block and not catalog.piece
    too_short = best.block >= catalog.block and any(
        span >= POOR_BY * catalog.arrays[name].chunks[1] for name, span in best.spans.items()
    )
    return best if too_small or too_large or too_short else None


def packed_blocking(experiment: Experiment, catalog: Catalog) -> Blocking | None:
    """Choose the layout in which to keep a finished store, if its many small members need one."""
    files, block = files_per_block(catalog), catalog.block
    if (
        catalog.members < _FEWEST_PACKED
        or len(catalog.blocks) <= FEWEST_BLOCKS
        or 2 * files <= block
    ):
        return None
    # No larger than it takes, since a chunk that is lost costs all its members.
    while block < 4 * files:
        block *= 2
    outputs = [catalog.arrays[name] for name in catalog.outputs]
    size = catalog.state_bytes + sum(math.prod(a.shape[1:]) * a.dtype.itemsize for a in outputs)
    is_fixed = experiment.is_scratch or experiment.assimilation or _chosen_block(experiment)
    if is_fixed or block * size > BLOCK_BYTES:
        return None
    return choose_blocking(experiment, catalog, block)


def unpacked_blocking(
    experiment: Experiment, catalog: Catalog, to_run: NDArray[np.bool_]
) -> Blocking | None:
    """Choose the layout in which to compute, if a packed block would hold up other workers."""
    block = catalog.working_block or catalog.block
    busiest = np.bincount(np.flatnonzero(to_run) // catalog.block).max(initial=0)
    # Members that step together could come to span blocks that a later run must part.
    if busiest <= (0 if catalog.piece else block):
        return None
    better = better_blocking(experiment, catalog.but(block=block))
    return better or choose_blocking(experiment, catalog, block)


def _chosen_block(experiment: Experiment) -> int | None:
    chosen = {
        name: encoding.chunks["member"]
        for name, encoding in experiment.outputs.encodings.items()
        if "member" in encoding.chunks
    }
    if len(set(chosen.values())) > 1:
        listed = ", ".join(f"{size} for {name}" for name, size in chosen.items())
        raise InputError(
            f"encoding: the chunks along member differ ({listed}), so one could span two writers. "
            "Give every output the same."
        )
    return next(iter(chosen.values()), None)


def _fits_one_task(catalog: Catalog, updates: int) -> bool:
    """Whether a filter's members are better kept together than sent to workers at each update."""
    size = catalog.state_bytes + sum(snapshot_bytes(catalog, name) for name in catalog.outputs)
    seconds = catalog.members * catalog.seconds_per_member / updates
    return catalog.members * size <= 2 * BLOCK_BYTES and seconds <= BLOCK_SECONDS


def _best_block(experiment: Experiment, catalog: Catalog) -> int:
    study, members = experiment.study, catalog.members
    if experiment.assimilation and _fits_one_task(catalog, len(experiment.assimilation.steps)):
        return members
    buffered = catalog.state_bytes
    for name, output in catalog.outputs.items():
        snapshots = catalog.arrays[name].shape[1] if output.clock else 1
        # Members that step together pass through time together, and need not be held whole.
        buffered += snapshot_bytes(catalog, name) * min(
            snapshots, 32 if catalog.piece else snapshots
        )
    most_blocks = max(MOST_BLOCKS, 16 * study.cluster.most_jobs * study.cluster.members_per_job)
    limits = [
        BLOCK_BYTES / buffered,
        max(BLOCK_SECONDS / catalog.seconds_per_member, members / most_blocks),
        max(2 * members / FEWEST_BLOCKS - 1, min(2 * members - 1, 64) if catalog.piece else 1),
        study.batch_size or math.inf,
    ]
    if experiment.is_scratch and members * catalog.seconds_per_member <= _UNDIVIDED_SECONDS:
        return max(int(min(members, BLOCK_BYTES / buffered, study.batch_size or math.inf)), 1)
    if (
        experiment.checkpoint.every_steps
        and experiment.checkpoint.every_steps <= catalog.clock.steps
    ):
        # Each checkpoint is of a whole block, so keep that to the one instance that has moved.
        limits.append(catalog.piece or 1)
    # Powers of two, so that every old block lies within one new block when they grow.
    return 1 << max(int(min(limits)).bit_length() - 1, 0)
