"""What a back end provides. `Graph` checks every argument before it gets here."""

from collections.abc import Callable
from typing import Protocol

from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.graph.arrays import Array, Ids
from prefect_ensemble.graph.manifest import Column, Direction, Manifest
from prefect_ensemble.graph.neighbours import Neighbours
from prefect_ensemble.graph.sampling import Uniforms

Progress = Callable[[str, float], None]
"""Called with the name of a stage of loading and the share of it that is done."""


def no_progress(stage: str, share: float) -> None:
    """Report to nobody."""


class GraphUnavailableError(EnsembleError):
    """A graph's server stayed out of reach, or the version in use is no longer stored.

    Example:
        >>> import pickle
        >>> import networkx as nx
        >>> from prefect_ensemble.graph import drop_graph, load_graph
        >>> handle = pickle.dumps(load_graph(nx.path_graph(3), "graphs/road"))
        >>> _ = drop_graph("graphs/road")
        >>> pickle.loads(handle).num_nodes
        Traceback (most recent call last):
        prefect_ensemble.graph.storage.GraphUnavailableError: ...
    """


class Storage(Protocol):
    """One version of one graph. It never changes."""

    @property
    def manifest(self) -> Manifest: ...

    def degrees(self, direction: Direction, nodes: Ids) -> Ids: ...

    def neighbours(
        self, direction: Direction, nodes: Ids, draws: Uniforms | None, edge_ids: bool
    ) -> Neighbours:
        """Whole lists or, given k draws for each node, at most k entries of each."""

    def endpoints(self, edges: Ids) -> Ids:
        """A row of source and target for each edge."""

    def rows(self, column: Column, ids: Ids) -> Array: ...


class Handle(Protocol):
    """All that another process needs to reach the same storage. This is what a Graph pickles to."""

    @property
    def digest(self) -> str: ...

    def open(self) -> Storage: ...
