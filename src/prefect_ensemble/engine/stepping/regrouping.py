"""Dealing the states of vectorized instances out again, to an instance with other members."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np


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
        if type(first) is dict and all(each.keys() == first.keys() for each in values):
            return {key: self([each[key] for each in values]) for key in first}
        if type(first) not in (list, tuple):
            return first
        lengths = list(map(len, values))
        holds_arrays = all(lengths) and self._have_member_axis([each[0] for each in values])
        if type(first) is list and lengths == list(self._sizes) and not holds_arrays:
            return [copy.deepcopy(values[instance][row]) for instance, row in self._picks]
        if len(set(lengths)) > 1:
            return first
        return type(first)(map(self, zip(*values, strict=True)))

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
