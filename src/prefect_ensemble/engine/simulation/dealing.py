"""Dealing the states of vectorized instances out to an instance with other members.

That takes each array's member axis. A process may declare it in `member_axes`. Otherwise it is
measured, as the one axis whose length follows the number of members in two small instances.
Whatever is neither declared nor measured is refused.
"""

import copy
import math
import operator
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.simulation.accumulators import EMPTY, Running
from prefect_ensemble.engine.simulation.records import UnsuitableModelError
from prefect_ensemble.engine.simulation.streams import MemberStreams
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.process import Process, overrides

PROBE_SIZES = (2, 3)
_NO_HELPERS = (Process, Context, MemberStreams, ModuleType, type)
_SEQUENCES = (list, tuple, deque)


@dataclass(frozen=True)
class _Path:
    """The way to one part of a process's state, with what is known of that part."""

    owner: str
    name: str
    declared: Mapping[str, int | None]
    probes: Sequence[Any]
    """The same part in an instance of each of the `PROBE_SIZES`, or None where that lacks it."""
    is_variable: bool = False
    """Variables have the member axis first, unless all members share their value."""

    def to(self, key: object, probes: Sequence[Any]) -> "_Path":
        name = f"{self.name}.{key}".lstrip(".") if isinstance(key, str) else self.name
        return replace(self, name=name, probes=probes)

    @property
    def declaration(self) -> str | None:
        """The longest entry of `member_axes` that covers this part."""
        covering = (each for each in self.declared if f"{self.name}.".startswith(f"{each}."))
        return max(covering, key=len, default=None)

    def refusal(self, why: str) -> UnsuitableModelError:
        return UnsuitableModelError(
            f"Members must take over each other's states, but {self.owner}.{self.name} {why}. Keep "
            "each member's values along one axis of a NumPy array, and declare that on the class, "
            f"as in member_axes = {{{self.name!r}: 0}}. If all members share it, give None."
        )


class Dealer:
    """Each new member takes one row of one old instance. Aliases and views stay what they were."""

    def __init__(self, sizes: Sequence[int], picks: NDArray[np.intp]) -> None:
        """`sizes` counts the members of each old instance. A pick is an instance and a row."""
        self._sizes, self._picks = sizes, picks
        self._done: dict[int, Any] = {}

    def process(self, process: type[Process], states: Sequence[Any], probes: Sequence[Any]) -> Any:
        """Make one process's state from that in each old instance."""
        path = _Path(process.__name__, "", process.member_axes, probes)
        if overrides(process, "save_state"):
            return self._deal(states, replace(path, name="save_state"))
        return {
            name: self._deal(
                [each.get(name) for each in states],
                replace(
                    path.to(name, [each.get(name) for each in probes]),
                    is_variable=name in process._variables,
                ),
            )
            for name in dict.fromkeys(name for each in states for name in each)
        }

    def statistics(self, running: Sequence[Any], probes: Sequence[Any]) -> dict[str, Running]:
        def deal(name: str, at: int) -> Any:
            seen = [each.get(name, EMPTY)[at] for each in probes]
            path = _Path("the statistic", name, {}, seen, is_variable=True)
            return self._deal([each[name][at] for each in running], path)

        return {name: (deal(name, 0), deal(name, 1)) for name in running[0]}

    def _deal(self, values: Sequence[Any], path: _Path) -> Any:
        if not any(map(_may_hold_rows, values)):
            return values[0]
        if id(values[0]) not in self._done:
            self._done[id(values[0])] = self._dealt(values, path)
        return self._done[id(values[0])]

    def _dealt(self, values: Sequence[Any], path: _Path) -> Any:
        first, entry = values[0], path.declaration
        is_shared = entry is not None and path.declared[entry] is None
        if is_shared and not any(each.startswith(f"{path.name}.") for each in path.declared):
            return first
        if any(type(each) is not type(first) for each in values):
            raise path.refusal("is not of one type in all members")
        if isinstance(first, np.ndarray):
            axis = self._member_axis(values, path)
            return first if axis is None else self._array(values, axis, path)
        if _is_frame(first):
            if {getattr(each, "shape", None) for each in path.probes} != {first.shape}:
                raise path.refusal(f"is a {type(first).__name__} that may have members' rows")
            return first
        if isinstance(first, _SEQUENCES):
            return self._sequence(values, path)
        return self._container(values, path)

    def _member_axis(self, values: Sequence[NDArray[Any]], path: _Path) -> int | None:
        shape, axis = values[0].shape, None
        if (entry := path.declaration) is not None:
            axis = path.declared[entry]
        elif all(isinstance(each, np.ndarray) and each.ndim == len(shape) for each in path.probes):
            lengths = list(zip(*(each.shape for each in path.probes), strict=True))
            growing = [at for at, each in enumerate(lengths) if len(set(each)) > 1]
            if len(growing) == 1 and lengths[growing[0]] == PROBE_SIZES:
                axis = growing[0]
            elif growing:
                raise path.refusal("has no single axis with one entry for each member")
            elif shape != path.probes[0].shape and not path.is_variable:
                raise path.refusal("has changed its shape, so its member axis is uncertain")
            elif shape != path.probes[0].shape:
                axis = 0 if self._are_along(values, 0) else None
        elif path.is_variable:
            axis = 0 if self._are_along(values, 0) else None
        else:
            raise path.refusal("is made after the first step, so its member axis is unknown")
        if axis is not None and not self._are_along(values, axis):
            raise path.refusal(f"has the shape {shape}, and so no member axis at {axis}")
        return axis if axis is None else axis % len(shape)

    def _sequence(self, values: Sequence[Any], path: _Path) -> Any:
        first, lengths = values[0], [len(each) for each in values]
        probes = [each if isinstance(each, _SEQUENCES) else () for each in path.probes]
        measured = tuple(map(len, probes))
        holds_numbers = not any(_may_hold_rows(item) for each in values for item in each)
        is_declared = holds_numbers and path.declared.get(path.declaration or "") == 0
        is_declared |= path.is_variable and type(first) is list and not any(measured)
        if (measured == PROBE_SIZES or is_declared) and lengths == list(self._sizes):
            return _like(first, [copy.deepcopy(values[at][row]) for at, row in self._picks])
        if len({*measured}) > 1 or len({*lengths}) > 1:
            raise path.refusal("has a length that depends on the members")
        if first and holds_numbers and not (any(measured) or path.is_variable or path.declaration):
            raise path.refusal("is filled after the first step, so its member axis is unknown")
        # The later items of a history are like the last that the probes have.
        items = [
            self._deal(each, path.to(at, [p[min(at, len(p) - 1)] if p else None for p in probes]))
            for at, each in enumerate(zip(*values, strict=True))
        ]
        is_unchanged = isinstance(first, tuple) and all(map(operator.is_, items, first))
        return first if is_unchanged else _like(first, items)

    def _container(self, values: Sequence[Any], path: _Path) -> Any:
        first, parts, probes = values[0], list(map(_parts, values)), list(map(_parts, path.probes))
        if any(each.keys() != group[0].keys() for group in (parts, probes) for each in group):
            raise path.refusal("has keys that depend on the members")
        twin = self._done[id(first)] = copy.copy(first)
        put = operator.setitem if isinstance(first, dict) else object.__setattr__
        for key, old in parts[0].items():
            part = path.to(key, [each.get(key) for each in probes])
            if (new := self._deal([each[key] for each in parts], part)) is not old:
                put(twin, key, new)
        return twin

    def _array(self, values: Sequence[Any], axis: int, path: _Path) -> Any:
        is_masked = np.ma.isMaskedArray(values[0])
        if not is_masked and (view := self._view(values, axis, path)) is not None:
            return view
        if len(values) == 1 and not is_masked:
            return values[0].take(self._picks[:, 1], axis)
        before = (slice(None),) * axis
        rows = [values[at][*before, row : row + 1] for at, row in self._picks]
        if is_masked:
            return np.ma.concatenate(rows, axis)  # type: ignore[no-untyped-call]
        return np.ascontiguousarray(np.concatenate(rows, axis))

    def _view(self, values: Sequence[Any], axis: int, path: _Path) -> NDArray[Any] | None:
        """Give the same part of the dealt base, if these are parts of every member's share."""
        first, bases, size = values[0], [each.base for each in values], self._sizes[0]
        base, count = bases[0], len(self._picks)
        if not (isinstance(base, np.ndarray) and base.flags.c_contiguous and base.size):
            return None
        axes = [at for at in range(base.ndim) if self._are_along(bases, at)]
        axes = [at for at in axes if size == 1 or base.strides[at] == first.strides[axis]]
        if len(axes) > 1:
            shape = getattr(getattr(path.probes[0], "base", None), "shape", ())
            axes = [at for at in axes if shape[at : at + 1] == PROBE_SIZES[:1]] or axes
        if not axes:
            return None
        row = base.itemsize * math.prod(base.shape[axes[0] + 1 :])
        offset = first.ctypes.data - base.ctypes.data
        if offset % (size * row) >= row:
            return None
        # The axes before the members' grow with their number.
        offset, *strides = (
            each + int(each / (size * row)) * (count - size) * row
            for each in (offset, *first.strides)
        )
        shape = (*first.shape[:axis], count, *first.shape[axis + 1 :])
        strides[axis] = row
        if id(base) not in self._done:
            self._done[id(base)] = self._array(bases, axes[0], path)
        return np.ndarray(shape, first.dtype, self._done[id(base)], offset, strides)

    def _are_along(self, values: Sequence[Any], axis: int) -> bool:
        return all(
            isinstance(value, np.ndarray)
            and -value.ndim <= axis < value.ndim
            and value.shape[axis] == size
            for value, size in zip(values, self._sizes, strict=True)
        )


def _is_frame(value: Any) -> bool:
    return hasattr(type(value), "iloc")


def _may_hold_rows(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, (*_SEQUENCES, dict)) or _is_frame(value) or bool(_parts(value))


def _like(sequence: Any, items: list[Any]) -> Any:
    if isinstance(sequence, deque):
        return deque(items, sequence.maxlen)
    return getattr(sequence, "_make", type(sequence))(items)


def _parts(value: Any) -> dict[Any, Any]:
    """Give the items of a dict, or the attributes of a helper of a class of its own."""
    if isinstance(value, dict):
        return value
    is_opaque = isinstance(value, _NO_HELPERS) or hasattr(value, "digest")  # as a graph has
    state: Any = None if is_opaque else object.__getstate__(value)
    plain, slots = state if isinstance(state, tuple) else (state, {})
    return {**(plain or {}), **slots}
