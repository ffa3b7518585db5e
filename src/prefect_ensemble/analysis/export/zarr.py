"""Export to Zarr 2 or 3. A piece is made of whole chunks, so writers need no lock."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import zarr
from numpy.typing import NDArray

from prefect_ensemble.analysis.export.source import ExportSource, ExportVariable, Region
from prefect_ensemble.analysis.export.workers import Workers
from prefect_ensemble.engine.planning.sizing import LARGEST_CHUNK_BYTES
from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.store.arrays import Index, strict_json


class ZarrWriter:
    def __init__(
        self,
        source: ExportSource,
        version: Literal[2, 3],
        chunks: Mapping[str, int],
        consolidated: bool,
    ) -> None:
        for dim, size in chunks.items():
            if dim not in source.sizes:
                raise InputError(f"chunks: there is no '{dim}'. {suggest(dim, source.sizes)}")
            if not isinstance(size, int | np.integer) or (size < 1 and size != -1):
                raise InputError(f"chunks: {dim} is {size!r}. Give 1 or more, or -1 for all of it.")
        self.source, self._version, self._consolidated = source, version, consolidated
        self._chunks = {field.name: _chunks_of(field, chunks) for field in source.fields}

    def write(self, path: Path, workers: Workers) -> None:
        source = self.source
        group = zarr.create_group(
            path, zarr_format=self._version, attributes=source.root_attributes
        )
        for field in source.fields:
            self._create(group, field)
        pieces = [p for f in source.fields for p in source.pieces(f, self._chunks[f.name])]
        workers.copy(pieces, _Sink(path, self._version))
        if self._consolidated:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
                zarr.consolidate_metadata(path, zarr_format=self._version)

    def _create(self, group: zarr.Group, field: ExportVariable) -> None:
        dtype = field.filled_dtype
        options: dict[str, Any] = {"attributes": strict_json(self.source.attributes_of(field))}
        if self._version == 2:
            options["attributes"]["_ARRAY_DIMENSIONS"] = field.dims
        else:
            options["dimension_names"] = field.dims
        group.create_array(
            field.name,
            shape=field.shape,
            chunks=self._chunks[field.name],
            dtype=str if dtype.kind == "O" else dtype,
            # In format 2, xarray takes whatever equals the fill value for missing: a true 0 too.
            fill_value=np.nan if dtype.kind == "f" else None,
            **options,
        )


@dataclass(frozen=True)
class _Sink:
    path: Path
    version: Literal[2, 3]

    def write(self, field: ExportVariable, region: Region, values: NDArray[Any]) -> None:
        array: Any = zarr.open_array(self.path / field.name, mode="r+", zarr_format=self.version)
        # With no fill value, a chunk that was left out would be undefined.
        settings: Any = {"write_empty_chunks": True}
        zarr.Array(zarr.AsyncArray(array.metadata, array.store_path, settings))[region] = values


def _chunks_of(field: ExportVariable, wanted: Mapping[str, int]) -> Index:
    asked = [wanted.get(dim, own) for dim, own in zip(field.dims, field.chunks, strict=True)]
    chunks = tuple(
        max(size if each == -1 else min(int(each), size), 1)
        for each, size in zip(asked, field.shape, strict=True)
    )
    size = math.prod(chunks) * field.item_bytes
    if size > LARGEST_CHUNK_BYTES and chunks != field.chunks:
        raise InputError(
            f"chunks: one of '{field.name}' would take {size:,} bytes, and the limit is "
            f"{LARGEST_CHUNK_BYTES:,}. Choose smaller ones along {', '.join(field.dims)}."
        )
    return chunks
