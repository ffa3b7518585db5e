"""What compiled code calls where Numba's own behaviour would differ from the interpreter's.

An array attribute lives in the member's record. Assigning to it must not write there, as in
`old = self.u; self.u = old + 1` that would change `old`. So until the step ends, a `slot` of two
words refers to the new array: its address, and the owner of its memory.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.extending import overload, overload_method, register_jitable

# Its annotations overlook that callers leave out the first argument.
intrinsic: Callable[[Any], Any] = extending.intrinsic
_RESIZED = "An array of a compiled model has a fixed shape, the same in every step and member"
_TOO_LARGE = "A compiled model cannot hold an integer beyond 64 bits. Use a float"
_BEYOND_INTEGERS = 2.0**63


class Context(NamedTuple):
    time: Any
    dt: float
    step: int
    rng: Any
    member: Any


class Date(NamedTuple):
    """`ctx.time` on a date clock. It is its own `timetuple()`."""

    year: int
    month: int
    day: int
    hour: int
    minute: int
    second: int
    tm_yday: int


@overload_method(types.BaseNamedTuple, "stop")
def _stop(ctx: Any, where: Any = True) -> Any:
    def stop(ctx: Any, where: Any = True) -> None:
        if where:
            ctx.member.is_stopped = True

    return stop if ctx.instance_class is Context else None


@overload_method(types.BaseNamedTuple, "timetuple")
def _timetuple(date: Any) -> Any:
    return (lambda date: date) if date.instance_class is Date else None


def power(base: Any, exponent: Any) -> Any:
    return base**exponent


def power_in_place(base: Any, exponent: Any) -> Any:
    base **= exponent
    return base


@overload(power)
def _power(base: Any, exponent: Any) -> Any:
    return _power_of_numbers(base, exponent) or power


@overload(power_in_place)
def _power_in_place(base: Any, exponent: Any) -> Any:
    return _power_of_numbers(base, exponent) or power_in_place


def _power_of_numbers(base: Any, exponent: Any) -> Any:
    def of_integers(base: Any, exponent: Any) -> Any:
        if exponent < 0:
            raise ValueError("A compiled model needs a float as the base of a negative power")
        if abs(float(base)) ** exponent >= _BEYOND_INTEGERS:
            raise OverflowError(_TOO_LARGE)
        return base**exponent

    def of_floats(base: Any, exponent: Any) -> Any:
        if base == 0 and exponent < 0:
            raise ZeroDivisionError("0.0 cannot be raised to a negative power")
        return _c_pow(float(base), float(exponent))

    if all(isinstance(each, types.Integer) for each in (base, exponent)):
        return of_integers
    are_real = all(isinstance(e, types.Integer) or e == types.float64 for e in (base, exponent))
    return of_floats if are_real else None


@intrinsic
def _c_pow(typing: Any, base: Any, exponent: Any) -> Any:
    """The C library's, as in Python. Multiplying out `x ** 3` would round differently."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 2)
        function = builder.module.globals.get("pow") or ir.Function(builder.module, kind, "pow")
        for attribute in ("nobuiltin", "readnone", "nounwind"):
            function.attributes.add(attribute)
        return builder.call(function, arguments)

    return types.float64(types.float64, types.float64), generate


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


CHECKED = {
    operator.add: _checked("sadd_with_overflow"),
    operator.sub: _checked("ssub_with_overflow"),
    operator.mul: _checked("smul_with_overflow"),
    operator.lshift: _shift_left,
}
ROUNDINGS = (int, round, math.floor, math.ceil, math.trunc)


def roundable(value: Any) -> None:
    """The argument of one of the `ROUNDINGS`, in compiled code only."""


@overload(roundable)
def _roundable(value: Any) -> Any:
    def of_float(value: Any) -> Any:
        if not abs(value) < _BEYOND_INTEGERS:
            raise OverflowError(_TOO_LARGE)
        return value

    return of_float if isinstance(value, types.Float) else lambda value: value


@intrinsic
def held(typing: Any, storage: Any, slot: Any) -> Any:
    """The present value of an array attribute."""
    kind = types.Array(storage.dtype, storage.ndim, "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(kind)(context, builder, arguments[0])
        address, owner = map(builder.load, _words(context, builder, slot, arguments[1]))
        is_bound = builder.icmp_unsigned("!=", address, address.type(0))
        array.data = builder.select(
            is_bound, builder.inttoptr(address, array.data.type), array.data
        )
        array.meminfo = builder.inttoptr(owner, array.meminfo.type)
        context.nrt.incref(builder, kind, array._getvalue())
        return array._getvalue()

    return kind(storage, slot), generate


@intrinsic
def _refer(typing: Any, slot: Any, old: Any, new: Any) -> Any:
    """Make a slot that holds `old` hold `new`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(new)(context, builder, arguments[2])
        context.nrt.incref(builder, new, arguments[2])
        context.nrt.decref(builder, old, arguments[1])
        words = _words(context, builder, slot, arguments[0])
        for word, pointer in zip(words, (array.data, array.meminfo), strict=True):
            builder.store(builder.ptrtoint(pointer, ir.IntType(64)), word)
        return context.get_dummy_value()

    return types.none(slot, old, new), generate


def _words(context: Any, builder: Any, kind: Any, slot: Any) -> list[Any]:
    data = context.make_array(kind)(context, builder, slot).data
    return [builder.gep(data, [ir.IntType(64)(number)]) for number in (0, 1)]


def bind(storage: Any, slot: Any, value: Any) -> None:
    """`self.attribute = value`, in compiled code only."""


@overload(bind)
def _bind(storage: Any, slot: Any, value: Any) -> Any:
    def by_reference(storage: Any, slot: Any, value: Any) -> None:
        if value.shape != storage.shape:
            raise ValueError(_RESIZED)
        _refer(slot, held(storage, slot), value)

    def by_copy(storage: Any, slot: Any, value: Any) -> None:
        copy = np.empty(storage.shape, storage.dtype)
        fill(copy, value)
        _refer(slot, held(storage, slot), copy)

    if not isinstance(value, types.Array) or value.ndim != storage.ndim:
        return lambda storage, slot, value: None  # refused once types are known, with its line
    is_ready = value.mutable and value.layout == "C" and value.dtype == storage.dtype
    return by_reference if is_ready else by_copy


@register_jitable
def fill(target: Any, source: Any) -> None:
    """`target[...] = source`, which takes Numba seconds to compile."""
    if source.shape != target.shape:
        raise ValueError(_RESIZED)
    for position, value in enumerate(source.flat):
        target.flat[position] = value


@register_jitable
def detach(storage: Any, slot: Any) -> Any:
    """Empty the slot. Returns the attribute's value, safe from writes to other attributes."""
    value = held(storage, slot)
    _refer(slot, value, storage)
    is_moved = value.ctypes.data != slot[0]
    slot[0] = slot[1] = 0
    return value.copy() if is_moved and not _has_owner(value) else value


@register_jitable
def settle(storage: Any, slot: Any, value: Any) -> None:
    if value.ctypes.data != held(storage, slot).ctypes.data:
        fill(storage, value)


@intrinsic
def _has_owner(typing: Any, array: Any) -> Any:
    """False for a view of a record."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        owner = context.make_array(array)(context, builder, arguments[0]).meminfo
        return builder.icmp_unsigned("!=", owner, owner.type(None))

    return types.boolean(array), generate
