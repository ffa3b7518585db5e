"""Dealing the states of vectorized instances out again, to an instance with other members."""

import copy
from collections import deque
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.stepping.streams import MemberStreams
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.process import Process

_NO_HELPERS = (Process, Context, MemberStreams, ModuleType, type)


class Regrouping:
    """Each new member takes one row of one old instance. Aliases and views stay what they were."""

    def __init__(self, sizes: Sequence[int], picks: Sequence[tuple[int, int]]) -> None:
        """`sizes` counts the members of each old instance; a pick is an instance and its row."""
        self._sizes, self._picks = sizes, picks
        self._done: dict[int, Any] = {}

    def __call__(self, values: Sequence[Any]) -> Any:
        """One value for the new instance, from that which each old instance had."""
        if id(values[0]) not in self._done:
            self._done[id(values[0])] = self._regrouped(values)
        return self._done[id(values[0])]

    def _regrouped(self, values: Sequence[Any]) -> Any:
        first = values[0]
        if self._have_member_axis(values):
            return self._array(values)
        if any(type(each) is not type(first) for each in values):
            return first
        if isinstance(first, dict) and all(each.keys() == first.keys() for each in values):
            twin = self._done[id(first)] = copy.copy(first)
            twin.update({key: self([each[key] for each in values]) for key in first})
            return twin
        if not isinstance(first, list | tuple | deque):
            return self._object(values)
        lengths = list(map(len, values))
        holds_arrays = all(lengths) and self._have_member_axis([each[0] for each in values])
        if type(first) is list and lengths == list(self._sizes) and not holds_arrays:
            return [copy.deepcopy(values[instance][row]) for instance, row in self._picks]
        if len(set(lengths)) > 1:
            return first
        items = map(self, list(zip(*values, strict=True)))
        if isinstance(first, deque):
            return deque(items, first.maxlen)
        return getattr(first, "_make", type(first))(items)

    def _object(self, values: Sequence[Any]) -> Any:
        """A helper of a class of its own may hold the members' arrays too."""
        first, size = values[0], self._sizes[0]
        if hasattr(first, "__dict__") and any(x.shape[:1] == (size,) for x in arrays_in(first)):
            first = self._done[id(first)] = copy.copy(first)
            vars(first).update(self(list(map(vars, values))))
        return first

    def _array(self, values: Sequence[Any]) -> Any:
        first, bases = values[0], [each.base for each in values]
        if self._have_member_axis(bases) and bases[0].flags.c_contiguous:
            offset, row_bytes = first.ctypes.data - bases[0].ctypes.data, bases[0][:1].nbytes
            if offset < row_bytes and (len(first) == 1 or first.strides[0] == row_bytes):
                shape = (len(self._picks), *first.shape[1:])
                strides = (row_bytes, *first.strides[1:])
                return np.ndarray(shape, first.dtype, self(bases), offset, strides)
        rows = [values[instance][row : row + 1] for instance, row in self._picks]
        return np.ascontiguousarray(np.concatenate(rows))

    def _have_member_axis(self, values: Sequence[Any]) -> bool:
        return all(
            isinstance(value, np.ndarray) and value.shape[:1] == (size,)
            for value, size in zip(values, self._sizes, strict=True)
        )


def arrays_in(value: Any) -> Iterator[NDArray[Any]]:
    """Through any containers and helper objects."""
    pending, seen = [value], set[int]()
    while pending:
        if id(value := pending.pop()) in seen or isinstance(value, _NO_HELPERS):
            continue
        seen.add(id(value))
        if isinstance(value, np.ndarray):
            yield value
        elif isinstance(value, list | tuple | deque):
            pending += value
        else:
            pending += (
                value if isinstance(value, dict) else getattr(value, "__dict__", {})
            ).values()
