"""The part of a store that an export holds, and reading it piece by piece."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.store.arrays import GIVEN_AS, Array, Index, Picks, chunk_grid
from prefect_ensemble.store.derived import members_written
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.reader import Mask, MemberProgress, OutputReader, gather
from prefect_ensemble.store.table import shown_texts

CONVENTIONS = {"Conventions": "CF-1.11"}
PIECE_BYTES = 16_000_000
EXACT_IN_A_FLOAT = 2**53
_TEXT_BYTES = 128  # a guess, by which pieces of text are sized

Region = tuple[slice, ...]
"""Positions in the export. Along `member`, they count the chosen members."""


@dataclass(frozen=True)
class ExportVariable:
    """A variable of the export."""

    name: str
    array: Array
    shape: Index
    is_coordinate: bool
    is_always_written: bool
    """Otherwise a chunk that is absent stands for the fill value."""
    output: OutputReader | None = None
    has_gaps: bool = False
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
class ExportPiece:
    """A region of one field. It is small, and can be read wherever the store can."""

    place: Place
    field: ExportVariable
    region: Region
    members: MemberProgress

    def read(self) -> tuple[NDArray[Any], Mask]:
        """Read the values, and a mask of those that are to be shown."""
        field, members = self.field, self.members
        picks: list[Picks] = [
            members.members if dim == "member" else range(span.start, span.stop)
            for dim, span in zip(field.dims, self.region, strict=True)
        ]
        valid = members.has_results if field.name == "end_time" else np.ones((), bool)
        if field.output:
            values, valid = field.output.read(members, *picks[1:], raw=not field.has_gaps)
        elif field.name == "status":
            values = members.status
        else:
            required = valid & field.is_always_written
            if written := members_written(field.array):
                required = members.members < written  # a score has none for later members
            values = gather(self.place, field.array, picks, required)
        if field.dtype.kind == "O" and not field.output:
            values = shown_texts(field.name, values)  # an earlier release stored secrets
        values = getattr(values, field.part) if field.part else values
        if field.output and values.dtype.kind == "f" and field.dtype.kind in "iu":
            values = np.nan_to_num(values).astype(field.dtype)
        return values, np.broadcast_to(valid if field.has_gaps else True, values.shape)

    def filled(self) -> NDArray[Any]:
        """Read the values, with NaN or empty text in the gaps."""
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


@dataclass(frozen=True)
class ExportSource:
    place: Place
    fields: list[ExportVariable]
    members: MemberProgress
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
        return self.attributes | CONVENTIONS | {"coordinates": " ".join(names)}

    def attributes_of(self, field: ExportVariable) -> dict[str, Any]:
        """Return a variable's attributes, with its auxiliary coordinates as CF lists them."""
        names = [
            each.name
            for each in self.fields
            if each.is_coordinate and each.dims != (each.name,) and {*each.dims} <= {*field.dims}
        ]
        is_labelled = names and not field.is_coordinate
        return field.array.attributes | ({"coordinates": " ".join(names)} if is_labelled else {})

    def piece(self, field: ExportVariable, region: Region) -> ExportPiece:
        span = dict(zip(field.dims, region, strict=True)).get("member", slice(0))
        return ExportPiece(self.place, field, region, self.members[span])

    def pieces(self, field: ExportVariable, unit: Index | None = None) -> list[ExportPiece]:
        """Divide a variable into pieces of whole units, and of whole chunks where that can be."""
        extent = list(unit or field.chunks)
        for goal in (field.chunks, field.shape):
            for axis in reversed(range(len(extent))):
                room = PIECE_BYTES // (math.prod(extent) * field.item_bytes)
                extent[axis] *= max(min(room, -(-goal[axis] // extent[axis])), 1)
        return [self.piece(field, region) for region in regions(field.shape, extent)]

    def with_given_types(self) -> "ExportSource":
        """Integers that are stored as floats are integers again, if all of them are whole."""
        return replace(self, fields=[self._as_given(field) for field in self.fields])

    def _as_given(self, field: ExportVariable) -> ExportVariable:
        attributes = dict(field.array.attributes)
        if not (kind := attributes.pop(GIVEN_AS, None)):
            return field
        array = field.array.but(attributes=attributes)
        shown = (values[valid] for values, valid in map(ExportPiece.read, self.pieces(field)))
        with np.errstate(invalid="ignore"):
            is_whole = all((values.astype(kind) == values).all() for values in shown)
        return replace(field, array=array.but(data_type=kind) if is_whole else array)

    def without_complex_numbers(self) -> "ExportSource":
        """Split `z` into `z_real` and `z_imag`, for formats that have no complex numbers."""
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
