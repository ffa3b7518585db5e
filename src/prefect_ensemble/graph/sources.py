"""Turn any source, with its features, into the embedded back end's files."""

import re
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.graph.arrays import Array
from prefect_ensemble.graph.build import MAX_NODES, build
from prefect_ensemble.graph.edge_list import ORIGINAL_ID, EdgeList
from prefect_ensemble.graph.manifest import Manifest
from prefect_ensemble.graph.numbering import Numbering
from prefect_ensemble.graph.objects import as_feature, read_matrix, read_networkx
from prefect_ensemble.graph.options import ReadOptions
from prefect_ensemble.graph.storage import Progress
from prefect_ensemble.graph.tables import IdTable, IdTableReader

READER_VERSION = 4
"""Raise this when a file would be read differently, so that cached builds are not reused."""
_MATRIX_NAME = re.compile(r"\.(npz|mtx)(\.\w+)?$", re.IGNORECASE)


def build_from(
    source: object, options: ReadOptions, progress: Progress, folder: Path, scratch: Path
) -> Manifest:
    reader = IdTableReader(options, scratch, progress)
    node_table = None
    if isinstance(options.node_features, Path):
        node_table = reader.node_table(options.node_features)
    if isinstance(source, Path) and not _MATRIX_NAME.search(source.name):
        edges = _read_edge_list(source, reader, node_table)
    else:
        edges = _read_object(_matrix_in(source) if isinstance(source, Path) else source, options)

    edge_table = None
    if node_table is not None:
        _add(edges.node_features, _numbering(edges).in_node_order(node_table))
    if isinstance(options.node_features, dict):
        _refuse_other_orders(options.node_features, _numbering(edges).ids)
        _add(edges.node_features, _arrays(options.node_features))
    if isinstance(options.edge_features, dict):
        _add(edges.edge_features, _arrays(options.edge_features))
    if isinstance(options.edge_features, Path):
        edge_table = _read_edge_table(options.edge_features, reader, edges)
    _check_features(edges, edge_table, options)
    return build(edges, folder, scratch, edge_table, progress)


def _read_edge_list(path: Path, reader: IdTableReader, node_table: IdTable | None) -> EdgeList:
    options = reader.options
    if options.directed is None:
        raise InputError(
            f"An edge list does not say whether its edges have a direction. For {path}, give "
            "'directed: true' or 'directed: false' (--directed or --undirected)."
        )
    table = reader.edge_list(path)
    if options.num_nodes is None:
        tables = [table] if node_table is None else [table, node_table]
        numbering = Numbering.of(tables, as_text="ids" in options.as_text)
        if not len(numbering.ids):
            raise InputError(f"{path} lists no edges. If that is meant, give 'num_nodes'.")
    elif options.num_nodes > MAX_NODES:
        raise InputError(f"'num_nodes' is {options.num_nodes:,}; the limit is {MAX_NODES:,}.")
    else:
        numbering = Numbering(np.arange(options.num_nodes))
    return EdgeList(
        num_nodes=len(numbering.ids),
        directed=options.directed,
        multigraph=bool(options.multigraph),
        pairs=numbering.numbers(table),
        node_features=numbering.features(),
        edge_features=table.features,
    )


def _read_object(source: object, options: ReadOptions) -> EdgeList:
    for name in ("num_nodes", "header", "columns"):
        if getattr(options, name) is not None:
            raise InputError(f"'{name}' is an option for edge lists only. Leave it out.")
    # By their methods, so that neither library is imported for the other's sake.
    if hasattr(source, "tocsr"):
        return read_matrix(source, options)
    if hasattr(source, "is_multigraph"):
        return read_networkx(source, options)
    raise InputError(
        f"Cannot read a graph from an object of type {type(source).__name__}. Give a path, a "
        "redis:// address, a SciPy sparse matrix or a NetworkX graph."
    )


def _matrix_in(path: Path) -> object:
    import scipy.io
    import scipy.sparse

    try:
        if path.suffix.lower() == ".npz":
            return scipy.sparse.load_npz(path)
        return scipy.sparse.coo_array(scipy.io.mmread(path, spmatrix=False))
    except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read {path} as a sparse matrix ({error}). Write it with "
            "scipy.sparse.save_npz or scipy.io.mmwrite."
        ) from error


def _read_edge_table(path: Path, reader: IdTableReader, edges: EdgeList) -> EdgeList:
    if edges.multigraph:
        raise InputError(
            f"The rows of {path} cannot be matched to parallel edges. In a multigraph, put edge "
            "features in the edge list's own columns."
        )
    table = reader.edge_table(path)
    _add(dict(edges.edge_features), table.features)
    return replace(edges, pairs=_numbering(edges).numbers(table), edge_features=table.features)


def _numbering(edges: EdgeList) -> Numbering:
    return Numbering(edges.node_features.get(ORIGINAL_ID, np.arange(edges.num_nodes)))


def _refuse_other_orders(features: Mapping[str, object], ids: Array) -> None:
    """Refuse a pandas column whose index is in another order than the nodes."""
    for name, values in features.items():
        if (index := getattr(values, "index", None)) is None or callable(index):
            continue
        if list(index) not in (ids.tolist(), list(range(len(index)))):
            raise InputError(
                f"The index of the node feature '{name}' is not the nodes' ids in sorted order. "
                "Call .sort_index() on it, or .to_numpy() if its index does not count."
            )


def _arrays(given: Mapping[str, object]) -> dict[str, Array]:
    return {
        name: as_feature(name, _array_in(value) if isinstance(value, Path) else value)
        for name, value in given.items()
    }


def _array_in(path: Path) -> Array:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OSError) as error:
        raise InputError(
            f"Cannot read {path} as an array ({error}). Write it with numpy.save."
        ) from error


def _add(features: dict[str, Array], more: dict[str, Array]) -> None:
    if twice := sorted(features.keys() & more.keys()):
        raise InputError(f"The graph already has a feature '{twice[0]}'. Rename the new one.")
    features.update(more)


def _check_features(edges: EdgeList, edge_table: EdgeList | None, options: ReadOptions) -> None:
    for name, values in edges.node_features.items():
        if len(values) != edges.num_nodes:
            raise InputError(
                f"The node feature '{name}' has {len(values):,} rows for {edges.num_nodes:,} "
                "nodes. Give one row for each node, in the order of their ids."
            )
    known = {
        "ids",
        *edges.node_features,
        *edges.edge_features,
        *(edge_table or edges).edge_features,
    }
    for name in options.as_text:
        if name not in known:
            raise InputError(f"'as_text' names no column '{name}'. {suggest(name, known)}")
