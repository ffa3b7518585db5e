"""Arithmetic on single numbers, with Python's answers and errors. Compiled code calls these."""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import register_jitable

from prefect_ensemble.engine.simulation.compiled.operations import intrinsic

_TOO_LARGE = "A compiled model cannot hold an integer beyond 64 bits. Use a float"
_BEYOND_INTEGERS = 2.0**63
_WHOLE_FLOATS = 2.0**53
_MOST_DIGITS = 22  # a float holds no greater power of ten exactly
_TENS = np.array([float(10**power) for power in range(_MOST_DIGITS + 1)])


def _checked(instruction: str) -> Any:
    """An operation on integers that raises where Python's would outgrow 64 bits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        outcome = getattr(builder, instruction)(*arguments)
        with builder.if_then(builder.extract_value(outcome, 1), likely=False):
            context.call_conv.return_user_exc(builder, OverflowError, (_TOO_LARGE,))
        return builder.extract_value(outcome, 0)

    return intrinsic(lambda typing, one, other: (types.int64(types.int64, types.int64), generate))


@register_jitable
def _shift_left(number: int, places: int) -> int:
    if places < 0:
        raise ValueError("negative shift count")
    if number and (places > 63 or number << places >> places != number):
        raise OverflowError(_TOO_LARGE)
    return number and number << places


@register_jitable
def _shift_right(number: int, places: int) -> int:
    if places < 0:
        raise ValueError("negative shift count")
    return number >> min(places, 63)


CHECKED = {
    operator.add: _checked("sadd_with_overflow"),
    operator.sub: _checked("ssub_with_overflow"),
    operator.mul: _checked("smul_with_overflow"),
    operator.lshift: _shift_left,
    operator.rshift: _shift_right,
}


@register_jitable
def integral(number: float) -> float:
    """Pass on a float that is about to become an integer."""
    if math.isnan(number):
        raise ValueError("cannot convert float NaN to integer")
    if not abs(number) < _BEYOND_INTEGERS:
        raise OverflowError(_TOO_LARGE)
    return number


@register_jitable
def within(number: Any, below: float, above: float) -> Any:
    """Pass on a number that is about to become an integer of a type with these bounds."""
    if not below < number < above:
        raise OverflowError("A number is NaN, or out of bounds for its type of integer")
    return number


@register_jitable
def defined(result: float, one: float, other: float = 0.0) -> float:
    """Pass on a function's result, unless it is a NaN or an infinity that no argument explains."""
    if not math.isfinite(result):
        if math.isnan(result) and not (math.isnan(one) or math.isnan(other)):
            raise ValueError("math domain error")
        if math.isfinite(one) and math.isfinite(other):
            raise OverflowError("math range error")
    return result


@register_jitable
def integer_power(base: int, exponent: int) -> Any:
    if exponent < 0:
        raise ValueError("A compiled model needs a float as the base of a negative power")
    if abs(float(base)) ** exponent >= _BEYOND_INTEGERS:
        raise OverflowError(_TOO_LARGE)
    return base**exponent


@register_jitable
def real_power(base: float, exponent: float) -> Any:
    """Python's, which raises where NumPy's gives an infinity, and is complex for its NaN."""
    result = c_pow(base, exponent)
    if math.isnan(result) and not (math.isnan(base) or math.isnan(exponent)):
        raise ValueError("A negative number to a fractional power is complex")
    return defined(result, base, exponent)


@intrinsic
def c_pow(typing: Any, base: Any, exponent: Any) -> Any:
    """The C library's, as in Python. Multiplying out `x ** 3` would round differently."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 2)
        function = builder.module.globals.get("pow") or ir.Function(builder.module, kind, "pow")
        for attribute in ("nobuiltin", "readnone", "nounwind"):
            function.attributes.add(attribute)
        return builder.call(function, arguments)

    return types.float64(types.float64, types.float64), generate


@register_jitable
def round_decimal(number: float, digits: int) -> Any:
    """Python's `round`, which goes by the float's exact value: 0.15 is a little less than that."""
    if digits < -_MOST_DIGITS or (digits > _MOST_DIGITS and 0 < abs(number) < 1e-6):
        raise ValueError("A compiled model rounds to 22 digits at most")
    scale = _TENS[min(abs(digits), _MOST_DIGITS)]
    scaled = number * scale if digits >= 0 else number / scale
    if not abs(scaled) < _WHOLE_FLOATS:
        return number
    lost = _fma(number, scale, -scaled) if digits >= 0 else _fma(-scaled, scale, number)
    whole = np.rint(scaled)
    if abs(scaled - whole) == 0.5 and lost != 0:
        whole = math.copysign(scaled + math.copysign(0.5, lost), number)
    return whole / scale if digits >= 0 else whole * scale


@intrinsic
def _fma(typing: Any, one: Any, other: Any, added: Any) -> Any:
    """`one * other + added`, rounded only once."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float64(types.float64, types.float64, types.float64), generate
