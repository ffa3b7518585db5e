"""Zarr 3 arrays: their metadata and the bytes of their chunks.

Chunks are encoded here, with numcodecs, because the zarr library spends 1 to 2 ms on any write and
decides for itself when metadata is rewritten. Everything that users read goes through zarr.
"""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import google_crc32c
import numcodecs
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.store.place import Place, Writer

TEXT = "string"
GIVEN_AS = "given_as"
"""An attribute of floats: the type of integer that they are read as, while all are whole."""
Index = tuple[int, ...]
Picks = range | NDArray[np.intp]
"""Positions along one axis, in rising order. One may be repeated."""
Compressor = Literal["lz4", "zstd", "gzip", "none"]


class DamagedChunkError(EnsembleError):
    pass


class Array(BaseModel, frozen=True):
    name: str
    dims: tuple[str, ...]
    shape: Index
    chunks: Index
    data_type: str
    fill_value: Any = None
    """None stands for the value that suits the type: NaN, 0, false or empty text."""
    compressor: Compressor = "lz4"
    separator: Literal["/", "."] = "."
    attributes: dict[str, Any] = {}

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(object if self.data_type == TEXT else self.data_type)

    @property
    def fill(self) -> Any:
        by_kind = {"f": np.nan, "c": complex(np.nan, np.nan), "O": "", "b": False}
        return by_kind.get(self.dtype.kind, 0) if self.fill_value is None else self.fill_value

    def but(self, **changes: Any) -> "Array":
        return self.model_copy(update=changes)

    def blank(self, shape: Sequence[int] | None = None) -> NDArray[Any]:
        return np.full(self.chunks if shape is None else shape, self.fill, self.dtype)

    def key(self, index: Sequence[int]) -> str:
        return f"{self.name}/" + self.separator.join(["c", *map(str, index)])

    def grid(self) -> Iterator[Index]:
        return chunk_grid(self.shape, self.chunks)

    def block_keys(self, block: int) -> list[str]:
        """List the keys of all the chunks that one block of members may have."""
        return [self.key((block, *rest)) for rest in chunk_grid(self.shape[1:], self.chunks[1:])]

    def encode(self, chunk: NDArray[Any]) -> bytes:
        """Compress and checksum a chunk; one at the array's edge is padded first."""
        if chunk.shape != self.chunks:
            padded = self.blank()
            padded[corner(chunk.shape)] = chunk
            chunk = padded
        flat = np.ascontiguousarray(chunk, self.dtype.newbyteorder("<")).reshape(-1)
        data = numcodecs.VLenUTF8().encode(flat) if self.data_type == TEXT else flat
        codec = self._codec()
        return with_checksum(bytes(codec.encode(data) if codec else data))

    def decode(self, stored: bytes) -> NDArray[Any]:
        data, codec = without_checksum(stored), self._codec()
        if data is not None:
            raw = codec.decode(data) if codec else data
            if self.data_type == TEXT:
                flat: NDArray[Any] = numcodecs.VLenUTF8().decode(raw)
            else:
                flat = np.frombuffer(raw, self.dtype.newbyteorder("<"))
            if flat.size == math.prod(self.chunks):
                return flat.reshape(self.chunks)
        raise DamagedChunkError(f"A chunk of '{self.name}' is damaged.")

    def read_chunk(self, place: Place, index: Sequence[int]) -> NDArray[Any] | None:
        stored = place.get(self.key(index))
        return None if stored is None else self.decode(stored)

    def read(
        self,
        place: Place,
        start: Index = (),
        stop: Index = (),
        on_fault: Literal["raise", "fill"] = "raise",
    ) -> NDArray[Any]:
        """Read a region, which is given for the leading axes.

        A fault is a damaged or missing chunk.
        """
        start, stop = start + (0,) * (len(self.shape) - len(start)), stop + self.shape[len(stop) :]
        return self.take(place, list(map(range, start, stop)), on_fault)

    def take(
        self,
        place: Place,
        picks: Sequence[Picks],
        on_fault: Literal["raise", "fill"] = "raise",
        required: NDArray[np.bool_] | bool = True,
        skips_the_rest: bool = False,
    ) -> NDArray[Any]:
        """Read the values at these positions of each axis, fetching each chunk once.

        Zarr would pass a missing chunk off as its fill value. Here it is a fault, if any of its
        values is `required`.
        """
        values = self.blank([len(each) for each in picks])
        required = np.array(required, copy=None, ndmin=len(picks))
        for cell in itertools.product(*map(_overlaps, picks, self.chunks)):
            index, into, within = (tuple(each[column] for each in cell) for column in range(3))
            spans = zip(into, required.shape, strict=True)
            is_required = required[tuple(span if size > 1 else 0 for span, size in spans)].any()
            if skips_the_rest and not is_required:
                continue
            try:
                chunk = self.read_chunk(place, index)
                is_faulty = chunk is None and is_required
            except DamagedChunkError:
                chunk, is_faulty = None, True
            if is_faulty and on_fault == "raise":
                raise DamagedChunkError(f"The chunk {self.key(index)} is damaged or missing.")
            if chunk is not None:
                for axis, positions in enumerate(within):
                    chunk = chunk[(slice(None),) * axis + (positions,)]
                values[(*into, ...)] = chunk
        return values

    def write(self, writer: Writer, values: NDArray[Any]) -> None:
        """Write the whole array, but for the chunks that already hold these values."""
        for index in self.grid():
            stored = self.encode(np.asarray(values[chunk_slices(index, self.chunks)]))
            if writer.place.get(self.key(index)) != stored:
                writer.put(self.key(index), stored)

    def metadata(self) -> dict[str, Any]:
        layout: dict[str, Any] = {"name": "bytes", "configuration": {"endian": "little"}}
        codecs = [{"name": "vlen-utf8", "configuration": {}} if self.data_type == TEXT else layout]
        if self.compressor == "gzip":
            codecs.append({"name": "gzip", "configuration": {"level": 4}})
        elif self.compressor != "none":
            size = 1 if self.data_type == TEXT else self.dtype.itemsize
            blosc = {"cname": self.compressor, "clevel": 5, "shuffle": "shuffle", "blocksize": 0}
            codecs.append({"name": "blosc", "configuration": blosc | {"typesize": size}})
        fill = np.array(self.fill, self.dtype).item()
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": self.data_type,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.chunks}},
            "chunk_key_encoding": {
                "name": "default",
                "configuration": {"separator": self.separator},
            },
            "fill_value": strict_json(
                [fill.real, fill.imag] if isinstance(fill, complex) else fill
            ),
            "codecs": [*codecs, {"name": "crc32c"}],
            "attributes": strict_json(self.attributes),
            "dimension_names": self.dims,
        }

    def _codec(self) -> Any:
        if self.compressor == "gzip":
            return numcodecs.GZip(4)
        if self.compressor == "none":
            return None
        return numcodecs.Blosc(self.compressor, 5, numcodecs.Blosc.SHUFFLE)


def data_type_of(values: NDArray[Any]) -> str:
    return values.dtype.name if values.dtype.kind in "biufc" else TEXT


def chunk_grid(shape: Sequence[int], chunks: Sequence[int]) -> Iterator[Index]:
    counts = (-(-size // chunk) for size, chunk in zip(shape, chunks, strict=True))
    return itertools.product(*map(range, counts))


def chunk_slices(index: Sequence[int], chunks: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(at * size, (at + 1) * size) for at, size in zip(index, chunks, strict=True))


def runs_by_chunk(positions: NDArray[np.intp], size: int) -> list[slice]:
    """Cut rising positions into the runs that share a chunk of this size."""
    cuts = (np.flatnonzero(np.diff(positions // size)) + 1).tolist()
    return list(map(slice, [0, *cuts], [*cuts, len(positions)])) if len(positions) else []


def _overlaps(picks: Picks, size: int) -> Iterator[tuple[Any, ...]]:
    """For each chunk that the picks meet: its number, their slice, and their places in it."""
    positions = (
        np.arange(picks.start, picks.stop, picks.step) if isinstance(picks, range) else picks
    )
    for run in runs_by_chunk(positions, size):
        number, first = divmod(int(positions[run.start]), size)
        places = positions[run] % size
        # A slice copies nothing.
        is_unbroken = (np.diff(places) == 1).all()
        yield number, run, slice(first, first + len(places)) if is_unbroken else places


def corner(shape: Sequence[int]) -> tuple[slice, ...]:
    return tuple(map(slice, shape))


def with_checksum(data: bytes) -> bytes:
    return data + int(google_crc32c.value(data)).to_bytes(4, "little")


def without_checksum(stored: bytes) -> bytes | None:
    """Strip the checksum from stored bytes, or return None if it does not hold."""
    data = stored[:-4]
    intact = data and google_crc32c.value(data) == int.from_bytes(stored[-4:], "little")
    return data if intact else None


def strict_json(value: Any) -> Any:
    """Spell the numbers that JSON lacks as Zarr does: "NaN", "Infinity" and "-Infinity"."""
    return json.loads(json.dumps(value), parse_constant=str)
