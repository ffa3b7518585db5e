"""Members that one instance of a model steps, between two meetings: awake, saved or failed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from prefect_ensemble.engine.simulation.casting import OutputError, as_array, in_declared_order
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.engine.simulation.state import UnsavableError, save
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.store.checkpoints import Saved
from prefect_ensemble.study.observations.matched import Floats

# In a checkpoint this stands in place of a state, and the error follows it. No pickle begins so.
_FAILED = b"failed\n"


class NoCheckpointError(EnsembleError):
    pass


@dataclass(eq=False)
class Instance:
    members: tuple[int, ...]
    saved: Saved | None = None
    """Its present state, unless it has not begun or has moved on. It may hold more members."""
    awake: Simulation | None = None

    @property
    def error(self) -> str | None:
        state = self.saved.state if self.saved else b""
        return state[len(_FAILED) :].decode() if state.startswith(_FAILED) else None

    def fail(self, step: int, error: str) -> None:
        self.saved, self.awake = Saved(self.members, step, _FAILED + error.encode(), False), None

    def save(self) -> Saved:
        if self.saved is None:
            assert self.awake is not None
            horizon = self.awake.spec.clock.steps if self.awake.ctx._reads_clock else -1
            try:
                self.saved = Saved(
                    self.members, self.awake.step, save(self.awake), False, (), horizon
                )
            except UnsavableError as error:
                raise NoCheckpointError(
                    f"Members wait for each other in checkpoints, but {error}. Define save_state "
                    "and load_state."
                ) from None
        return self.saved

    def sleep(self) -> None:
        if self.awake:
            self.awake.abandon()
        self.awake = None

    def split(self, cuts: Sequence[int]) -> list["Instance"]:
        """At these positions among its members. The parts wake from the state of the whole."""
        self.sleep()
        edges = [0, *cuts, len(self.members)]
        return [Instance(self.members[a:b], self.saved) for a, b in pairwise(edges)]


def assign(simulation: Simulation, name: str, values: Floats) -> None:
    """The inverse of `values_of`."""
    is_alone = not simulation.has_member_axis
    simulation.assign(
        name, (values[0] if values.ndim > 1 else values.item()) if is_alone else values
    )


def values_of(simulation: Simulation, name: str, shape: tuple[int, ...] | None) -> Floats:
    """A variable as real numbers, with the member axis first. `shape` is one member's, if known."""
    spec, count = simulation.spec, len(simulation.rows)
    variable, value = spec.model.variables[name], simulation.reader(name)()
    values: Any = as_array(name, in_declared_order(value, variable.dims))
    if values.dtype.kind not in "biuf":
        raise OutputError(f"A filter needs '{name}' as real numbers, and it is {value!r:.60}.")
    has_axis = simulation.has_member_axis and values.shape[:1] == (count,)
    if not has_axis or variable.dims_for(name, values.ndim - 1) is None:
        values = values[None] if count == 1 else np.broadcast_to(values, (count, *values.shape))
    if shape is not None and values.shape[1:] != shape:
        raise OutputError(f"'{name}' has shape {values.shape[1:]}, and other members' {shape}.")
    return np.asarray(values, float)
