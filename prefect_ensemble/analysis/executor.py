"""Where the work of an analysis is done. The flows put the cluster in place of this process."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from prefect_ensemble.engine.setup import Setup
from prefect_ensemble.engine.simulate import run_here
from prefect_ensemble.engine.summary import Summary
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.study.observations import Positions

Part = TypeVar("Part")
Result = TypeVar("Result")
_MOST_PARTS = 64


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

    def _run(self, setup: Setup) -> Summary:
        return run_here(setup)


def in_parts(members: Positions, catalog: Catalog) -> list[Positions]:
    """Rising members, in enough parts to keep workers busy. No block is in two."""
    firsts = np.unique(members // catalog.block, return_index=True)[1]
    return np.split(members, firsts[:: -(-len(firsts) // _MOST_PARTS)][1:])
