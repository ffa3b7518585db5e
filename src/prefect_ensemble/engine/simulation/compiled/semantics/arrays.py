"""Operations on arrays, with NumPy's answers and errors. Compiled code calls these."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from prefect_ensemble._compat.numba import may_overlap
from prefect_ensemble.engine.simulation.compiled.operations import intrinsic


@register_jitable
def check_fit(target: tuple[int, ...], operand: tuple[int, ...]) -> None:
    """Raise unless an operand's shape can be broadcast to that of the array for the result."""
    fits = len(operand) <= len(target)
    for axis in range(-min(len(operand), len(target)), 0):
        fits &= (operand[axis] == target[axis]) | (operand[axis] == 1)
    if not fits:
        raise ValueError("operands could not be broadcast together")


@register_jitable
def apart(target: Any, operand: Any) -> Any:
    """An operand, or a copy if writing to the target could change it before it is read."""
    return operand.copy() if _may_overlap(target, operand) else operand


@intrinsic
def _may_overlap(typing: Any, one: Any, other: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return may_overlap(context, builder, signature.args, arguments)

    return types.boolean(one, other), generate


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
