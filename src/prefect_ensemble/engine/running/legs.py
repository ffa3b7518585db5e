"""The barriers at which a block's members wait for each other, and the legs between them."""

from collections.abc import Callable, Container, Iterator
from typing import ClassVar, NamedTuple

from prefect_ensemble.engine.running.batch_state import BatchState
from prefect_ensemble.engine.running.block_commit import BlockCommit
from prefect_ensemble.engine.running.instance import Instance
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.checkpoints import Saved


class Leg(NamedTuple):
    """Steps that every instance takes before any goes further."""

    start: int
    stop: int
    closes: bool = False
    """Whether it is the last, after which the members are finalized."""
    depart: Callable[[Instance, Simulation], None] | None = None
    arrive: Callable[[Simulation], None] | None = None
    revived: Container[int] = ()
    """The members that `depart` gives another's state, so that they go on even after a failure."""


class Barriers:
    """A sweep has none, so each instance runs to the end by itself, from wherever it is."""

    in_lockstep: ClassVar[bool] = False
    """Whether the members stand at one step between legs, and take checkpoints only there."""

    def __init__(self, shared: BatchState, cohort: Cohort, commits: BlockCommit) -> None:
        self._shared, self._cohort, self._commits = shared, cohort, commits

    def legs(self, instances: list[Instance]) -> Iterator[Leg]:
        """Yield one leg after another. The runner keeps `instances` up to date."""
        yield Leg(0, self._cohort.spec.clock.steps, closes=True)


def position_of(groups: list[Saved], members: range, catalog: Catalog) -> tuple[int, bool] | None:
    """Give the step at which members in lockstep stand, and whether it is closed, if they agree."""
    places = {(group.step, group.closed) for group in groups}
    is_whole = sum(len(group.members) for group in groups) == len(members)
    is_valid = all(group.horizon in (-1, catalog.clock.steps) for group in groups)
    return places.pop() if len(places) == 1 and is_whole and is_valid else None
