"""The random paths that a particle filter has fitted to observations.

A path is a seed for each leg between two observations. A member that takes those seeds in turn
retraces one particle's line of descent, and is in all else an ordinary member.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.io.digests import digest
from prefect_ensemble.study.identity import find, keys_of
from prefect_ensemble.study.members import Columns

Seeds = NDArray[np.uint64]


@dataclass(frozen=True)
class Paths:
    members: Columns
    """Whose they are."""
    starts: list[int]
    """The step at which each leg begins. The first is 0."""
    seeds: Seeds
    """By member and leg."""

    def digest(self) -> str:
        return digest(repr(self.starts) + digest(self.seeds))

    def of(self, labels: dict[str, NDArray[Any]], count: int) -> Seeds:
        """Give some members' seeds. A stranger, such as a trial member, borrows the last one's."""
        wanted = keys_of({name: labels[name] for name in self.members if name in labels}, count)
        return self.seeds[find(wanted, keys_of(self.members, len(self.seeds)))]
