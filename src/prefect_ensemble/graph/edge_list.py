"""A graph as its source lists it, and the same edges in their stored order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from prefect_ensemble.errors import InputError
from prefect_ensemble.graph.arrays import Array, Ids
from prefect_ensemble.graph.scratch import (
    Spool,
    pair_keys,
    row_bytes_of,
    rows_per_block,
    sort_by_key,
    split_keys,
)

ORIGINAL_ID = "original_id"
"""The node feature that holds the source's own ids, where they do not run from 0 to n - 1."""


@dataclass(frozen=True)
class EdgeList:
    """The nodes, edges and features that a reader has found in any kind of source."""

    num_nodes: int
    directed: bool
    multigraph: bool
    pairs: Iterable[Ids]
    """Blocks with a row of source and target for each listed edge. They are read once."""
    node_features: dict[str, Array] = field(default_factory=dict)
    edge_features: dict[str, Array] = field(default_factory=dict)
    """Each has a row for each listed edge."""

    def name_edge(self, key: int) -> str:
        """Write an edge with the ids that its source has."""
        ends = np.concatenate(split_keys(np.array([key])))
        if ORIGINAL_ID in self.node_features:
            ends = self.node_features[ORIGINAL_ID][ends]
        return str(tuple(ends.tolist()))


@dataclass(frozen=True)
class SortedEdges:
    keys: Spool
    """The pair key of each edge, in order of edge id."""
    listed_at: Spool
    """The row of the edge list that each edge came from."""


def sort_edges(edges: EdgeList, scratch: Path) -> SortedEdges:
    """Put edges in an order that the order of listing does not affect, and merge repeats."""
    result = SortedEdges(Spool(scratch), Spool(scratch))
    for keys, rows in sort_by_key(_keyed(edges), edges.num_nodes, scratch):
        if not edges.multigraph:
            repeats = np.flatnonzero(keys[1:] == keys[:-1]) + 1
            _require_equal_features(edges, keys[repeats], rows[repeats], rows[repeats - 1])
            keys, rows = np.delete(keys, repeats), np.delete(rows, repeats)
        result.keys.append(keys)
        result.listed_at.append(rows)
    return result


def _keyed(edges: EdgeList) -> Iterator[tuple[Ids, Ids]]:
    listed = 0
    for pairs in edges.pairs:
        sources, targets = pairs.astype(np.int64, copy=False).T
        if not edges.directed:
            sources, targets = np.minimum(sources, targets), np.maximum(sources, targets)
        yield pair_keys(sources, targets), np.arange(listed, listed + len(pairs))
        listed += len(pairs)
    for name, values in edges.edge_features.items():
        if len(values) != listed:
            raise InputError(
                f"The edge feature '{name}' has {len(values):,} rows for {listed:,} listed edges. "
                "Give one row for each edge, in the order of the source."
            )


def _require_equal_features(edges: EdgeList, keys: Ids, rows: Ids, earlier_rows: Ids) -> None:
    for name, values in edges.edge_features.items():
        size = rows_per_block(row_bytes_of(values))
        for start in range(0, len(keys), size):
            later, earlier = (values[at[start : start + size]] for at in (rows, earlier_rows))
            # As bytes, so that NaN equals NaN.
            if later.tobytes() == earlier.tobytes():
                continue
            at = next(
                i for i in range(len(later)) if later[[i]].tobytes() != earlier[[i]].tobytes()
            )
            raise InputError(
                f"The edge {edges.name_edge(keys[start + at])} is listed twice, with '{name}' "
                f"{earlier[at]} and {later[at]}. Remove one, or keep both with 'multigraph: true'"
                f"{'' if edges.directed else ' or, if they run opposite ways, as directed edges'}."
            )
