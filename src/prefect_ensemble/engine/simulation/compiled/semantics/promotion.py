"""Arithmetic on booleans and on narrow types, such as float32 and uint8, in NumPy's own types.

Numba widens them. NumPy is asked which types it would compute in, and conversions are put in to
match. Where that depends on which way a run goes, the line is refused.
"""

import itertools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types

from prefect_ensemble._compat.numba import ir
from prefect_ensemble.engine.simulation.compiled import operations
from prefect_ensemble.engine.simulation.compiled.refusals import Refusal
from prefect_ensemble.engine.simulation.compiled.semantics.arithmetic import within
from prefect_ensemble.engine.simulation.compiled.semantics.arrays import converted
from prefect_ensemble.engine.simulation.compiled.semantics.editor import (
    UNKNOWN,
    Call,
    Editor,
    assigned_by,
    operation_of,
    package_of,
    variables_in,
)
from prefect_ensemble.engine.simulation.compiled.semantics.program import PYTHON, Origin, Origins

Dtype = np.dtype[Any]
_WIDE = (np.dtype(np.int64), np.dtype(float), np.dtype(complex))
_COMPARISONS = {
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
}
_LOGICAL = {
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
}
_UFUNCS: dict[Any, np.ufunc] = {
    **_COMPARISONS,
    **_LOGICAL,
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.true_divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
}
# NumPy adds in pairs. Numba adds one value after another, which in float32 loses digits.
_SUMS = {"sum", "mean", "var", "std", "nansum", "nanmean", "nanvar", "nanstd", "average", "trace"}
_REMEDY = "Convert the narrower value first, with float(), int() or astype()."


class Promotion:
    """One function's conversions. Each may change the types of the statements after it."""

    def __init__(self, origins: dict[str, Origins]) -> None:
        self._origins = origins
        self._unsettled = set(origins)
        """The function's own variables, less those whose statements have been mended."""

    def convert_next(self, editor: Editor) -> bool:
        """Mend statements up to the first that changes a type. Returns whether any was mended."""
        self._editor, self._are_types_stale = editor, False
        return editor.rewrite(self._statement)

    def _statement(self, statement: Any) -> Any:
        is_open = isinstance(statement, ir.Assign) and not self._are_types_stale
        if is_open and statement.target.name in self._unsettled:
            self._target = statement.target
            statement.value = self._expression(statement.value) or statement.value
        return statement

    def _expression(self, value: Any) -> Any:
        editor, operation = self._editor, operation_of(value)
        if operation in ("binop", "inplace_binop", "unary"):
            function = value.immutable_fn if operation == "inplace_binop" else value.fn
            operands = [value.value] if operation == "unary" else [value.lhs, value.rhs]
            return function in _UFUNCS and self._elementwise(function, operands, value)
        if operation != "call" or value.vararg:
            return None
        call = editor.called(value)
        if isinstance(call.function, np.ufunc) and call.function.nout == 1:
            return self._elementwise(call.function, call.operands[: call.function.nin], value)
        dtypes = [self._dtype(each) for each in (*call.operands, *call.keywords.values())]
        if not any(each is not None and each not in _WIDE for each in dtypes):
            return None
        if package_of(call.function) == "math" or call.function in (float, int):
            is_narrow = any(each is not None and _is_narrow(each) for each in dtypes)
            return is_narrow and self._as_pythons(call)
        is_of_array = call.is_method and isinstance(editor.kind(call.operands[0]), types.Array)
        is_numpys = is_of_array or package_of(call.function) == "numpy"
        return (
            self._function(call, value) if is_numpys or call.function in (abs, pow, sum) else None
        )

    def _elementwise(self, function: Any, operands: list[Any], expression: Any) -> Any:
        editor, given = self._editor, [self._dtype(each) for each in operands]
        if any(each is None for each in given) or all(each in _WIDE for each in given):
            return None
        ufunc = _UFUNCS.get(function, function)
        is_test = ufunc in _COMPARISONS.values() or ufunc.__name__.startswith(("logical", "is"))
        if is_test and not any(each is not None and each.kind in "fc" for each in given):
            return None
        *inputs, output = self._agreed(_loop(function, each) for each in self._samples(operands))
        is_in_place = operation_of(expression) == "inplace_binop" and self._is_array(operands[0])
        writes = is_in_place or (
            operation_of(expression) == "call" and len(expression.list_vars()) > len(operands) + 1
        )
        is_exact = all(each in _WIDE for each in inputs) or (
            ufunc in (*_LOGICAL.values(), np.invert) and output.kind == "b"
        )
        if is_exact and (writes or self._dtype(self._target) == output):
            return None
        pairs = list(zip(operands, inputs, strict=True))
        operands = [operands[0]] * is_in_place + [self._as(*each) for each in pairs[is_in_place:]]
        if operation_of(expression) == "call":
            expression.args = [*operands, *expression.args[len(operands) :]]
        elif operation_of(expression) == "unary":
            expression.value = operands[0]
        else:
            expression.lhs, expression.rhs = operands
            expression.static_lhs = expression.static_rhs = ir.UNDEFINED
        self._unsettled.remove(self._target.name)
        # The conversion also keeps Numba from fusing this with the next operation, in wide types.
        return expression if writes else self._result(editor.emit(expression), output)

    def _as_pythons(self, call: Call) -> Any:
        """A call of a function that takes every number as one of Python's."""
        self._unsettled.remove(self._target.name)
        self._are_types_stale = True
        wide = []
        for each in call.operands:
            is_float = call.function is float or isinstance(self._editor.kind(each), types.Float)
            wide.append(self._as(each, np.dtype(float if is_float else np.int64)))
        return self._editor.call(call.function, *wide)

    def _function(self, call: Call, expression: Any) -> Any:
        editor, given, count = self._editor, self._dtype(self._target), len(call.operands)
        if given is None:
            return None
        function = getattr(np.ndarray, call.name) if call.is_method else call.function
        try:
            with np.errstate(all="ignore"):
                results = [
                    function(*each[:count], **dict(zip(call.keywords, each[count:], strict=True)))
                    for each in self._samples([*call.operands, *call.keywords.values()])
                ]
        except Exception:
            return None  # it needs arguments that mean something, such as a shape
        wanted = self._agreed(np.asarray(each).dtype for each in results)
        if call.name in _SUMS and self._dtype(call.operands[0]) in (np.float32, np.complex64):
            if function is sum:
                raise Refusal(f"Python would add these up in float32. {_REMEDY}", editor.loc)
            wide = self._as(call.operands[0], np.result_type(wanted, float))
            arguments = wide, *call.operands[1:]
            expression = editor.call(getattr(np, call.name), *arguments, **call.keywords)
        elif wanted == given:
            return None
        elif not (np.can_cast(wanted, given) or {wanted.kind, given.kind} <= set("iu")):
            raise Refusal(f"NumPy gives {wanted} here, and Numba {given}. {_REMEDY}", editor.loc)
        self._unsettled.remove(self._target.name)
        return self._result(editor.emit(expression), wanted)

    def _samples(self, variables: list[Any]) -> Iterator[tuple[Any, ...]]:
        """Values such as the interpreter may have in these variables, in every combination."""
        return itertools.product(*map(self._samples_of, variables))

    def _samples_of(self, variable: Any) -> list[Any]:
        kind, dtype = self._editor.kind(variable), self._dtype(variable)
        if isinstance(kind, types.Array):
            return [np.ones((2,) * kind.ndim, dtype)]
        if (constant := self._editor.constant(variable)) is not UNKNOWN:
            return [constant]
        if dtype is None:
            return [UNKNOWN]
        one = dtype.type(1)
        if _is_narrow(dtype):
            return [one]
        origins = self._origins.get(variable.name) or PYTHON
        return [one.item() if each is Origin.PYTHON else one for each in sorted(origins)]

    def _agreed(self, readings: Iterator[Any]) -> Any:
        try:
            first, *others = dict.fromkeys(readings)
        except TypeError as error:
            raise Refusal(f"NumPy refuses this: {error}", self._editor.loc) from None
        if others:
            raise Refusal(
                "The type of the result depends on whether a number here is Python's or NumPy's, "
                f"and it may be either. {_REMEDY}",
                self._editor.loc,
            )
        return first

    def _as(self, variable: Any, dtype: Dtype) -> Any:
        given = self._dtype(variable)
        if given == dtype:
            return variable
        if dtype.kind in "iu" and not np.can_cast(np.dtype(given), dtype):
            bounds = np.iinfo(dtype)
            variable = self._editor.apply(within, variable, bounds.min - 1.0, bounds.max + 1.0)
        return self._editor.emit(self._conversion(variable, dtype))

    def _result(self, variable: Any, dtype: Dtype) -> Any:
        self._are_types_stale = self._dtype(self._target) != dtype
        return self._conversion(variable, dtype)

    def _conversion(self, variable: Any, dtype: Dtype) -> Any:
        if dtype == np.float16:
            raise Refusal(f"NumPy would compute this in float16. {_REMEDY}", self._editor.loc)
        return self._editor.call(converted, variable, np.dtype(dtype.name).type)

    def _dtype(self, variable: Any) -> Dtype | None:
        return _dtype_of(self._editor.kind(variable))

    def _is_array(self, variable: Any) -> bool:
        return isinstance(self._editor.kind(variable), types.Array)


def _loop(function: Any, samples: tuple[Any, ...]) -> tuple[Dtype, ...]:
    """The types in which the interpreter takes an operation's operands, and gives its result."""
    is_pythons = not any(isinstance(each, np.generic | np.ndarray) for each in samples)
    if function in _UFUNCS and is_pythons and function not in _LOGICAL:
        samples = tuple(each + 0 for each in samples)  # its booleans count as integers
    kinds = [
        type(each) if type(each) in (int, float, complex) else np.asarray(each).dtype
        for each in samples
    ]
    loop: tuple[Dtype, ...] = _UFUNCS.get(function, function).resolve_dtypes((*kinds, None))
    return loop


def refuse_widening(editor: Editor, loaded: set[str], result: Any) -> None:
    """Refuse to keep a narrow number in a wider variable, where arithmetic on it would differ.

    `loaded` has the fields that the model reads, and `result` is the function's return type.
    """
    for statement in editor.statements():
        for variable, kind in _kept(editor, statement, loaded, result):
            given, kept = _dtype_of(editor.kind(variable)), _dtype_of(kind)
            if given is not None and kept is not None and _is_narrow(given) and given != kept:
                is_phi = operation_of(assigned_by(statement)) == "phi"
                raise Refusal(
                    f"A value of type {given} is kept where one of type {kept} may be. {_REMEDY}",
                    getattr(editor.definition(variable), "loc", None) if is_phi else statement.loc,
                )


def _kept(editor: Editor, statement: Any, loaded: set[str], result: Any) -> list[tuple[Any, Any]]:
    """The variables that a statement passes on unchanged, each with the type that it then has."""
    if isinstance(statement, ir.Return):
        return [(editor.definition(statement.value).value, result)]
    if isinstance(statement, ir.SetAttr) and statement.attr in loaded:
        return [(statement.value, editor.kind(statement.target).typeof(statement.attr))]
    value = assigned_by(statement)
    function = editor.constant(value.func) if operation_of(value) == "call" else None
    if function is operations.bind:
        return [(value.args[2], editor.kind(value.args[0]))]
    if operation_of(value) == "phi" or function is max or function is min:
        return [(each, editor.kind(statement.target)) for each in variables_in(value)]
    return []


def _dtype_of(kind: Any) -> Dtype | None:
    number = kind.dtype if isinstance(kind, types.Array) else types.unliteral(kind)
    return np.dtype(str(number)) if isinstance(number, types.Number | types.Boolean) else None


def _is_narrow(dtype: Dtype) -> bool:
    return dtype not in _WIDE and dtype.kind != "b"
