"""What compiled code calls to use `ctx`, and the arrays in a member's record.

An array attribute lives in the member's record. Assigning to it must not write there, as in
`old = self.u; self.u = old + 1` that would change `old`. So until the step ends, a `slot` of two
words refers to the new array: its address, and the owner of its memory.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.extending import overload, overload_method, register_jitable

# Its annotations overlook that callers leave out the first argument.
intrinsic: Callable[[Any], Any] = extending.intrinsic
_RESIZED = "An array of a compiled model has a fixed shape, the same in every step and member"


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


@overload(bind, strict=False)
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
    return by_reference if is_kept_as_is(storage, value) else by_copy


def is_kept_as_is(storage: Any, value: Any) -> bool:
    """Whether an attribute can refer to an array of this type, and needs no copy of it."""
    return bool(value.mutable and value.layout == "C" and value.dtype == storage.dtype)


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
