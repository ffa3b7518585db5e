"""What follows from all of a model's functions together, before any types are known.

Numba has one type for Python's float and NumPy's float64, and likewise for integers and booleans.
The interpreter tells them apart: `round(0.15, 1)` is 0.1 for the one and 0.2 for the other, and
only Python's gives way to a float32. So each number is traced to its `Origin`.
"""

import inspect
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from typing import Any

import numpy as np

from prefect_ensemble._compat.numba import compute_cfg_from_blocks, ir
from prefect_ensemble.engine.simulation.compiled import operations
from prefect_ensemble.engine.simulation.compiled.semantics.draws import gives_python_number
from prefect_ensemble.engine.simulation.compiled.semantics.editor import (
    UNKNOWN,
    Call,
    Editor,
    assigned_by,
    operation_of,
    package_of,
    variables_in,
)


class Origin(IntEnum):
    """The result of arithmetic has the greater origin of its operands."""

    PYTHON = 0
    NUMPY = 1


Origins = frozenset[Origin]
PYTHON, NUMPY = frozenset({Origin.PYTHON}), frozenset({Origin.NUMPY})
EITHER = PYTHON | NUMPY

_CONVERTING = (bool, int, float, complex, len, range)
_PASSING_ON = (abs, max, min, sum, pow, divmod, round, zip)
_ITEMS = ("getitem", "static_getitem", "getiter", "iternext", "pair_first", "exhaust_iter", "cast")
_TESTS = (operator.contains, operator.is_, operator.is_not, operator.not_)


class Program:
    """A model's functions, already pointed at the record, by their Python functions."""

    def __init__(
        self, functions: Mapping[Any, Editor], given: Mapping[str, Any], initializers: Iterable[Any]
    ) -> None:
        """`given` has the fields that hold a value from the start, with their defaults."""
        self._functions = functions
        self._origins: dict[Any, Origins] = defaultdict(frozenset)
        """Of each field, and of each function's arguments and result."""
        self._origins |= {key: _origins_of(default) for key, default in given.items()}
        for function in functions:
            for name, each in inspect.signature(function).parameters.items():
                if each.default is not each.empty:
                    self._origins[function, name] = _origins_of(each.default)
        for function in (each for editor in functions.values() for each in _handed_on(editor)):
            self._origins |= {(function, n): EITHER for n in inspect.signature(function).parameters}
        self.loaded = {
            key
            for each in functions.values()
            for statement in each.statements()
            if (key := loaded_field(each, assigned_by(statement)))
        }
        """The fields that the model's code reads."""
        stored = (self._always_stored(each, set()) for each in initializers)
        self.doubtful = self.loaded.difference(given, *stored)
        """Those of them that may have no value yet."""
        before = None
        while before != self._origins:
            before = dict(self._origins)
            for function, editor in functions.items():
                self.trace(function, editor)

    def trace(self, function: Any, editor: Editor) -> dict[str, Origins]:
        """The origins of each of a function's variables."""
        found: dict[str, Origins] = defaultdict(frozenset)
        before = None
        while before != found:
            before = dict(found)
            for each in editor.statements():
                if isinstance(each, ir.Assign):
                    found[each.target.name] |= self._evaluate(function, editor, each.value, found)
                elif isinstance(each, ir.SetAttr):
                    self._origins[each.attr] |= found[each.value.name]
                elif isinstance(each, ir.Return):
                    self._origins[function] |= found[each.value.name]
        return found

    def _evaluate(
        self, function: Any, editor: Editor, value: Any, found: dict[str, Origins]
    ) -> Origins:
        operation = operation_of(value)
        if isinstance(value, ir.Var):
            return found[value.name]
        if isinstance(value, ir.Arg):
            return self._origins[function, value.name] if function in self._functions else EITHER
        if (constant := editor.constant(value)) is not UNKNOWN:
            return _origins_of(constant)
        if key := loaded_field(editor, value):
            return NUMPY if operation == "call" else self._origins[key]
        if operation == "getattr":
            is_plain = value.attr in ("shape", "size", "ndim", "time", "dt", "step")
            return PYTHON if is_plain else found[value.value.name]
        if operation in ("binop", "unary") and value.fn in _TESTS:
            return PYTHON
        if operation in ("binop", "inplace_binop"):
            left, right = found[value.lhs.name], found[value.rhs.name]
            return frozenset(max(one, other) for one in left for other in right)
        if operation in (*_ITEMS, "unary"):
            return found[value.value.name]
        if operation in ("build_tuple", "phi"):
            return frozenset().union(*(found[each.name] for each in value.list_vars()))
        if operation == "call" and not value.vararg:
            return self._result(editor, editor.called(value), found)
        return EITHER

    def _result(self, editor: Editor, call: Call, found: dict[str, Origins]) -> Origins:
        if callee := translated(call.function):
            for name, argument in arguments_of(callee, call):
                self._origins[callee, name] |= found[argument.name]
            return EITHER if callee.scope.jitted else self._origins[callee]
        if call.is_method:
            if call.name in ("item", "timetuple") or gives_python_number(call):
                return PYTHON
            owner = editor.definition(call.operands[0])
            is_draw = operation_of(owner) == "getattr" and owner.attr == "rng"
            return NUMPY if is_draw or found[call.operands[0].name] <= NUMPY else EITHER
        if call.function is round and len(call.operands) == 1:
            return PYTHON
        if any(call.function is each for each in _PASSING_ON):
            operands = call.operands[:1] if call.function is round else call.operands
            return frozenset().union(*(found[each.name] for each in operands))
        if any(call.function is each for each in _CONVERTING):
            return PYTHON
        if call.function in (np.shape, np.size, np.ndim):
            return PYTHON
        return {"math": PYTHON, "numpy": NUMPY}.get(package_of(call.function), EITHER)

    def _always_stored(self, function: Any, entered: set[Any]) -> set[str]:
        """The fields that a function assigns on every path."""
        if function in entered or function not in self._functions:
            return set()
        editor, stored = self._functions[function], set()
        for label in compute_cfg_from_blocks(editor.ir.blocks).backbone():
            block = editor.ir.blocks[label]
            stored |= {each.attr for each in block.find_insts(ir.SetAttr)}
            for call in map(editor.called, block.find_exprs("call")):
                if call.function is operations.bind:
                    stored.add(editor.definition(call.operands[0]).attr)
                stored |= self._always_stored(translated(call.function), entered | {function})
        return stored


def loaded_field(editor: Editor, value: Any) -> str | None:
    """The field whose value an expression reads, if it does."""
    if operation_of(value) == "call" and editor.constant(value.func) is operations.held:
        return str(editor.definition(value.args[0]).attr)
    scope = editor.ir.func_id.func.scope
    if operation_of(value) == "getattr" and value.attr in scope.translator.scalars:
        owner = editor.definition(value.value)
        return value.attr if isinstance(owner, ir.Arg) and owner.index == scope.own else None
    return None


def _handed_on(editor: Editor) -> Iterator[Any]:
    """The model's functions that are used as values, or called with arguments that are unpacked."""
    for value in map(assigned_by, editor.statements()):
        is_plain_call = operation_of(value) == "call" and not value.vararg
        used = [*value.args, *dict(value.kws).values()] if is_plain_call else variables_in(value)
        yield from filter(None, (translated(editor.constant(each)) for each in used))


def translated(value: Any) -> Any:
    """The Python function behind a value, if that is one of the model's compiled functions."""
    function = getattr(value, "py_func", None)
    return function if hasattr(function, "scope") else None


def arguments_of(function: Any, call: Call) -> list[tuple[str, Any]]:
    """Each variable that a call passes, with the name of the parameter that takes it."""
    try:
        bound = inspect.signature(function).bind(*call.operands, **call.keywords).arguments
    except TypeError:
        return []  # Numba refuses the call
    return [
        (name, each)
        for name, given in bound.items()
        for each in (given if isinstance(given, tuple) else [given])
    ]


def _origins_of(constant: Any) -> Origins:
    if isinstance(constant, tuple):
        return frozenset().union(*map(_origins_of, constant))
    return NUMPY if isinstance(constant, np.generic | np.ndarray) else PYTHON
