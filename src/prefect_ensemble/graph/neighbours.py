"""The answer to a question about neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from prefect_ensemble.graph.arrays import Ids


@dataclass(frozen=True, eq=False)
class Neighbours:
    """One rising list of nodes for each node asked about: `neighbours[i]` is that of the i-th.

    The lists lie end to end in `nodes`, so that a whole batch can be worked on at once.
    """

    nodes: Ids
    offsets: Ids
    """List i is `nodes[offsets[i]:offsets[i + 1]]`."""
    edge_ids: Ids | None = None
    """The edge that leads to each entry of `nodes`, if that was asked for."""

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
