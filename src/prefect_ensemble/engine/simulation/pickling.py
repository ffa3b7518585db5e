"""Processes' states as bytes, and back. This is the only place that unpickles a user's objects.

A model is restored by initializing it and then loading state: one unpickled whole would lack its
native parts. What the study supplies is saved as a reference, so inputs do not swell checkpoints.
So are the classes and functions of a script or notebook: in another process, a pickled copy of a
class would be a second class, whose instances `isinstance` does not know.
"""

import copy
import io
import pickle
from collections.abc import Mapping, Sequence
from typing import Any

import cloudpickle
import numpy as np

from prefect_ensemble._compat.deep_pickle import DeepPickler
from prefect_ensemble.engine.saving import view_of
from prefect_ensemble.engine.simulation.accumulators import Running
from prefect_ensemble.engine.simulation.cohort import Setting
from prefect_ensemble.engine.simulation.records import Address
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.process import Process

IMMUTABLE = frozenset({float, int, bool, str, complex, type(None)})
# With protocol 5, loaded arrays would be views of one buffer each and not own their data.
_PROTOCOL = 4


class UnsavableError(Exception):
    """Some attribute of a process cannot be pickled."""


def dump(
    spec: SimulationSpec,
    processes: Sequence[Process],
    ctx: Context,
    settings: Sequence[Setting],
    generators: tuple[Any, ...],
    statistics: dict[str, Running],
) -> bytes:
    """Pickle the processes with the generators, and then the running statistics, if any."""
    running = pickle.dumps(statistics, _PROTOCOL) if statistics else b""
    states = [process.save_state() for process in processes]
    unchanged: dict[int, tuple[Any, ...]] = {}
    for position, attribute, given in settings:
        state = states[position]
        if spec.has_hooks[position] or attribute not in state:
            continue
        value = state[attribute]
        if value is given or (type(given) not in IMMUTABLE and is_same(value, given)):
            if type(given) not in IMMUTABLE:
                unchanged[id(value)] = ("parameter", position, attribute)
            del state[attribute]
    saved = (states, *generators)
    if not any(spec.has_hooks) and _are_scalars(states):
        return pickle.dumps(saved, _PROTOCOL) + running
    known = unchanged | {id(each): ("process", n) for n, each in enumerate(processes)}
    known |= {id(each): ("definition", name) for name, each in spec.definitions.items()}
    known[id(ctx)] = ("context",)
    if ctx._rng is not None:
        known[id(ctx._rng)] = ("rng",)
    attributes = {id(value) for each in processes for value in vars(each).values()}
    try:
        return _dump(saved, known, attributes) + running
    except Exception as error:
        raise UnsavableError(f"{_culprit(processes)} cannot be saved ({error})") from None


def load(
    state: bytes,
    spec: SimulationSpec,
    processes: Sequence[Process],
    ctx: Context,
    given: Mapping[Address, Any],
) -> tuple[list[Any], list[Any], dict[str, Running]]:
    """Unpickle the states, generators and statistics. Their references lead to these objects."""
    stream = io.BytesIO(state)
    states, *generators = _Unpickler(stream, spec, processes, ctx, given).load()
    if len(states) != len(processes):
        raise ValueError("it was saved by a model with other processes")
    return states, generators, dict(pickle.loads(running)) if (running := stream.read()) else {}


def own_copy(value: Any) -> Any:
    """Copy an input, as a member may change it and no other member may see that."""
    if isinstance(value, np.ndarray):
        return np.array(value, order="C")
    if hasattr(value, "digest"):
        return value  # a read-only handle, such as a graph
    try:
        return copy.deepcopy(value)
    except TypeError:
        return value


def is_same(first: Any, second: Any) -> bool:
    """Tell whether two values are equal in type and in every bit, as far as that can be told."""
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


def _are_scalars(states: list[dict[str, Any]]) -> bool:
    """Tell whether plain pickling will do, which is ten times as quick."""
    for state in states:
        for value in state.values():
            if type(value) not in IMMUTABLE:
                return False
    return True


def _dump(value: object, known: dict[int, Any], attributes: set[int]) -> bytes:
    try:
        _Pickler(stream := io.BytesIO(), known, attributes).dump(value)
    except pickle.PicklingError as error:
        if not isinstance(error.__cause__, RecursionError):
            raise
        rules = _Pickler(io.BytesIO(), known, attributes)
        DeepPickler(stream := io.BytesIO(), _PROTOCOL, rules).dump(value)
    return stream.getvalue()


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
    def __init__(
        self,
        stream: io.BytesIO,
        spec: SimulationSpec,
        processes: Sequence[Process],
        ctx: Context,
        given: Mapping[Address, Any],
    ) -> None:
        super().__init__(stream)
        self._spec, self._processes, self._ctx, self._given = spec, processes, ctx, given

    def persistent_load(self, reference: Any) -> Any:
        kind, *address = reference
        if kind in ("context", "rng"):
            return self._ctx if kind == "context" else self._ctx.rng
        if kind == "definition":
            if address[0] not in (definitions := self._spec.definitions):
                raise ValueError(f"it needs {address[0]}, which the model does not use")
            return definitions[address[0]]
        if kind == "process":
            return self._processes[address[0]]
        return self._given[address[0], address[1]]


def _culprit(processes: Sequence[Process]) -> str:
    for process in processes:
        for name, value in vars(process).items():
            try:
                _dump(value, {}, set())
            except Exception:
                return f"{type(process).__name__}.{name}"
    return "the state"
