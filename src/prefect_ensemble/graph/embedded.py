"""The embedded back end: compressed sparse rows in plain little-endian files.

For each direction, `offsets` cuts `neighbours` and `edge_ids` into one rising list for each node.
Edges are numbered in order of source and then target, an undirected edge's source being its lower
end, and `first_edge` holds each source's first number. So no table of edges is needed: the edges
that a node is the source of are the last entries of its list.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from prefect_ensemble.graph.arrays import (
    STORED_ID,
    STORED_OFFSET,
    Array,
    Ids,
    offsets_of,
    ranges,
    take_ranges,
)
from prefect_ensemble.graph.manifest import (
    Column,
    Direction,
    FeatureType,
    Manifest,
    require_known_format,
)
from prefect_ensemble.graph.neighbours import Neighbours
from prefect_ensemble.graph.sampling import Uniforms, choose_places
from prefect_ensemble.graph.scratch import map_rows
from prefect_ensemble.graph.storage import GraphUnavailableError

MANIFEST_FILE = "manifest.json"


@dataclass(frozen=True, eq=False)
class EmbeddedStorage:
    manifest: Manifest
    arrays: Mapping[str, Array]

    @classmethod
    def mapped(cls, folder: Path) -> Self:
        """Map the files read-only, so that all processes on a machine share their pages."""
        record = (folder / MANIFEST_FILE).read_bytes()
        require_known_format(record, folder)
        manifest = Manifest.model_validate_json(record)
        arrays: dict[str, Array] = {}

        def attach(name: str, kind: FeatureType, length: int) -> Array:
            try:
                arrays[name] = map_rows(folder / name, kind, length)
            except (FileNotFoundError, ValueError) as error:
                raise GraphUnavailableError(
                    f"{folder / name} is missing or cut short. Drop the graph and load it again."
                ) from error
            return arrays[name]

        offset, stored_id = FeatureType(STORED_OFFSET, ()), FeatureType(STORED_ID, ())
        attach("first_edge", offset, manifest.num_nodes + 1)
        for direction in manifest.max_degree:
            entries = int(attach(f"{direction}.offsets", offset, manifest.num_nodes + 1)[-1])
            attach(f"{direction}.neighbours", stored_id, entries)
            attach(f"{direction}.edge_ids", stored_id, entries)
        for owner, columns in manifest.features.items():
            for column in columns.values():
                attach(column.array, column.kind, manifest.count(owner))
        return cls(manifest, arrays)

    def degrees(self, direction: Direction, nodes: Ids) -> Ids:
        offsets: Ids = self.arrays[f"{direction}.offsets"]
        return offsets[nodes + 1] - offsets[nodes]

    def neighbours(
        self, direction: Direction, nodes: Ids, draws: Uniforms | None, edge_ids: bool
    ) -> Neighbours:
        starts = self.arrays[f"{direction}.offsets"][nodes]
        degrees = self.degrees(direction, nodes)
        if draws is None:
            counts = degrees
            gather = partial(take_ranges, starts=starts, counts=counts)
        else:
            counts = np.minimum(degrees, draws.shape[1])
            too_long = degrees > counts
            places = choose_places(degrees[too_long], draws.compress(too_long, axis=0))
            positions = ranges(starts, counts)
            positions[np.repeat(too_long, counts)] = (starts[too_long, None] + places).ravel()
            gather = partial(_take, positions=positions)
        return Neighbours(
            gather(self.arrays[f"{direction}.neighbours"]),
            offsets_of(counts),
            gather(self.arrays[f"{direction}.edge_ids"]) if edge_ids else None,
        )

    def endpoints(self, edges: Ids) -> Ids:
        first_edge = self.arrays["first_edge"]
        next_nodes = np.searchsorted(first_edge, edges, side="right")
        positions = self.arrays["out.offsets"][next_nodes] - (first_edge[next_nodes] - edges)
        return np.column_stack([next_nodes - 1, self.arrays["out.neighbours"][positions]])

    def rows(self, column: Column, ids: Ids) -> Array:
        return self.arrays[column.array].take(ids, axis=0)


def _take(values: Array, positions: Ids) -> Ids:
    return values.take(positions).astype(np.int64)


@dataclass(frozen=True)
class MemoryHandle:
    """A graph that is stored nowhere, so that its handle carries it whole."""

    storage: EmbeddedStorage

    @classmethod
    def copied_from(cls, folder: Path) -> Self:
        mapped = EmbeddedStorage.mapped(folder)
        arrays = {name: array.copy() for name, array in mapped.arrays.items()}
        return cls(EmbeddedStorage(mapped.manifest, arrays))

    @property
    def digest(self) -> str:
        return self.storage.manifest.digest

    def open(self) -> EmbeddedStorage:
        return self.storage

    def __str__(self) -> str:
        return "memory"
