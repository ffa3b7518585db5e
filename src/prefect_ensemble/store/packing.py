"""Packing a finished store of small members into few files.

Slow members run in small blocks, so that many workers can share them, and each block has files of
its own. Afterwards they are copied into larger blocks, which is safe at every instant (see
`reblock`). The result is an ordinary store. A later run with much to do divides it again.
"""

import math

import numpy as np

from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.checkpoints import CheckpointIndex
from prefect_ensemble.store.place import Writer
from prefect_ensemble.store.reblock import reblock


def files_per_block(catalog: Catalog, *, is_copied: bool = False) -> int:
    """Count the files and folders of one block, with its last checkpoint.

    A copy to other blocks has the other spelling of keys, and only one spelling makes folders.
    """
    count = 1
    for name in (*catalog.outputs, "status", "end_time"):
        array = catalog.arrays[name]
        grid = [
            1,
            *(-(-size // n) for size, n in zip(array.shape[1:], array.chunks[1:], strict=True)),
        ]
        has_folders = (array.separator == "/") != is_copied
        count += int(np.cumprod(grid).sum()) if has_folders else math.prod(grid)
    return count


def count_files(catalog: Catalog, packed_block: int | None = None) -> int:
    """Estimate the files and folders of a finished store, as it is laid out or once packed."""
    blocks = math.ceil(catalog.members / (packed_block or catalog.block))
    # Each array has a folder, its metadata, and a chunk or a folder of chunks.
    fixed = 3 + 3 * len(catalog.arrays)
    return fixed + blocks * files_per_block(catalog, is_copied=bool(packed_block))


def pack(writer: Writer, catalog: Catalog, block: int, spans: dict[str, int]) -> Catalog:
    """Copy to blocks of `block` members, and remember the size that suits computing."""
    catalog = catalog.but(working_block=catalog.working_block or catalog.block)
    return reblock(writer, catalog, block, spans)


def merge_checkpoints(writer: Writer, catalog: Catalog) -> None:
    """Give each block one file with its members' last states. The older ones are then spare."""
    checkpoints = CheckpointIndex(writer.place, catalog)
    for block in catalog.blocks:
        files = checkpoints.files(block)
        if len(files) > 1 and len(files[0].members) < catalog.block:
            checkpoints.add(writer, block, checkpoints.latest(block))
    writer.sync()
