"""Read graphs that are Python objects: SciPy sparse matrices and NetworkX graphs."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.lib.recfunctions import repack_fields

from prefect_ensemble.errors import InputError
from prefect_ensemble.graph.arrays import Array
from prefect_ensemble.graph.edge_list import EdgeList
from prefect_ensemble.graph.numbering import Numbering
from prefect_ensemble.graph.options import ReadOptions
from prefect_ensemble.graph.scratch import blocks_of, row_bytes_of


def as_feature(name: str, given: object) -> Array:
    """Convert values to an array whose rows all take the same number of bytes."""
    if np.ma.is_masked(given):
        raise InputError(
            f"The feature '{name}' has masked values, and a graph keeps no mask. Say what stands "
            "for them, as in .filled(numpy.nan)."
        )
    try:
        values = np.asarray(given)
        if values.dtype.kind in "OT":
            values = np.array(values.tolist())
    except ValueError:
        values = np.empty(0, object)
    if values.dtype.hasobject or not values.ndim or not row_bytes_of(values):
        raise InputError(
            f"The feature '{name}' must be an array of numbers, flags, dates, text or records, "
            "with rows of one shape. Pad rows of unequal length, and replace None."
        )
    # The padding between a record's fields is arbitrary, and would reach the digest.
    return repack_fields(values, recurse=True) if values.dtype.names else values


def read_matrix(matrix: Any, options: ReadOptions) -> EdgeList:
    """Read each non-zero entry as an edge from its row to its column, with a `weight`."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"An adjacency matrix must be square, and this one is {matrix.shape}.")
    rows = matrix.tocsr(copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    is_symmetric = (rows != rows.T).nnz == 0
    entries = rows.tocoo()
    directed = not is_symmetric if options.directed is None else options.directed
    return EdgeList(
        num_nodes=matrix.shape[0],
        directed=directed,
        # Mirrored entries are one undirected edge, and not two parallel ones.
        multigraph=bool(options.multigraph) and (directed or not is_symmetric),
        pairs=blocks_of(np.column_stack([entries.row, entries.col])),
        edge_features={"weight": entries.data},
    )


def read_networkx(graph: Any, options: ReadOptions) -> EdgeList:
    """Read a NetworkX graph, whose attributes become features."""
    directed = graph.is_directed() if options.directed is None else options.directed
    if directed and not graph.is_directed():
        graph = graph.to_directed(as_view=True)
    nodes = list(graph)
    are_integers = all(isinstance(node, Integral) and abs(int(node)) < 2**63 for node in nodes)
    ids = np.array(nodes, np.int64) if are_integers else np.array([str(node) for node in nodes])
    distinct, order = np.unique(ids, return_index=True)
    if len(distinct) < len(nodes):
        raise InputError(
            "Two nodes of the NetworkX graph look the same as text, as 1 and '1' do. "
            "Rename them with networkx.relabel_nodes."
        )
    if isinstance(options.node_features, dict) and (np.diff(order) < 0).any():
        raise InputError(
            "node_features: the NetworkX graph does not list its nodes in sorted order, so an "
            "array could follow either. Attach the values with networkx.set_node_attributes."
        )
    number_of = {nodes[at]: number for number, at in enumerate(order.tolist())}
    listed = list(graph.edges(data=True))
    pairs = np.array([(number_of[u], number_of[v]) for u, v, _ in listed], np.int64).reshape(-1, 2)
    node_features = _features("node", [graph.nodes[node] for node in number_of])
    return EdgeList(
        num_nodes=len(nodes),
        directed=directed,
        multigraph=graph.is_multigraph() if options.multigraph is None else options.multigraph,
        pairs=blocks_of(pairs),
        node_features=node_features | Numbering(distinct).features(),
        edge_features=_features("edge", [attributes for _, _, attributes in listed]),
    )


def _features(owner: str, attributes: Sequence[Mapping[object, object]]) -> dict[str, Array]:
    features = {}
    for key in {key for row in attributes for key in row}:
        if lacking := sum(key not in row for row in attributes):
            raise InputError(
                f"{lacking:,} of the {len(attributes):,} {owner}s lack the attribute {key!r}. "
                f"Give them a value with networkx.set_{owner}_attributes, or delete it."
            )
        features[str(key)] = as_feature(str(key), [row[key] for row in attributes])
    return features
