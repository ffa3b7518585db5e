"""The one interface to a graph, wherever it is stored."""

import tempfile
from collections.abc import Iterator
from numbers import Integral
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.graph.arrays import Array, Ids, consecutive, locate
from prefect_ensemble.graph.build import build
from prefect_ensemble.graph.edge_list import ORIGINAL_ID, EdgeList
from prefect_ensemble.graph.embedded import MemoryHandle
from prefect_ensemble.graph.manifest import Direction, FeatureType, Owner
from prefect_ensemble.graph.neighbours import Neighbours
from prefect_ensemble.graph.storage import Handle, Storage

_SCAN_SIZE = 100_000


class Graph:
    """One version of a graph, which never changes and which all members share.

    A model gets one as a parameter, and `open_graph` gives one elsewhere. Nodes and edges are
    numbered from 0. Ask about many in one call, since each call has a fixed cost. In an undirected
    graph, successors and predecessors are both the neighbours. A pickled graph is a small handle,
    which opens the same version again when it is used.

    Example:
        >>> import networkx as nx
        >>> import numpy as np
        >>> from prefect_ensemble.graph import open_graph
        >>> roads = nx.DiGraph()
        >>> roads.add_weighted_edges_from([("a", "b", 5), ("a", "c", 9), ("b", "c", 2)], "km")
        >>> graph = open_graph(roads)
        >>> graph.num_nodes, graph.num_edges, graph.directed
        (3, 3, True)
    """

    def __init__(self, handle: Handle, storage: Storage | None = None) -> None:
        self._handle = handle
        self._opened = storage

    def __reduce__(self) -> tuple[type[Self], tuple[Handle]]:
        return type(self), (self._handle,)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<Graph {self.digest[:12]} in {self._handle}>"

    @property
    def digest(self) -> str:
        """Identifies the nodes, edges and features, whatever their source and back end."""
        return self._handle.digest

    @property
    def directed(self) -> bool:
        """Whether its edges run one way."""
        return self._storage.manifest.directed

    @property
    def num_nodes(self) -> int:
        """How many nodes it has."""
        return self._storage.manifest.num_nodes

    @property
    def num_edges(self) -> int:
        """How many edges it has. An undirected edge counts once."""
        return self._storage.manifest.num_edges

    @property
    def node_schema(self) -> dict[str, FeatureType]:
        """The `FeatureType` of each of its nodes' features, by name."""
        return self._schema("node")

    @property
    def edge_schema(self) -> dict[str, FeatureType]:
        """The `FeatureType` of each of its edges' features, by name."""
        return self._schema("edge")

    def summary(self) -> dict[str, object]:
        """Give the size, features and digest, as plain values for logs and JSON.

        Example:
            >>> graph.summary()["edge_features"]
            {'km': 'int64'}
        """
        return {
            "nodes": self.num_nodes,
            "edges": self.num_edges,
            "directed": self.directed,
            "node_features": {name: str(kind) for name, kind in self.node_schema.items()},
            "edge_features": {name: str(kind) for name, kind in self.edge_schema.items()},
            "digest": self.digest,
        }

    def successors(self, nodes: ArrayLike, *, edge_ids: bool = False) -> Neighbours:
        """List the nodes that each of some nodes has an edge to.

        Args:
            nodes: The numbers of the nodes.
            edge_ids: Also give the number of the edge that leads to each entry.

        Example:
            >>> list(graph.successors([0, 1]))
            [array([1, 2]), array([2])]
        """
        return self._storage.neighbours("out", self._ids("node", nodes), None, edge_ids)

    def predecessors(self, nodes: ArrayLike, *, edge_ids: bool = False) -> Neighbours:
        """List the nodes that have an edge to each of some nodes.

        Args:
            nodes: The numbers of the nodes.
            edge_ids: Also give the number of the edge that leads to each entry.

        Example:
            >>> sources = graph.predecessors([2], edge_ids=True)
            >>> sources.nodes, graph.edge_features("km", sources.edge_ids)
            (array([0, 1]), array([9, 2]))
        """
        return self._storage.neighbours(self._inwards, self._ids("node", nodes), None, edge_ids)

    def sample_successors(
        self, nodes: ArrayLike, k: int, *, rng: np.random.Generator, edge_ids: bool = False
    ) -> Neighbours:
        """Choose some successors of each node, uniformly and without replacement.

        Args:
            nodes: The numbers of the nodes.
            k: The most to take for each node.
            rng: A NumPy generator, such as `ctx.rng`, which fixes the choice.
            edge_ids: Also give the number of the edge that leads to each entry.

        Example:
            >>> graph.sample_successors([0, 1, 2], 1, rng=np.random.default_rng(0)).counts
            array([1, 1, 0])
        """
        return self._sample("out", nodes, k, rng, edge_ids)

    def sample_predecessors(
        self, nodes: ArrayLike, k: int, *, rng: np.random.Generator, edge_ids: bool = False
    ) -> Neighbours:
        """Choose some predecessors of each node, uniformly and without replacement.

        Args:
            nodes: The numbers of the nodes.
            k: The most to take for each node.
            rng: A NumPy generator, such as `ctx.rng`, which fixes the choice.
            edge_ids: Also give the number of the edge that leads to each entry.

        Example:
            >>> graph.sample_predecessors([0, 1, 2], 1, rng=np.random.default_rng(0)).counts
            array([0, 1, 1])
        """
        return self._sample(self._inwards, nodes, k, rng, edge_ids)

    def out_degree(self, nodes: ArrayLike | None = None) -> Ids:
        """Count the successors of each node.

        Args:
            nodes: The numbers of the nodes. By default all are taken.

        Example:
            >>> graph.out_degree()
            array([2, 1, 0])
        """
        return self._storage.degrees("out", self._ids("node", nodes))

    def in_degree(self, nodes: ArrayLike | None = None) -> Ids:
        """Count the predecessors of each node.

        Args:
            nodes: The numbers of the nodes. By default all are taken.

        Example:
            >>> graph.in_degree([2])
            array([2])
        """
        return self._storage.degrees(self._inwards, self._ids("node", nodes))

    def edges(self, ids: ArrayLike | None = None) -> tuple[Ids, Ids]:
        """Give the sources and the targets of edges, as two arrays.

        Edges are numbered in the order of their sources, and then of their targets. The source of
        an undirected edge is its lower end.

        Args:
            ids: The numbers of the edges. By default all are taken.

        Example:
            >>> graph.edges()
            (array([0, 0, 1]), array([1, 2, 2]))
        """
        sources, targets = self._storage.endpoints(self._ids("edge", ids)).T
        return sources, targets

    def node_features(self, name: str, nodes: ArrayLike | None = None) -> Array:
        """Read a feature of the nodes, with one row for each.

        Args:
            name: The feature. `original_id` holds the source's ids, if they were not 0, 1, 2 and so
                on.
            nodes: The numbers of the nodes. By default all are taken.

        Example:
            >>> graph.node_features("original_id", [2, 0]).tolist()
            ['c', 'a']
        """
        return self._features("node", name, nodes)

    def edge_features(self, name: str, ids: ArrayLike | None = None) -> Array:
        """Read a feature of the edges, with one row for each.

        Args:
            name: The feature.
            ids: The numbers of the edges. By default all are taken.

        Example:
            >>> graph.edge_features("km")
            array([5, 9, 2])
        """
        return self._features("edge", name, ids)

    def find_nodes(self, original_ids: ArrayLike) -> Ids:
        """Give the numbers of some nodes. Each call reads every node's id, so ask for all at once.

        Args:
            original_ids: What the source calls those nodes.

        Example:
            >>> graph.find_nodes(["c", "a"])
            array([2, 0])
        """
        if ORIGINAL_ID not in self.node_schema:
            return self._ids("node", original_ids)
        given = np.atleast_1d(original_ids)
        if self.node_schema[ORIGINAL_ID].dtype.kind == "U":
            given = given.astype(str)
        elif given.dtype.hasobject and (given := np.array(given.tolist())).dtype.hasobject:
            raise InputError("The original ids are integers. Give only those, and no None.")
        wanted, places = np.unique(given, return_inverse=True)
        found = np.full(len(wanted), -1)
        for nodes in self.node_batches(_SCAN_SIZE):
            matches = locate(self.node_features(ORIGINAL_ID, nodes), wanted)
            found[matches[matches >= 0]] = nodes[matches >= 0]
        if (found < 0).any():
            raise InputError(
                f"No node has the original id {wanted[found < 0].tolist()[0]!r}. "
                f"node_features('{ORIGINAL_ID}') lists them."
            )
        return found[places]

    def node_batches(self, size: int, *, rng: np.random.Generator | None = None) -> Iterator[Ids]:
        """Go through the numbers of all nodes once, in batches.

        Args:
            size: The most nodes in a batch.
            rng: A NumPy generator that shuffles them. By default they come in order.

        Example:
            >>> list(graph.node_batches(2))
            [array([0, 1]), array([2])]
        """
        _require_count("size", size, minimum=1)
        batches = consecutive(self.num_nodes, size)
        if rng is None:
            return batches
        shuffled = _generator(rng).permutation(self.num_nodes)
        return (shuffled[batch] for batch in batches)

    def subgraph(self, nodes: ArrayLike) -> "Graph":
        """Make a graph in memory of some nodes and the edges among them, with their features.

        Args:
            nodes: The numbers of the nodes. `nodes[i]` becomes node i.

        Example:
            >>> graph.subgraph([0, 2]).edge_features("km")
            array([9])
        """
        kept = self._ids("node", nodes)
        rising, new_numbers, counts = np.unique(kept, return_index=True, return_counts=True)
        if len(rising) < len(kept):
            raise InputError(f"Node {rising[counts > 1][0]} is given twice. List each node once.")
        lists = self.successors(rising, edge_ids=True)
        assert lists.edge_ids is not None
        sources = np.repeat(np.arange(len(rising)), lists.counts)
        targets = locate(lists.nodes, rising)
        # An undirected edge is in the lists of both its ends, and is taken from the lower one's.
        inside = targets >= (0 if self.directed else sources)
        edge_ids = lists.edge_ids[inside]
        edges = EdgeList(
            num_nodes=len(kept),
            directed=self.directed,
            multigraph=True,
            pairs=[new_numbers[np.column_stack([sources[inside], targets[inside]])]],
            node_features={name: self.node_features(name, kept) for name in self.node_schema},
            edge_features={name: self.edge_features(name, edge_ids) for name in self.edge_schema},
        )
        with tempfile.TemporaryDirectory() as scratch:
            build(edges, Path(scratch, "graph"), Path(scratch))
            return Graph(MemoryHandle.copied_from(Path(scratch, "graph")))

    @property
    def _storage(self) -> Storage:
        # Not while unpickling: there a fault would surface inside Dask, far from any member.
        if self._opened is None:
            self._opened = self._handle.open()
        return self._opened

    @property
    def _inwards(self) -> Direction:
        return "in" if self.directed else "out"

    def _sample(
        self, direction: Direction, nodes: ArrayLike, k: int, rng: object, edge_ids: bool
    ) -> Neighbours:
        _require_count("k", k, minimum=0)
        generator, ids = _generator(rng), self._ids("node", nodes)
        limits_any = k < self._storage.manifest.max_degree[direction]
        draws = generator.random((len(ids), k)) if limits_any else None
        return self._storage.neighbours(direction, ids, draws, edge_ids)

    def _schema(self, owner: Owner) -> dict[str, FeatureType]:
        return {name: col.kind for name, col in self._storage.manifest.features[owner].items()}

    def _features(self, owner: Owner, name: str, ids: ArrayLike | None) -> Array:
        columns = self._storage.manifest.features[owner]
        if not isinstance(name, str) or name not in columns:
            raise InputError(f"The graph has no {owner} feature {name!r}. {suggest(name, columns)}")
        return self._storage.rows(columns[name], self._ids(owner, ids))

    def _ids(self, owner: Owner, given: ArrayLike | None) -> Ids:
        count = self._storage.manifest.count(owner)
        if given is None:
            return np.arange(count)
        ids = np.atleast_1d(given)
        if ids.ndim > 1 or (ids.size and ids.dtype.kind not in "iu"):
            hints = {"b": " For a mask, use np.flatnonzero(mask).", "U": " See find_nodes()."}
            raise InputError(
                f"Give {owner}s as a flat list or array of whole numbers, not as {ids.dtype} of "
                f"shape {ids.shape}.{hints.get(ids.dtype.kind, '')}"
            )
        if ids.size and (ids.min() < 0 or ids.max() >= count):
            renumbered = owner == "node" and ORIGINAL_ID in self.node_schema
            raise InputError(
                f"There is no {owner} {ids[(ids < 0) | (ids >= count)][0]}: the graph has "
                f"{count:,} {owner}s, numbered from 0."
                + (" find_nodes() translates the ids of the source." if renumbered else "")
            )
        return ids.astype(np.int64, copy=False)


def _require_count(name: str, value: object, minimum: int) -> None:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def _generator(rng: object) -> np.random.Generator:
    if not isinstance(rng, np.random.Generator):
        raise InputError(
            f"rng must be a NumPy Generator, not {rng!r}. "
            "Pass ctx.rng in a model, or np.random.default_rng(seed)."
        )
    return rng
