"""The array types of this package, and arithmetic on lists that are laid end to end."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Ids = NDArray[np.int64]

# Ids are stored in half the space and handed out as int64, where arithmetic on them cannot wrap.
STORED_ID = np.dtype("<u4")
STORED_OFFSET = np.dtype("<i8")
_LISTS_IN_CACHE = 1024


def offsets_of(counts: Ids) -> Ids:
    """Give where each list starts, and then where the last one ends."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def ranges(starts: Ids, counts: Ids) -> Ids:
    """Join `range(start, start + count)` for every pair, end to end."""
    offsets = offsets_of(counts)
    positions = np.repeat(starts - offsets[:-1], counts)
    positions += np.arange(offsets[-1])
    return positions


def take_ranges(values: Array, starts: Ids, counts: Ids) -> Ids:
    """Take `values[ranges(starts, counts)]`, twice as fast if `values` outgrows the cache."""
    offsets = offsets_of(counts)
    taken = np.empty(offsets[-1], np.int64)
    for first in range(0, len(starts) if len(taken) else 0, _LISTS_IN_CACHE):
        part = slice(first, first + _LISTS_IN_CACHE)
        # Touching both ends of each list first lets the processor wait for many lists at once.
        values.take([starts[part], starts[part] + counts[part] - 1], mode="clip")
        entries = values.take(ranges(starts[part], counts[part]))
        taken[offsets[first] : offsets[first] + len(entries)] = entries
    return taken


def consecutive(count: int, size: int) -> Iterator[Ids]:
    """The numbers below `count`, `size` at a time."""
    for start in range(0, count, size):
        yield np.arange(start, min(start + size, count))


def groups(labels: Ids) -> Iterator[tuple[int, Ids]]:
    """Each distinct label, with the positions that hold it in rising order."""
    order = np.argsort(labels, kind="stable")
    for positions in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        if len(positions):
            yield int(labels[positions[0]]), positions


def locate(wanted: Array, among: Array) -> Ids:
    """The position of each wanted value in a sorted array, or -1 where it is absent."""
    if not len(among):
        return np.full(wanted.shape, -1)
    positions = np.minimum(np.searchsorted(among, wanted), len(among) - 1)
    return np.where(among[positions] == wanted, positions, -1)
