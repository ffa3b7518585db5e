"""A simulation's state as bytes, and back. This is the only place that unpickles a checkpoint.

A model is restored by initializing it and then loading state: one unpickled whole would lack its
native parts. What the study supplies is saved as a reference, so inputs do not swell checkpoints.
So are the classes and functions of a script or notebook: in another process, a pickled copy of a
class would be a second class, whose instances `isinstance` does not know.
"""

import io
import pickle
from typing import Any

import cloudpickle
import numpy as np

from prefect_ensemble._compat.deep_pickle import DeepPickler
from prefect_ensemble.engine.saving import view_of
from prefect_ensemble.engine.simulation import global_generators
from prefect_ensemble.engine.simulation.compiled import checkpoint
from prefect_ensemble.engine.simulation.compiled.simulation import CompiledSimulation
from prefect_ensemble.engine.simulation.simulation import IMMUTABLE, Simulation, own_copy
from prefect_ensemble.engine.simulation.streams import restore_rng, rng_state

# With protocol 5, loaded arrays would be views of one buffer each and not own their data.
_PROTOCOL = 4


class UnsavableError(Exception):
    pass


def save(simulation: Simulation) -> bytes:
    """The model's pickle, and then one of the running statistics if there are any."""
    if isinstance(simulation, CompiledSimulation):
        return checkpoint.save(simulation)
    running = pickle.dumps(simulation.statistics, _PROTOCOL) if simulation.statistics else b""
    return _model_pickle(simulation) + running


def _model_pickle(simulation: Simulation) -> bytes:
    spec, ctx = simulation.spec, simulation.ctx
    states = [process.save_state() for process in simulation.processes]
    unchanged: dict[int, tuple[Any, ...]] = {}
    for position, attribute, given in simulation.settings:
        state = states[position]
        if spec.has_hooks[position] or attribute not in state:
            continue
        value = state[attribute]
        if value is given or (type(given) not in IMMUTABLE and is_same(value, given)):
            if type(given) not in IMMUTABLE:
                unchanged[id(value)] = ("parameter", position, attribute)
            del state[attribute]
    saved: tuple[Any, ...] = (states, rng_state(ctx._rng))
    if drawn := _drawn_globally(simulation):
        saved += (drawn,)
    if not any(spec.has_hooks) and all(
        IMMUTABLE.issuperset(map(type, each.values())) for each in states
    ):
        return pickle.dumps(saved, _PROTOCOL)
    known = unchanged | {id(each): ("process", n) for n, each in enumerate(simulation.processes)}
    known |= {id(each): ("definition", name) for name, each in spec.definitions.items()}
    known[id(ctx)] = ("context",)
    if ctx._rng is not None:
        known[id(ctx._rng)] = ("rng",)
    attributes = {id(value) for each in simulation.processes for value in vars(each).values()}
    try:
        return _dump(saved, known, attributes)
    except Exception as error:
        raise UnsavableError(f"{_culprit(simulation)} cannot be saved ({error})") from None


def _dump(value: object, known: dict[int, Any], attributes: set[int]) -> bytes:
    try:
        _Pickler(stream := io.BytesIO(), known, attributes).dump(value)
    except pickle.PicklingError as error:
        if not isinstance(error.__cause__, RecursionError):
            raise
        rules = _Pickler(io.BytesIO(), known, attributes)
        DeepPickler(stream := io.BytesIO(), _PROTOCOL, rules).dump(value)
    return stream.getvalue()


def read_state(simulation: Simulation, state: bytes | io.BytesIO) -> tuple[list[Any], Any, Any]:
    """What each process saved, and the states of `ctx.rng` and of the global generators."""
    stream = io.BytesIO(state) if isinstance(state, bytes) else state
    states, rng, *drawn = _Unpickler(stream, simulation).load()
    if len(states) != len(simulation.processes):
        raise ValueError("it was saved by a model with other processes")
    return states, rng, drawn[0] if drawn else None


def read_statistics(stream: io.BytesIO) -> dict[str, Any]:
    """From what `read_state` has left of a stream."""
    return dict(pickle.loads(running)) if (running := stream.read()) else {}


def load(simulation: Simulation, state: bytes, step: int) -> None:
    if isinstance(simulation, CompiledSimulation):
        checkpoint.load(simulation, state, step)
        return
    spec = simulation.spec
    for position, attribute, given in simulation.settings:
        # A parameter that is not in the state had its given value, whatever `initialize` did to it.
        process = simulation.processes[position]
        if not (spec.has_hooks[position] or is_same(getattr(process, attribute, None), given)):
            setattr(process, attribute, own_copy(given))
    stream = io.BytesIO(state)
    states, rng, drawn = read_state(simulation, stream)
    if drawn is None and _drawn_globally(simulation):
        raise ValueError("it lacks the global random generator, which the model uses")
    simulation.statistics = read_statistics(stream)
    for position, (process, saved) in enumerate(zip(simulation.processes, states, strict=True)):
        if not spec.has_hooks[position]:
            kept = {
                name: value
                for name, value in vars(process).items()
                if spec.code_may_differ or is_parameter(process, name)
            }
            saved = kept | saved
        process.load_state(saved)
    if rng is not None:
        restore_rng(simulation.ctx.rng, rng)
    if drawn is not None:
        global_generators.restore(drawn)
    simulation.step, simulation.ctx._stop = step, None


def _drawn_globally(simulation: Simulation) -> global_generators.State | None:
    if simulation.seeded is None:
        return None
    of_numpy, of_random = global_generators.drawn_since(simulation.seeded)
    if any(process._keeps_global_generator for process in simulation.processes):
        of_numpy = None
    return (of_numpy, of_random) if of_numpy or of_random else None


def is_parameter(process: Any, attribute: str) -> bool:
    return attribute in process._variables and process._variables[attribute].kind == "param"


def is_same(first: Any, second: Any) -> bool:
    """Equal in type and in every bit, as far as that can be told."""
    if first is second:
        return True
    if (
        isinstance(first, np.ndarray)
        and isinstance(second, np.ndarray)
        and not first.dtype.hasobject
    ):
        alike = (first.dtype, first.shape) == (second.dtype, second.shape)
        return alike and first.tobytes() == second.tobytes()
    try:
        return type(first) is type(second) and cloudpickle.dumps(first) == cloudpickle.dumps(second)
    except Exception:
        return False


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO, known: dict[int, Any], attributes: set[int]) -> None:
        super().__init__(stream, _PROTOCOL)
        self._known, self._attributes = known, attributes

    def persistent_id(self, value: object) -> Any:
        return self._known.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        # Plain pickling would part a view from its base, and a write to one would miss the other.
        base = value.base if type(value) is np.ndarray and value.size else None
        if (
            type(base) is np.ndarray
            and base.flags.forc
            and not base.dtype.hasobject
            and (id(base) in self._attributes or base.nbytes <= max(16 * value.nbytes, 2**20))
        ):
            offset = value.ctypes.data - base.ctypes.data
            return view_of, (base, offset, value.shape, value.strides, value.dtype)
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, simulation: Simulation) -> None:
        super().__init__(stream)
        self._simulation = simulation

    def persistent_load(self, reference: Any) -> Any:
        kind, *address = reference
        if kind in ("context", "rng"):
            return self._simulation.ctx if kind == "context" else self._simulation.ctx.rng
        if kind == "definition":
            if address[0] not in (definitions := self._simulation.spec.definitions):
                raise ValueError(f"it needs {address[0]}, which the model does not use")
            return definitions[address[0]]
        process = self._simulation.processes[address[0]]
        return process if kind == "process" else getattr(process, address[1])


def _culprit(simulation: Simulation) -> str:
    for process in simulation.processes:
        for name, value in vars(process).items():
            try:
                _dump(value, {}, set())
            except Exception:
                return f"{type(process).__name__}.{name}"
    return "the state"
