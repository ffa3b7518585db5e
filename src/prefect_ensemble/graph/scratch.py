"""Arrays too long for memory, kept in files and worked on a block at a time."""

import math
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from prefect_ensemble.graph.arrays import Array, Ids, groups, offsets_of
from prefect_ensemble.graph.manifest import FeatureType

BLOCK_BYTES = 8 << 20


def rows_per_block(row_bytes: int) -> int:
    return max(1, BLOCK_BYTES // row_bytes)


def row_bytes_of(array: Array) -> int:
    return array.itemsize * math.prod(array.shape[1:])


def blocks_of(array: Array) -> Iterator[Array]:
    size = rows_per_block(row_bytes_of(array))
    return (array[start : start + size] for start in range(0, len(array), size))


def map_rows(path: Path, kind: FeatureType, length: int) -> Array:
    shape = (length, *kind.shape)
    if not length:  # An empty file cannot be mapped.
        return np.empty(shape, kind.dtype)
    # As a plain array, because the memmap subclass slows every operation on it.
    return np.asarray(np.memmap(path, kind.dtype, "r", shape=shape))


def write_rows(path: Path, blocks: Iterable[Array], dtype: np.dtype[np.generic]) -> None:
    """Add to a file of bare values."""
    with path.open("ab") as file:
        for block in blocks:
            file.write(block.astype(dtype, copy=False).tobytes())


class Spool:
    """A list of arrays in a scratch folder: append blocks, then read them as often as needed."""

    def __init__(self, scratch: Path, blocks: Iterable[Array] = ()) -> None:
        self.scratch = scratch
        self.rows = 0
        self._path = scratch / uuid.uuid4().hex
        self._path.touch()
        self._dtypes: list[np.dtype[np.generic]] = []
        for block in blocks:
            self.append(block)

    @property
    def dtype(self) -> np.dtype[np.generic]:
        """The type that can hold every block."""
        return np.result_type(*set(self._dtypes) or [np.int64])

    def append(self, block: Array) -> None:
        with self._path.open("ab") as file:
            np.save(file, block)
        self._dtypes.append(block.dtype)
        self.rows += len(block)

    def __iter__(self) -> Iterator[Array]:
        with self._path.open("rb") as file:
            for _ in self._dtypes:
                yield np.load(file)

    def drain(self) -> Iterator[Array]:
        """Read the blocks for the last time, and free their disk space."""
        yield from self
        self._path.unlink()

    def joined(self) -> Array:
        """Join one-dimensional blocks into one memory-mapped array."""
        path = self._path.with_suffix(".joined")
        write_rows(path, self.drain(), self.dtype)
        return map_rows(path, FeatureType(self.dtype, ()), self.rows)


def pair_keys(firsts: Ids, seconds: Ids) -> Ids:
    """One number for each pair of nodes, which sorts as the pairs do."""
    return firsts << 32 | seconds


def split_keys(keys: Ids) -> tuple[Ids, Ids]:
    return keys >> 32, keys & 0xFFFFFFFF


def sort_by_key(
    blocks: Iterable[tuple[Ids, Ids]], num_nodes: int, scratch: Path
) -> Iterator[tuple[Ids, Ids]]:
    """Sort pair keys stably, with a value for each. A first node's keys come out in one block.

    The keys are dealt into buckets of neighbouring first nodes, each of which is sorted in memory.
    """
    unsorted, counts = Spool(scratch), np.zeros(num_nodes, np.int64)
    for keys, values in blocks:
        unsorted.append(np.column_stack([keys, values]))
        np.add.at(counts, split_keys(keys)[0], 1)
    bucket_of_node = offsets_of(counts)[:-1] // rows_per_block(16)
    buckets: dict[int, Spool] = defaultdict(lambda: Spool(scratch))
    for entries in unsorted.drain():
        for bucket, members in groups(bucket_of_node[split_keys(entries[:, 0])[0]]):
            buckets[bucket].append(entries.take(members, axis=0))
    for bucket in sorted(buckets):
        keys, values = np.concatenate(list(buckets[bucket].drain())).T
        order = np.argsort(keys, kind="stable")
        yield keys[order], values[order]
