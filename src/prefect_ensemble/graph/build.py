"""Write an edge list as the embedded back end's files, holding only a block of edges at a time."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from prefect_ensemble.errors import InputError
from prefect_ensemble.format import stored_fields, stored_json
from prefect_ensemble.graph.arrays import STORED_ID, STORED_OFFSET, Array, Ids, offsets_of
from prefect_ensemble.graph.edge_list import EdgeList, SortedEdges, sort_edges
from prefect_ensemble.graph.embedded import MANIFEST_FILE
from prefect_ensemble.graph.manifest import Column, Direction, FeatureType, Manifest, Owner
from prefect_ensemble.graph.scratch import (
    Spool,
    blocks_of,
    pair_keys,
    row_bytes_of,
    rows_per_block,
    sort_by_key,
    split_keys,
    write_rows,
)
from prefect_ensemble.graph.storage import Progress, no_progress

MAX_NODES = 2**31 - 1
MAX_EDGES = 2**32 - 1


def build(
    edges: EdgeList,
    folder: Path,
    scratch: Path,
    edge_table: EdgeList | None = None,
    progress: Progress = no_progress,
) -> Manifest:
    """Create `folder`. An `edge_table` lists the same edges in any order, with more features."""
    _require_at_most(MAX_NODES, edges.num_nodes, "nodes")
    folder.mkdir()
    progress("sorting", 0)
    ordered = sort_edges(edges, scratch)
    _require_at_most(MAX_EDGES, ordered.keys.rows, "edges")
    progress("sorting", 1)

    edge_features = {name: (rows, ordered.listed_at) for name, rows in edges.edge_features.items()}
    if edge_table is not None:
        table_order = sort_edges(edge_table, scratch)
        _require_same_edges(edges, ordered, table_order)
        for name, rows in edge_table.edge_features.items():
            edge_features[name] = (rows, table_order.listed_at)
    every_node = [np.arange(edges.num_nodes)]
    node_features = {name: (rows, every_node) for name, rows in edges.node_features.items()}

    _write_first_edges(ordered.keys, edges.num_nodes, folder)
    directions: list[Direction] = ["out", "in"] if edges.directed else ["out"]
    manifest = Manifest(
        digest="",
        directed=edges.directed,
        num_nodes=edges.num_nodes,
        num_edges=ordered.keys.rows,
        max_degree={
            way: _write_lists(edges, ordered.keys, way, folder, progress) for way in directions
        },
        features={
            "node": _write_features("node", node_features.items(), folder),
            "edge": _write_features("edge", edge_features.items(), folder),
        },
    )
    manifest = manifest.model_copy(update={"digest": _digest(manifest, folder)})
    (folder / MANIFEST_FILE).write_text(stored_json(manifest, indent=2), encoding="utf-8")
    return manifest


def _require_at_most(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise InputError(f"The graph has {count:,} {what}, and the limit is {limit:,}. Split it.")


def _require_same_edges(edges: EdgeList, graph: SortedEdges, table: SortedEdges) -> None:
    beyond_all = np.array([np.iinfo(np.int64).max])
    graph_keys, table_keys = (
        Spool(side.keys.scratch, chain(side.keys, [beyond_all])).joined() for side in (graph, table)
    )
    shared = min(len(graph_keys), len(table_keys))
    for ours, theirs in zip(
        blocks_of(graph_keys[:shared]), blocks_of(table_keys[:shared]), strict=True
    ):
        if len(differing := np.flatnonzero(ours != theirs)):
            our_key, their_key = ours[differing[0]], theirs[differing[0]]
            lacking = "table of edge features" if our_key < their_key else "graph"
            raise InputError(
                f"The {lacking} lacks the edge {edges.name_edge(min(our_key, their_key))}. "
                "Give the table one row for each edge of the graph."
            )


def _write_first_edges(keys: Spool, num_nodes: int, folder: Path) -> None:
    counts = np.zeros(num_nodes, np.int64)
    for block in keys:
        np.add.at(counts, split_keys(block)[0], 1)
    write_rows(folder / "first_edge", [offsets_of(counts)], STORED_OFFSET)


def _write_lists(
    edges: EdgeList, keys: Spool, direction: Direction, folder: Path, progress: Progress
) -> int:
    """Write every node's neighbours in one direction, and return the largest degree."""
    stage = "listing successors" if direction == "out" else "listing predecessors"
    degrees = np.zeros(edges.num_nodes, np.int64)
    neighbour_file, id_file = folder / f"{direction}.neighbours", folder / f"{direction}.edge_ids"
    neighbour_file.touch()
    id_file.touch()
    entries = _entries(keys, direction, edges.directed)
    for block, edge_ids in sort_by_key(entries, edges.num_nodes, keys.scratch):
        nodes, neighbours = split_keys(block)
        np.add.at(degrees, nodes, 1)
        write_rows(neighbour_file, [neighbours], STORED_ID)
        write_rows(id_file, [edge_ids], STORED_ID)
        progress(stage, int(nodes[0]) / edges.num_nodes)
    write_rows(folder / f"{direction}.offsets", [offsets_of(degrees)], STORED_OFFSET)
    progress(stage, 1)
    return int(degrees.max(initial=0))


def _entries(keys: Spool, direction: Direction, directed: bool) -> Iterator[tuple[Ids, Ids]]:
    """The keys of node and neighbour that make up one direction's lists, with their edge ids."""
    first_id = 0
    for block in keys:
        sources, targets = split_keys(block)
        edge_ids = np.arange(first_id, first_id + len(block))
        first_id += len(block)
        yield (block if direction == "out" else pair_keys(targets, sources)), edge_ids
        if not directed:
            not_loop = sources != targets
            yield pair_keys(targets, sources)[not_loop], edge_ids[not_loop]


def _write_features(
    owner: Owner, features: Iterable[tuple[str, tuple[Array, Iterable[Ids]]]], folder: Path
) -> dict[str, Column]:
    """Write each feature's rows in the order given. Files are numbered: a name may be any text."""
    columns = {}
    for number, (name, (values, order)) in enumerate(sorted(features)):
        kind = FeatureType(_stored_dtype(values), values.shape[1:])
        columns[name] = Column.of(f"{owner}.{number}", kind)
        size = rows_per_block(row_bytes_of(values))
        blocks = (
            values[rows[at : at + size]] for rows in order for at in range(0, len(rows), size)
        )
        write_rows(folder / columns[name].array, blocks, kind.dtype)
    return columns


def _stored_dtype(values: Array) -> np.dtype[np.generic]:
    """Choose one spelling for each type, so that equal values have equal digests."""
    if values.dtype.kind == "U":
        lengths = (np.strings.str_len(block).max() for block in blocks_of(values))
        return np.dtype(f"<U{max([1, *lengths])}")
    return values.dtype.newbyteorder("<")


def _digest(manifest: Manifest, folder: Path) -> str:
    described = {k: v for k, v in stored_fields(manifest).items() if k != "format_version"}
    digest = hashlib.sha256(stored_json(described).encode())
    for path in sorted(folder.iterdir()):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]
