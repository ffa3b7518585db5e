"""What an analysis asks of an executor: running members, and reading a store part by part."""

from collections.abc import Callable, Sequence

import numpy as np

from prefect_ensemble.engine.planning.comparison import compare
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.summary import Summary
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.processes.channel import Result
from prefect_ensemble.runtime.executors.executor import Executor, Needs
from prefect_ensemble.runtime.executors.inline import InlineExecutor
from prefect_ensemble.runtime.parts import Part, PartLostError, map_parts
from prefect_ensemble.runtime.stages import Stages
from prefect_ensemble.store.place import Place
from prefect_ensemble.study.observations.matched import Positions

LITTLE_BYTES = 32_000_000
"""This much is read in this process sooner than a worker has imported its libraries."""

_PART_BYTES = 64_000_000
_MOST_PARTS = 1000
_ATTEMPTS = 3


class AnalysisRunner:
    computed = 0
    """How many members it has run to their end."""

    def __init__(
        self,
        executor: Executor | None = None,
        place: Place | None = None,
        stages: Stages | None = None,
    ) -> None:
        """`place` is the store that the analysis is about. By default all is done here."""
        # A worker that cannot see the store would take its members for ones that never ran.
        self.executor, self._needs = executor or InlineExecutor(), Needs(place) if place else None
        self._stages = stages or Stages(self.executor)

    def confirm(self, setup: Setup) -> bool:
        """Refuse a store that is not the study's. False if it must go back for a revised input."""
        comparison = compare(setup, here=not self.executor.is_isolated)
        return comparison is None or comparison.rewinds_to is None

    def run(self, setup: Setup, *, keeps_state: bool = True) -> Summary:
        """Run the members that a store lacks."""
        summary = self._stages.run(setup, wait=True, keeps_state=keeps_state)
        self.computed += summary.computed
        return summary

    def capacity(self, demand: int) -> int:
        """Count the parts that could run at once, if there were `demand` of them."""
        with self.executor.serving(None):
            return max(self.executor.refresh(demand), 1)

    def map(
        self, function: Callable[[Part], Result], parts: Sequence[Part], bytes_read: int
    ) -> list[Result]:
        """Apply a function to each part, in order.

        Its results must be small, however much it reads.
        """
        if bytes_read <= LITTLE_BYTES or not self.executor.is_isolated:
            return [function(part) for part in parts]
        try:
            return list(map_parts(self.executor, function, parts, _ATTEMPTS, self._needs))
        except PartLostError:
            raise EnsembleError(
                f"Workers died {_ATTEMPTS} times while reading or filtering. Give them more "
                "memory, or look at your metric or model; then run the same command again."
            ) from None

    def map_members(
        self, function: Callable[[Positions], Result], members: Positions, block: int, size: int
    ) -> list[Result]:
        """Over rising members, in parts of whole blocks. `size` bytes are read of each block."""
        firsts = np.unique(members // block, return_index=True)[1]
        stride = max(-(-_PART_BYTES // max(size, 1)), -(-len(firsts) // _MOST_PARTS))
        return self.map(function, np.split(members, firsts[stride::stride]), size * len(firsts))
