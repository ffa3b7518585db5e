"""Operations on arrays, with NumPy's answers and errors. Compiled code calls these."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable


@register_jitable
def fitting(target: Any, operand: Any) -> Any:
    """Pass on an operand, unless it cannot be broadcast to the array that takes the result."""
    fits = operand.ndim <= target.ndim
    for axis in range(-min(operand.ndim, target.ndim), 0):
        fits &= operand.shape[axis] == target.shape[axis] or operand.shape[axis] == 1
    if not fits:
        raise ValueError("operands could not be broadcast together")
    return operand


@register_jitable
def apart(target: Any, operand: Any) -> Any:
    """An operand, or a copy if writing to the target could change it before it is read."""
    (start, stop), (its_start, its_stop) = _extent(target), _extent(operand)
    return operand.copy() if start < its_stop and its_start < stop else operand


@register_jitable
def _extent(array: Any) -> tuple[int, int]:
    start = stop = np.int64(array.ctypes.data)
    for axis in range(array.ndim):
        span = (array.shape[axis] - 1) * array.strides[axis]
        start, stop = start + min(span, 0), stop + max(span, 0)
    return int(start), int(stop + array.itemsize)


@register_jitable
def flat_position(flat: Any, position: int) -> int:
    if not -len(flat) <= position < len(flat):
        raise IndexError("index is out of bounds")
    return position + len(flat) if position < 0 else position


@register_jitable
def check_mask(array: Any, mask: Any, first_axis: int) -> None:
    for axis in range(mask.ndim):
        if mask.size and mask.shape[axis] != array.shape[first_axis + axis]:
            raise IndexError("boolean index did not match indexed array")


@register_jitable
def not_negative(exponent: Any) -> Any:
    if np.any(np.asarray(exponent) < 0):
        raise ValueError("Integers to negative integer powers are not allowed")
    return exponent


@register_jitable
def median(array: Any) -> Any:
    for value in array.flat:
        if np.isnan(value):
            return value
    return np.median(array)


@register_jitable
def clip(array: Any, lowest: Any, highest: Any) -> Any:
    """Numba's own overlooks a bound that is NaN."""
    return np.minimum(np.maximum(array, lowest), highest)


def converted(value: Any, kind: Any) -> None:
    """A number or an array in another type, in compiled code only."""


@overload(converted, strict=False)
def _converted(value: Any, kind: Any) -> Any:
    if not isinstance(value, types.Array):
        return lambda value, kind: kind(value)
    if value.dtype == kind.instance_type:
        return lambda value, kind: value
    return lambda value, kind: value.astype(kind)
