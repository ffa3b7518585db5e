"""The answer to a question about neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from prefect_ensemble.graph.arrays import Ids


@dataclass(frozen=True, eq=False)
class Neighbours:
    """A rising list of neighbours for each node that was asked about.

    `neighbours[i]` is the list of the i-th node. The lists lie end to end in one array, so that
    NumPy can work on them all at once.

    Attributes:
        nodes: All the lists, end to end.
        offsets: Where they are cut: list i is `nodes[offsets[i]:offsets[i + 1]]`.
        edge_ids: The edge that leads to each entry of `nodes`, or None if that was not asked for.

    Example:
        >>> import networkx as nx
        >>> from prefect_ensemble.graph import open_graph
        >>> neighbours = open_graph(nx.path_graph(4)).successors([0, 2])
        >>> neighbours[1]
        array([1, 3])
        >>> neighbours.nodes, neighbours.counts
        (array([1, 1, 3]), array([1, 2]))
    """

    nodes: Ids
    offsets: Ids
    edge_ids: Ids | None = None

    @property
    def counts(self) -> Ids:
        """The length of each list."""
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Ids:
        index = range(len(self))[index]
        return self.nodes[self.offsets[index] : self.offsets[index + 1]]

    def __iter__(self) -> Iterator[Ids]:
        return (self.nodes[start:stop] for start, stop in pairwise(self.offsets.tolist()))
