"""Dealing the states of vectorized instances out again, to an instance with other members."""

import copy
import math
import operator
from collections import deque
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.simulation.casting import OutputError
from prefect_ensemble.engine.simulation.global_generators import GlobalGenerators, are_seeded
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.engine.simulation.streams import MemberStreams
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.process import Process

_NO_HELPERS = (Process, Context, MemberStreams, ModuleType, type)


class Regrouping:
    """Each new member takes one row of one old instance. Aliases and views stay what they were."""

    def __init__(self, sizes: Sequence[int], picks: Sequence[tuple[int, int]]) -> None:
        """`sizes` counts the members of each old instance; a pick is an instance and its row."""
        self._sizes, self._picks = sizes, picks
        self._done: dict[int, Any] = {}
        self.probe_size = 1 if sum(sizes) > 1 else 2

    def __call__(self, values: Sequence[Any], probe: Any = None) -> Any:
        """One value for the new instance, from that which each old instance had.

        `probe` is that of a new instance of `probe_size` members. It shows which axis of an
        array is the members', and which parts, such as a table, are only by chance as long.
        """
        if id(values[0]) not in self._done:
            self._done[id(values[0])] = self._regrouped(values, probe)
        return self._done[id(values[0])]

    def _regrouped(self, values: Sequence[Any], probe: Any) -> Any:
        first = values[0]
        if isinstance(first, np.ndarray):
            axis = self._member_axis(values, probe)
            return first if axis is None else self._array(values, axis, probe)
        if _is_frame(first):
            return self._frame(values, probe)
        if any(type(each) is not type(first) for each in values):
            return first
        if isinstance(first, list | tuple | deque):
            return self._sequence(values, probe)
        size, parts = self._sizes[0], list(map(_parts, values))
        is_dict = isinstance(first, dict)
        holds_rows = is_dict or any(size in each.shape for each in _arrays_in(first))
        if not holds_rows or any(each.keys() != parts[0].keys() for each in parts):
            return first
        twin = self._done[id(first)] = copy.copy(first)
        put, probes = operator.setitem if is_dict else object.__setattr__, _parts(probe)
        for key in parts[0]:
            put(twin, key, self([each[key] for each in parts], probes.get(key)))
        return twin

    def _sequence(self, values: Sequence[Any], probe: Any) -> Any:
        first, lengths, probes = values[0], list(map(len, values)), _parts(probe)
        is_table = len(first) == len(probes) > 1
        holds_arrays = all(lengths) and self._have_member_axis([each[0] for each in values])
        if type(first) is list and lengths == list(self._sizes) and not (holds_arrays or is_table):
            return [copy.deepcopy(values[instance][row]) for instance, row in self._picks]
        if len(set(lengths)) > 1:
            return first
        items = [self(each, probes.get(at)) for at, each in enumerate(zip(*values, strict=True))]
        if isinstance(first, deque):
            return deque(items, first.maxlen)
        if isinstance(first, tuple) and all(map(operator.is_, items, first)):
            return first
        return getattr(first, "_make", type(first))(items)

    def _frame(self, values: Sequence[Any], probe: Any) -> Any:
        """The labels of its rows cannot be dealt out with them."""
        first = values[0]
        is_table = _is_frame(probe) and len(probe) in (0, len(first))
        is_kept = self._picks == [(0, row) for row in range(self._sizes[0])]
        if len(first) == self._sizes[0] and not (is_table or is_kept):
            raise OutputError(
                f"The model keeps a {type(first).__name__} with a row for each member, which "
                "cannot be dealt out to other members. Keep those values in NumPy arrays."
            )
        return first

    def _member_axis(self, values: Sequence[Any], probe: Any) -> int | None:
        """A helper may have it anywhere, as a delay line of the shape (lag, member) has."""
        shape = (
            probe.shape if isinstance(probe, np.ndarray) and probe.ndim == values[0].ndim else ()
        )
        axes = [at for at, n in enumerate(shape) if n == self.probe_size]
        axes += [0] * (shape != values[0].shape or shape[:1] == (1,))
        axes += () if shape else range(1, values[0].ndim)  # a step has made it
        return next((axis for axis in axes if self._have_member_axis(values, axis)), None)

    def _view(self, values: Sequence[Any], axis: int, probe: Any) -> NDArray[Any] | None:
        """The same part of the regrouped base, if these are parts of every member's share."""
        first, bases = values[0], [each.base for each in values]
        base, probe, count = bases[0], getattr(probe, "base", None), len(self._picks)
        is_dense = isinstance(base, np.ndarray) and base.flags.c_contiguous and base.size
        if not is_dense or (along := self._member_axis(bases, probe)) is None:
            return None
        row, size = base.itemsize * math.prod(base.shape[along + 1 :]), self._sizes[0]
        offset = first.ctypes.data - base.ctypes.data
        if offset % (size * row) >= row or (size > 1 and first.strides[axis] != row):
            return None
        # The axes before the members' grow with their number.
        offset, *strides = (
            each + int(each / (size * row)) * (count - size) * row
            for each in (offset, *first.strides)
        )
        shape = list(first.shape)
        shape[axis], strides[axis] = count, row
        return np.ndarray(shape, first.dtype, self(bases, probe), offset, strides)

    def _array(self, values: Sequence[Any], axis: int, probe: Any) -> Any:
        is_masked = np.ma.isMaskedArray(values[0])
        if not is_masked and (view := self._view(values, axis, probe)) is not None:
            return view
        before = (slice(None),) * axis
        rows = [values[instance][*before, row : row + 1] for instance, row in self._picks]
        if is_masked:
            return np.ma.concatenate(rows, axis)  # type: ignore[no-untyped-call]
        return np.ascontiguousarray(np.concatenate(rows, axis))

    def _have_member_axis(self, values: Sequence[Any], axis: int = 0) -> bool:
        return all(
            isinstance(value, np.ndarray) and value.shape[axis : axis + 1] == (size,)
            for value, size in zip(values, self._sizes, strict=True)
        )


def first_attributes(simulation: Simulation) -> list[dict[str, Any]]:
    """Those of each process, as `initialize` leaves them. The simulation is of no further use."""
    with GlobalGenerators(seeds=are_seeded()):  # which gives them back as they were
        try:
            simulation.initialize()
            return [dict(vars(process)) for process in simulation.processes]
        finally:
            simulation.abandon()


def _is_frame(value: Any) -> bool:
    return hasattr(type(value), "iloc")


def _parts(value: Any) -> dict[Any, Any]:
    """The items of a container, or the attributes of a helper of a class of its own."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    state: Any = None if isinstance(value, _NO_HELPERS) else object.__getstate__(value)
    plain, slots = state if isinstance(state, tuple) else (state, {})
    return {**(plain or {}), **slots}


def _arrays_in(value: Any) -> Iterator[NDArray[Any]]:
    pending, seen = [value], set[int]()
    while pending:
        if isinstance(value := pending.pop(), np.ndarray) or _is_frame(value):
            yield value
        elif id(value) not in seen:
            seen.add(id(value))
            pending += _parts(value).values()
