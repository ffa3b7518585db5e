"""Where the work of an analysis is done. The flows put the cluster in place of this process."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.simulate import run_here
from prefect_ensemble.engine.summary import Summary
from prefect_ensemble.study.observations.matched import Positions

Part = TypeVar("Part")
Result = TypeVar("Result")
_PART_BYTES = 64_000_000
_MOST_PARTS = 1000


class Executor:
    computed = 0
    """How many members it has run to their end."""

    def run(self, setup: Setup) -> Summary:
        """Run the members that a store lacks."""
        summary = self._run(setup)
        self.computed += summary.computed
        return summary

    def map(
        self, function: Callable[[Part], Result], parts: Sequence[Part], bytes_read: int
    ) -> list[Result]:
        """Each part's result, in order. Results are small, however much is read for them."""
        return [function(part) for part in parts]

    def map_members(
        self, function: Callable[[Positions], Result], members: Positions, block: int, size: int
    ) -> list[Result]:
        """Over rising members, in parts of whole blocks. `size` bytes are read of each block."""
        firsts = np.unique(members // block, return_index=True)[1]
        stride = max(-(-_PART_BYTES // max(size, 1)), -(-len(firsts) // _MOST_PARTS))
        return self.map(function, np.split(members, firsts[stride::stride]), size * len(firsts))

    def _run(self, setup: Setup) -> Summary:
        return run_here(setup, wait=True)
