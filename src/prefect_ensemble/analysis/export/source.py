"""The part of a store that an export holds, and reading it piece by piece."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.store.arrays import Array, DamagedChunkError, Index, chunk_grid
from prefect_ensemble.store.catalog import ROOT
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.status import is_whole

PIECE_BYTES = 16_000_000
EXACT_IN_A_FLOAT = 2**53
_TEXT_BYTES = 128  # a guess, by which pieces of text are sized

Region = tuple[slice, ...]
"""Positions in the export. Along `member`, they count the chosen members."""


@dataclass(frozen=True)
class Field:
    """A variable of the export."""

    name: str
    array: Array
    shape: Index
    is_coordinate: bool
    is_always_written: bool
    """Otherwise a chunk that is absent stands for the fill value."""
    is_result: bool = False
    """Only finished members have it."""
    has_gaps: bool = False
    clock: Array | None = None
    lengths: tuple[Array, ...] = ()
    part: Literal["real", "imag"] | None = None

    @property
    def dims(self) -> tuple[str, ...]:
        return self.array.dims

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.empty(0, self.array.dtype).real.dtype if self.part else self.array.dtype

    @property
    def filled_dtype(self) -> np.dtype[Any]:
        """The type that can also hold NaN, if there are gaps to fill."""
        return np.dtype(float) if self.has_gaps and self.dtype.kind in "biu" else self.dtype

    @property
    def item_bytes(self) -> int:
        return _TEXT_BYTES if self.dtype.kind == "O" else self.filled_dtype.itemsize

    @property
    def chunks(self) -> Index:
        """The store's own, within this shape."""
        return tuple(max(min(pair), 1) for pair in zip(self.array.chunks, self.shape, strict=True))


@dataclass(frozen=True)
class Chosen:
    """Members, as they were when the export began: a run may finish others meanwhile."""

    rows: NDArray[np.int64]
    status: NDArray[np.int8]
    end: NDArray[Any]
    direction: int

    def __getitem__(self, span: slice) -> "Chosen":
        return Chosen(self.rows[span], self.status[span], self.end[span], self.direction)


@dataclass(frozen=True)
class Piece:
    """A region of one field. It is small, and can be read wherever the store can."""

    place: Place
    field: Field
    region: Region
    members: Chosen

    def read(self) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """The values, and which of them are to be shown."""
        field, valid = self.field, self._valid()
        if field.name == "status":
            return self.members.status, valid
        values = self._gather(field.array, valid, skips_the_rest=field.has_gaps)
        values = getattr(values, field.part) if field.part else values
        return values, valid if field.has_gaps else np.broadcast_to(True, valid.shape)

    def filled(self) -> NDArray[Any]:
        """With NaN, or empty text, in the gaps."""
        field, (values, valid) = self.field, self.read()
        if not field.has_gaps:
            return values
        if field.dtype.kind in "iu" and max(map(abs, extremes(values[valid]))) > EXACT_IN_A_FLOAT:
            raise InputError(
                f"'{field.name}' has gaps, and integers too large for a float. Choose members "
                "without gaps, turn masking off, or export to Parquet."
            )
        values = values.astype(field.filled_dtype)
        values[~valid] = "" if values.dtype.kind == "O" else np.nan
        return values

    def _valid(self) -> NDArray[np.bool_]:
        field, members = self.field, self.members
        shape = tuple(span.stop - span.start for span in self.region)

        def leading(values: NDArray[Any]) -> NDArray[Any]:
            return values.reshape(values.shape + (1,) * (len(shape) - values.ndim))

        valid = leading(is_whole(members.status)) if field.is_result else np.ones((), bool)
        if field.clock:
            times = field.clock.read(self.place, (self.region[1].start,), (self.region[1].stop,))
            valid = valid & leading((members.end[:, None] - times) * members.direction >= 0)
        for axis, array in enumerate(field.lengths, len(shape) - len(field.lengths)):
            span = self.region[axis]
            positions = np.arange(span.start, span.stop).reshape((1,) * axis + (-1,))
            lengths = self._gather(array, np.zeros(shape[: len(array.dims)], bool))
            valid = valid & (leading(positions) < leading(lengths))
        return np.broadcast_to(valid, shape)

    def _gather(
        self, array: Array, valid: NDArray[np.bool_], skips_the_rest: bool = False
    ) -> NDArray[Any]:
        """Zarr would pass a missing chunk off as its fill value. Here that is a fault."""
        values = array.blank(valid.shape)
        axes = [
            _by_chunk(self.members.rows if dim == "member" else np.arange(at.start, at.stop), size)
            for dim, at, size in zip(array.dims, self.region, array.chunks, strict=False)
        ]
        for cell in itertools.product(*axes):
            index, into, within = ([each[column] for each in cell] for column in range(3))
            is_needed = valid[(*into, ...)].any()
            if skips_the_rest and not is_needed:
                continue
            try:
                chunk = array.read_chunk(self.place, index)
                is_faulty = chunk is None and is_needed and self.field.is_always_written
            except DamagedChunkError:
                chunk, is_faulty = None, True
            if is_faulty:
                raise self._fault(array.key(index))
            if chunk is not None:
                values[tuple(into)] = chunk[np.ix_(*within)]
        return values

    def _fault(self, key: str) -> EnsembleError:
        if self.place.get(ROOT) is None:
            return EnsembleError(
                f"A worker finds no store at {self.place.location}. Put it on shared storage, or "
                "export on this machine."
            )
        return DamagedChunkError(
            f"The chunk {key} of {self.place.location} is damaged or missing. If no run is "
            "changing the store, use `prefect-ensemble verify --repair`."
        )


@dataclass(frozen=True)
class Source:
    place: Place
    fields: list[Field]
    members: Chosen
    attributes: dict[str, Any]

    @property
    def sizes(self) -> dict[str, int]:
        return {
            dim: size
            for field in self.fields
            for dim, size in zip(field.dims, field.shape, strict=True)
        }

    @property
    def root_attributes(self) -> dict[str, Any]:
        """With the list by which xarray tells coordinates from data."""
        names = [f.name for f in self.fields if f.is_coordinate and f.dims != (f.name,)]
        return self.attributes | {"coordinates": " ".join(names)}

    def piece(self, field: Field, region: Region) -> Piece:
        span = dict(zip(field.dims, region, strict=True)).get("member", slice(0))
        return Piece(self.place, field, region, self.members[span])

    def pieces(self, field: Field, unit: Index | None = None) -> list[Piece]:
        """Each is made of whole units, and reads whole chunks of the store as far as it can."""
        extent = list(unit or field.chunks)
        for goal in (field.chunks, field.shape):
            for axis in reversed(range(len(extent))):
                room = PIECE_BYTES // (math.prod(extent) * field.item_bytes)
                extent[axis] *= max(min(room, -(-goal[axis] // extent[axis])), 1)
        return [self.piece(field, region) for region in regions(field.shape, extent)]

    def without_complex_numbers(self) -> "Source":
        """For the formats that have none: `z` becomes `z_real` and `z_imag`."""
        fields = []
        for field in self.fields:
            if field.dtype.kind == "c":
                fields.append(replace(field, name=f"{field.name}_real", part="real"))
                fields.append(replace(field, name=f"{field.name}_imag", part="imag"))
            else:
                fields.append(field)
        for name in {f.name for f in fields if f.part} & {f.name for f in self.fields}:
            raise InputError(
                f"'{name}' would name both a variable and part of a complex one. Leave one of them "
                "out, or export to Zarr."
            )
        return replace(self, fields=fields)


def regions(shape: Index, extent: Sequence[int]) -> Iterator[Region]:
    for index in chunk_grid(shape, extent):
        axes = zip(index, extent, shape, strict=True)
        yield tuple(slice(at * step, min((at + 1) * step, size)) for at, step, size in axes)


def extremes(integers: NDArray[Any]) -> tuple[int, int]:
    return int(integers.min(initial=0)), int(integers.max(initial=0))


def _by_chunk(positions: NDArray[Any], size: int) -> list[tuple[Any, ...]]:
    """For each chunk that rising positions meet: its number, their slice, their places in it."""
    numbers, starts = np.unique(positions // size, return_index=True)
    spans = itertools.starmap(slice, itertools.pairwise([*starts.tolist(), len(positions)]))
    return [(n, at, positions[at] % size) for n, at in zip(numbers.tolist(), spans, strict=True)]
