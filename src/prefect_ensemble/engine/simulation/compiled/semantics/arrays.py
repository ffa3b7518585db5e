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


@register_jitable
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    """Check the positions first. Numba's own would read the memory beyond the array."""
    size = arr.size if axis is None else arr.shape[axis]
    for position in indices.flat:
        if not -size <= position < size:
            raise IndexError("index is out of bounds")
    return np.take_along_axis(arr, indices, axis)


@register_jitable
def histogram(a: Any, bins: Any = 10, range: Any = None) -> Any:
    """Count by the edges. Numba's own miscounts NaN, equal values and values on an edge."""
    edges = _bin_edges(a, bins, range)
    counts = np.zeros(len(edges) - 1, np.intp)
    for value in a.flat:
        if len(counts) and edges[0] <= value <= edges[-1]:
            counts[np.searchsorted(edges[1:-1], value, side="right")] += 1
    return counts, edges


def _bin_edges(values: Any, bins: Any, limits: Any) -> Any:
    """Give the edges of a histogram, in compiled code only."""


@overload(_bin_edges, strict=False)
def _choose_bin_edges(values: Any, bins: Any, limits: Any) -> Any:
    def as_given(values: Any, bins: Any, limits: Any) -> Any:
        edges = np.asarray(bins)
        if np.any(edges[:-1] > edges[1:]):
            raise ValueError("`bins` must increase monotonically")
        return edges

    def over_all(values: Any, bins: Any, limits: Any) -> Any:
        if values.size == 0:
            return _even_edges(0.0, 1.0, bins)
        return _even_edges(float(values.min()), float(values.max()), bins)

    if not isinstance(bins, types.Integer):
        return as_given
    if isinstance(limits, types.NoneType | types.Omitted):
        return over_all
    return lambda values, bins, limits: _even_edges(float(limits[0]), float(limits[1]), bins)


@register_jitable
def _even_edges(low: float, high: float, bins: int) -> Any:
    if not (bins > 0 and -np.inf < low <= high < np.inf):
        raise ValueError("A histogram needs at least one bin, and a finite range that rises")
    margin = 0.5 if low == high else 0.0
    return np.linspace(low - margin, high + margin, bins + 1)


def converted(value: Any, kind: Any) -> None:
    """A number or an array in another type, in compiled code only."""


@overload(converted, strict=False)
def _converted(value: Any, kind: Any) -> Any:
    if not isinstance(value, types.Array):
        return lambda value, kind: kind(value)
    if value.dtype == kind.instance_type:
        return lambda value, kind: value
    return lambda value, kind: value.astype(kind)
