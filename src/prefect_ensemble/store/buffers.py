"""A block's snapshots, gathered in memory and written as whole chunks."""

import bisect
import math
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.store.arrays import (
    Array,
    DamagedChunkError,
    Index,
    chunk_grid,
    chunk_slices,
    corner,
    without_checksum,
)
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.nonfinite import begins_unset, first_of, nonfinite_snapshots
from prefect_ensemble.store.pipeline import Pipeline
from prefect_ensemble.store.place import Place, Writer

MAX_BUFFERED_BYTES = 40_000_000
_MOST_WAITING_FLOATS = 2048
Rows = int | slice | NDArray[np.intp]


class Reliance:
    """How much of a block the store must already hold, by its statuses and its checkpoint."""

    def __init__(self, catalog: Catalog, last_step: int = -1, has_ends: bool = False) -> None:
        self._catalog, self._last_step, self._has_ends = catalog, last_step, has_ends

    def windows(self, output: str) -> int:
        """How many chunks along the output's clock hold something that is relied on."""
        dim = self._catalog.outputs[output].clock
        if dim is None:
            return int(self._has_ends)
        # An interval has a value once its first step has been taken.
        last_step = self._last_step - (dim in self._catalog.interval_ends)
        snapshots = bisect.bisect_right(self._catalog.snapshot_steps[dim], last_step)
        return -(-snapshots // self._catalog.arrays[output].chunks[1])

    def keys(
        self, place: Place, output: str, block: int, windows: Iterable[int] | None = None
    ) -> Iterator[str]:
        """Yield an output's relied-on chunks. Raises if their lengths are damaged or missing."""
        catalog, array = self._catalog, self._catalog.arrays[output]
        for window in range(self.windows(output)) if windows is None else windows:
            lead = (block, window)[: catalog.leading_axes(output)]
            extent = _extent(catalog, output, _lengths(place, catalog, output, lead, True))
            for index in chunk_grid(extent, array.chunks[len(lead) :]):
                yield array.key(lead + index)

    def faults(self, place: Place, block: int) -> Iterator[str]:
        """The relied-on chunks that are damaged or missing."""
        for name in self._catalog.outputs:
            try:
                for key in self.keys(place, name, block):
                    if (stored := place.get(key)) is None or without_checksum(stored) is None:
                        yield f"{key} is {'missing' if stored is None else 'damaged'}"
            except DamagedChunkError:
                key = self._catalog.arrays[name].key([block])
                yield f"the lengths of {key} are damaged or missing"


class _Window:
    """One output, for one block and one chunk of its clock. Axes: member, snapshot, the rest."""

    __slots__ = ("changed", "lengths", "values")

    def __init__(self, values: NDArray[Any], lengths: NDArray[np.int64] | None) -> None:
        self.values, self.lengths, self.changed = values, lengths, False


class _Floats:
    """The same snapshots of one scalar, for members in a row, one member after another."""

    __slots__ = ("next", "row", "values")

    def __init__(self, row: int, first: int, count: int) -> None:
        self.row, self.next = row, (row, first, count)
        self.values: list[float] = []


class BlockBuffers:
    def __init__(
        self, writer: Writer, catalog: Catalog, block: int, pipeline: Pipeline, reliance: Reliance
    ) -> None:
        self._writer, self._catalog, self._block, self._pipeline = writer, catalog, block, pipeline
        self._stored = {
            (name, k) for name in catalog.outputs for k in range(reliance.windows(name))
        }
        self._windows: dict[tuple[str, int], _Window] = {}
        self._waiting: dict[str, _Floats] = {}
        self._usual = {name: catalog.usual_shape(name) for name in catalog.outputs}
        self._span = {
            name: catalog.arrays[name].chunks[1] if output.clock else 1
            for name, output in catalog.outputs.items()
        }
        self._has_lengths = cache(partial(_has_lengths, writer.place, catalog))
        self._pinned: dict[str, tuple[int, NDArray[Any]]] = {}
        self.irregular: dict[str, Index] = {}
        self._first_nonfinite: dict[tuple[str, int], NDArray[np.intp]] = {}

    def write(self, name: str, rows: Rows, snapshot: int, values: NDArray[Any]) -> None:
        """Take one snapshot. `values` has the member axis first, unless `rows` is one row."""
        self._release(name)
        number, at = divmod(snapshot, self._span[name])
        window = self._windows.get((name, number)) or self._open(name, number)
        window.changed = True
        shape = values.shape if isinstance(rows, int) else values.shape[1:]
        if window.lengths is None and shape == self._usual[name]:
            # With the ellipsis, text is copied out of its array and not stored as that array.
            window.values[rows, at, ...] = values
        else:
            self._write_irregular(name, window, rows, at, values, shape)

    def write_series(self, name: str, rows: Rows, first: int, values: NDArray[Any]) -> None:
        """Take consecutive snapshots of a scalar, which lie along the last axis."""
        self._release(name)
        span = self._span[name]
        number, at = divmod(first, span)
        while True:
            window = self._windows.get((name, number)) or self._open(name, number)
            window.changed = True
            if (stop := at + values.shape[-1]) <= span:
                window.values[rows, at:stop] = values
                return
            window.values[rows, at:] = values[..., : span - at]
            number, at, values = number + 1, 0, values[..., span - at :]

    def write_floats(self, name: str, row: int, first: int, values: list[float]) -> None:
        """Do as `write_series` does, but for many members at once, which is much quicker."""
        floats, count = self._waiting.get(name), len(values)
        if not floats or floats.next != (row, first, count):
            self._release(name)
            floats = self._waiting[name] = _Floats(row, first, count)
        floats.values += values
        floats.next = row + 1, first, count
        if len(floats.values) >= _MOST_WAITING_FLOATS:
            self._release(name)

    def pin(self, name: str, snapshot: int, values: NDArray[Any]) -> None:
        """These values of the first members are stored, whatever is written to that snapshot."""
        self._release(name)
        self._apply_pin(name)
        self._pinned[name] = snapshot, values

    def flush(self) -> None:
        for name in list(self._waiting):
            self._release(name)
        for key in list(self._windows):
            self._evict(key)

    def are_finite(self, last_steps: NDArray[np.intp], has_end: NDArray[np.bool_]) -> bool:
        """Whether the written chunks hold no NaN or infinity, as far as each member reaches."""
        ends, inverse = np.unique(last_steps, return_inverse=True)
        for (name, _), first in self._first_nonfinite.items():
            reached = has_end.astype(np.intp)
            if dim := self._catalog.outputs[name].clock:
                steps = self._catalog.snapshot_steps[dim]
                reached = np.array([bisect.bisect_right(steps, end) for end in ends])[inverse]
            if (first < reached).any():
                return False
        return True

    def _release(self, name: str) -> None:
        """Write the floats that wait. Whatever else touches their output does this first."""
        if floats := self._waiting.pop(name, None):
            stop, first, count = floats.next
            values = np.fromiter(floats.values, np.float64, len(floats.values))
            self.write_series(name, slice(floats.row, stop), first, values.reshape(-1, count))

    def _note_nonfinite(self, name: str, number: int, values: NDArray[Any]) -> None:
        """What is not yet written is NaN too, so this is judged once the members have ended."""
        self._first_nonfinite.pop((name, number), None)
        if values.dtype.kind in "fc" and not np.isfinite(values).all():
            found = nonfinite_snapshots(values, number == 0 and begins_unset(self._catalog, name))
            if found.any():
                self._first_nonfinite[name, number] = first_of(found, number * self._span[name])

    def _write_irregular(
        self, name: str, window: _Window, rows: Rows, at: int, values: NDArray[Any], shape: Index
    ) -> None:
        array, held = self._catalog.arrays[name], window.values.shape
        if window.lengths is None:
            window.lengths = np.empty((len(shape), *held[:2]), np.int64)
            window.lengths.T[...] = self._usual[name]
        if any(map(int.__gt__, shape, held[2:])):
            # By whole chunks, so that steady growth does not copy the window at every snapshot.
            chunks = array.chunks[-len(shape) :]
            room = [
                -(-max(*both) // n) * n for *both, n in zip(shape, held[2:], chunks, strict=True)
            ]
            wider = array.blank((*held[:2], *room))
            wider[corner(held)] = window.values
            window.values = wider
        window.values[rows, at] = array.fill
        window.values[(rows, at, *corner(shape))] = values
        for lengths, length in zip(window.lengths, shape, strict=True):
            lengths[rows, at] = length
        if shape != self._usual[name]:
            self.irregular[name] = tuple(map(max, self.irregular.get(name, shape), shape))

    def _open(self, name: str, number: int) -> _Window:
        catalog, place, span = self._catalog, self._writer.place, self._span[name]
        if catalog.block == 1:
            # No other member will come back to the earlier chunks, so they can go at once.
            for key in [key for key in self._windows if key[0] == name]:
                self._evict(key)
        while sum(each.values.nbytes for each in self._windows.values()) > MAX_BUFFERED_BYTES:
            passed = [key for key in self._windows if key[0] == name]
            if not passed:
                break
            self._evict(passed[0])
        array, lead = catalog.arrays[name], (self._block, number)[: catalog.leading_axes(name)]
        is_stored = (name, number) in self._stored
        if is_stored:
            self._pipeline.drain()
        # An earlier run may have left lengths. One look serves all the later windows.
        may_have_lengths = is_stored or not number or self._has_lengths(name)
        try:
            lengths = _lengths(place, catalog, name, lead, is_stored) if may_have_lengths else None
        except DamagedChunkError:
            if is_stored:
                raise
            lengths = np.zeros((len(self._usual[name]), catalog.block, span), np.int64)
        extent = _extent(catalog, name, lengths)
        if is_stored:
            start = tuple(map(math.prod, zip(lead, array.chunks, strict=False)))
            stop = tuple(map(sum, zip(start, array.chunks, strict=False))) + extent
            values = array.read(place, start, stop)
        else:
            values = array.blank(array.chunks[: len(lead)] + extent)
        window = _Window(values.reshape(catalog.block, span, *extent), lengths)
        self._windows[name, number] = window
        return window

    def _apply_pin(self, name: str) -> None:
        if name in self._pinned:
            snapshot, values = self._pinned[name]
            number, at = divmod(snapshot, self._span[name])
            if window := self._windows.get((name, number)):
                window.values[: len(values), at] = values

    def _evict(self, key: tuple[str, int]) -> None:
        self._apply_pin(key[0])
        window = self._windows.pop(key)
        if window.changed:
            self._stored.add(key)
            self._note_nonfinite(*key, window.values)
            self._pipeline.submit(partial(self._put, *key, window), window.values.nbytes)

    def _put(self, name: str, number: int, window: _Window) -> None:
        array = self._catalog.arrays[name]
        lead = (self._block, number)[: self._catalog.leading_axes(name)]
        values = window.values if len(lead) == 2 else window.values[:, 0]
        chunks = array.chunks[len(lead) :]
        for index in chunk_grid(_extent(self._catalog, name, window.lengths), chunks):
            self._put_chunk(
                array,
                lead + index,
                values[corner(values.shape[: len(lead)]) + chunk_slices(index, chunks)],
            )
        if window.lengths is not None:
            self._writer.sync()  # lengths must never promise chunks that a power cut lost
            for each, lengths in zip(self._catalog.lengths_of(name), window.lengths, strict=True):
                self._put_chunk(each, lead, lengths.reshape(each.chunks))
        elif name in self._catalog.complete_lengths:
            for each in self._catalog.lengths_of(name):
                self._put_chunk(each, lead, each.blank())

    def _put_chunk(self, array: Array, index: Index, values: NDArray[Any]) -> None:
        self._writer.put(array.key(index), array.encode(values))


def _has_lengths(place: Place, catalog: Catalog, name: str) -> bool:
    folders = (f"{place.name}/{array.name}" for array in catalog.lengths_of(name))
    return not all(map(place.volume.is_vacant, folders))


def _lengths(
    place: Place, catalog: Catalog, name: str, lead: Index, is_relied_on: bool
) -> NDArray[np.int64] | None:
    """A window's lengths, by dimension, member and snapshot; None if all are usual."""
    arrays = catalog.lengths_of(name)
    chunks = [array.read_chunk(place, lead) for array in arrays]
    if is_relied_on and name in catalog.complete_lengths and any(c is None for c in chunks):
        raise DamagedChunkError(f"A chunk of the lengths of '{name}' is missing.")
    if all(chunk is None for chunk in chunks):
        return None
    filled = [
        array.blank() if each is None else each for array, each in zip(arrays, chunks, strict=True)
    ]
    return np.stack(filled).reshape(len(arrays), catalog.block, -1)


def _extent(catalog: Catalog, name: str, lengths: NDArray[np.int64] | None) -> Index:
    usual = catalog.usual_shape(name)
    return usual if lengths is None else tuple(map(max, usual, lengths.max(axis=(1, 2)).tolist()))
