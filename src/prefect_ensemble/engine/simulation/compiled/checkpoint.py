"""The state of a compiled simulation as bytes, by attribute, so that its record may change."""

import pickle
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from prefect_ensemble.engine.simulation.accumulators import Running
from prefect_ensemble.engine.simulation.compiled.simulation import CompiledSimulation
from prefect_ensemble.engine.simulation.records import Address
from prefect_ensemble.errors import require_format

FORMAT_VERSION = 1
MAGIC = b"prefect-ensemble compiled state "
_PROGRESS = ("step", "is_stopped", "rng")


@dataclass
class State:
    """Every array has the member axis first."""

    attributes: dict[Address, NDArray[Any]]
    """Without the parameters that still have the values that the study gave."""
    progress: dict[str, NDArray[Any]]
    statistics: dict[str, Running]

    @classmethod
    def decode(cls, state: bytes) -> "State":
        if not state.startswith(MAGIC):
            raise ValueError("the model that saved it was not compiled")
        version, _, pickled = state.removeprefix(MAGIC).partition(b"\n")
        require_format("The compiled model's state", int(version), FORMAT_VERSION)
        return cls(*pickle.loads(pickled))


def save(simulation: CompiledSimulation) -> bytes:
    loop, members = simulation.loop, simulation.members
    derived = {simulation.spec.addresses[name] for name in loop.diagnostics}
    attributes = {at: simulation.field(at) for at in loop.fields if at not in derived}
    for address, given in simulation.given.items():
        if attributes[address].tobytes() == given.tobytes():
            del attributes[address]
    progress = {name: members[name] for name in _PROGRESS if name in (loop.dtype.names or ())}
    pickled = pickle.dumps((attributes, progress, simulation.statistics), 4)
    return b"%b%d\n%b" % (MAGIC, FORMAT_VERSION, pickled)


def load(simulation: CompiledSimulation, state: bytes, step: int) -> None:
    saved, loop = State.decode(state), simulation.loop
    for address, values in (simulation.given | saved.attributes).items():
        if address in loop.fields:
            simulation.set(address, values)
    for name in saved.progress.keys() & set(loop.dtype.names or ()):
        simulation.members[name] = saved.progress[name]
    for name, (total, tally) in simulation.statistics.items():
        total[...], tally[...] = saved.statistics[name]
    simulation.step, simulation.ctx._stop = step, None
