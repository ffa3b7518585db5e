"""The members that one simulation steps, between two legs: awake, saved or failed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from prefect_ensemble.engine.simulation.pickling import UnsavableError
from prefect_ensemble.engine.simulation.records import UnsuitableModelError
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.model.failures import Failure
from prefect_ensemble.store.checkpoints import Saved

# In a checkpoint this stands in place of a state, and the error follows it. No pickle begins so.
_FAILED = b"failed\n"


@dataclass(eq=False, slots=True)
class Instance:
    members: tuple[int, ...]
    saved: Saved | None = None
    """Where it goes on from if it is woken, or None for the beginning. It may have more members."""
    awake: Simulation | None = None
    has_moved: bool = False
    """Whether `awake` is ahead of `saved`."""

    @property
    def error(self) -> Failure | None:
        """Why it is out, if it has failed and waits for another member's state."""
        state = self.saved.state if self.saved and not self.has_moved else b""
        return Failure(state[len(_FAILED) :].decode()) if state.startswith(_FAILED) else None

    def fail(self, step: int, error: str) -> None:
        self.saved = Saved(self.members, step, _FAILED + error.encode(), False)

    def record(self, state: bytes, *, closed: bool = False) -> Saved:
        """Describe the awake simulation for a checkpoint."""
        simulation = self.awake
        assert simulation is not None
        stops: tuple[tuple[int, int], ...] = ()
        if simulation.stops:
            first = self.members[0] - simulation.rows[0]
            stops = tuple([(first + row, step) for row, step in simulation.stops.items()])
        horizon = simulation.spec.clock.steps if simulation.ctx._reads_clock else -1
        return Saved(self.members, simulation.step, state, closed, stops, horizon)

    def save(self) -> Saved:
        """Give its present state, for members that cannot do without one."""
        if self.has_moved:
            assert self.awake is not None
            try:
                self.saved, self.has_moved = self.record(self.awake.save()), False
            except UnsavableError as error:
                raise UnsuitableModelError(
                    f"Members wait for each other in checkpoints, but {error}. Define save_state "
                    "and load_state."
                ) from None
        assert self.saved is not None
        return self.saved

    def sleep(self) -> None:
        """End the simulation, and lose whatever it has not saved."""
        if self.awake:
            self.awake.abandon()
        self.awake, self.has_moved = None, False

    def split(self, cuts: Sequence[int]) -> list["Instance"]:
        """Divide it at these positions among its members. The parts wake from the whole's state."""
        self.sleep()
        edges = [0, *cuts, len(self.members)]
        return [Instance(self.members[a:b], self.saved) for a, b in pairwise(edges)]
