"""Finding, by their types, the statements that need a check or another function to act as Python's.

A statement that needs neither is left as it is, and costs nothing more to compile or to run.
"""

import math
import operator
from typing import Any

import numpy as np
from numba import types

from prefect_ensemble._compat.numba import ir
from prefect_ensemble.engine.simulation.compiled import operations
from prefect_ensemble.engine.simulation.compiled.refusals import Refusal, check_assignment
from prefect_ensemble.engine.simulation.compiled.semantics import arithmetic, arrays, unbound
from prefect_ensemble.engine.simulation.compiled.semantics.draws import guard_draw
from prefect_ensemble.engine.simulation.compiled.semantics.editor import (
    Call,
    Editor,
    assigned_by,
    operation_of,
    package_of,
)
from prefect_ensemble.engine.simulation.compiled.semantics.program import (
    EITHER,
    NUMPY,
    Origins,
    loaded_field,
)

_ROUNDINGS = (int, round, math.floor, math.ceil, math.trunc)
_REAL = types.integer_domain | types.real_domain
_PARTIAL = {
    *("sqrt", "log", "log2", "log10", "log1p", "exp", "exp2", "expm1", "ldexp", "gamma", "lgamma"),
    *("sin", "cos", "tan", "asin", "acos", "sinh", "cosh", "acosh", "atanh", "fmod"),
}
"""The functions of `math` that raise for some arguments."""


class Guards:
    def __init__(
        self, editor: Editor, origins: dict[str, Origins], doubtful: dict[str, str]
    ) -> None:
        """`doubtful` has the attribute's name for each field that may have no value yet."""
        self._editor, self._kind = editor, editor.kind
        self._origins, self._doubtful = origins, doubtful

    def guard(self, statement: Any) -> Any:
        statement = guard_index(self._editor, statement)
        if isinstance(statement, ir.Assign):
            statement.value = self._expression(statement.value)
        elif isinstance(statement, ir.SetItem | ir.StaticSetItem):
            statement.value = self._storable(statement.value, self._kind(statement.target))
        return statement

    def _expression(self, value: Any) -> Any:
        editor, operation = self._editor, operation_of(value)
        if (key := loaded_field(editor, value)) in self._doubtful:
            record = (editor.definition(value.args[0]) if operation == "call" else value).value
            editor.apply(unbound.require_attribute, record, key, self._doubtful[key])
        if operation == "call" and not value.vararg:
            return self._call(editor.called(value), value)
        if operation == "inplace_binop" and isinstance(self._kind(value.lhs), types.Array):
            is_power = value.fn is operator.ipow
            operand = self._exponent(value.lhs, value.rhs) if is_power else value.rhs
            value.rhs = self._operand(value.lhs, operand, self._kind(value.rhs))
        elif operation in ("binop", "inplace_binop") and value.fn in (operator.pow, operator.ipow):
            value.rhs, power = (
                self._exponent(value.lhs, value.rhs),
                self._power(value.lhs, value.rhs),
            )
            return power or value
        return value

    def _call(self, call: Call, expression: Any) -> Any:
        editor, function, operands = self._editor, call.function, call.operands
        kinds = list(map(self._kind, operands))
        if not kinds:
            return expression
        if call.is_method and isinstance(kinds[0], types.NumPyRandomGeneratorType):
            return guard_draw(editor, call, expression)
        if isinstance(function, np.ufunc):
            return self._ufunc(call, expression)
        if isinstance(target := self._kind(expression.func), types.NumberClass):
            if isinstance(kinds[0], types.Float) or self._origins[operands[0].name] != NUMPY:
                expression.args = [self._storable(operands[0], target.instance_type)]
        elif call.is_method or package_of(function) == "numpy":
            return self._of_array(call, expression) if _is_array(kinds[0]) else expression
        elif len(kinds) == 1 and function in _ROUNDINGS and isinstance(kinds[0], types.Float):
            expression.args = [editor.apply(arithmetic.integral, *operands)]
        elif function in _ROUNDINGS[2:] and kinds == [types.int64]:
            return editor.call(int, *operands)  # Numba would go by way of a float
        elif function is round and isinstance(kinds[0], types.Float):
            return self._round(*operands)
        elif function is pow and len(kinds) == 2:
            return self._power(*operands) or expression
        elif function is math.pow:
            return editor.call(arithmetic.real_power, *operands)
        elif package_of(function) == "math" and call.name in _PARTIAL:
            return editor.call(arithmetic.defined, editor.emit(expression), *operands)
        return expression

    def _ufunc(self, call: Call, expression: Any) -> Any:
        count = call.function.nin
        outputs = [*call.operands[count:], *call.keywords.values()]
        for target in (each for each in outputs if _is_array(self._kind(each))):
            inputs = zip(expression.args, map(self._kind, call.operands[:count]), strict=False)
            safe = [self._operand(target, each, kind) for each, kind in inputs]
            expression.args = [*safe, *call.operands[count:]]
        return expression

    def _of_array(self, call: Call, expression: Any) -> Any:
        editor, (array, *others) = self._editor, call.operands
        is_float = isinstance(self._kind(array).dtype, types.Float)
        if call.name == "median" and is_float and not (others or call.keywords):
            return editor.call(arrays.median, array)
        if call.name == "take_along_axis":
            return editor.call(arrays.take_along_axis, *call.operands, **call.keywords)
        if call.name == "histogram":
            if self._kind(array).dtype == types.float32:
                reason = "NumPy would find the bins in float32. Convert with astype(np.float64)."
                raise Refusal(reason, editor.loc)
            return editor.call(arrays.histogram, *call.operands, **call.keywords)
        if call.name == "clip" and len(others) == 2 and not call.keywords:
            dtypes = [getattr(kind, "dtype", kind) for kind in map(self._kind, call.operands)]
            if dtypes[0] == types.float64 and all(each in _REAL for each in dtypes):
                return editor.call(arrays.clip, *call.operands)
        elif call.name == "fill" and others:
            expression.args = [self._storable(others[0], self._kind(array))]
        elif call.name in ("argsort", "argpartition"):
            methods = map(editor.constant, [*others, *call.keywords.values()])
            if not any(each in ("stable", "mergesort") for each in methods):
                raise Refusal(
                    "NumPy and Numba put equal values in different orders. Use "
                    'np.argsort(values, kind="mergesort").',
                    editor.loc,
                )
        return expression

    def _operand(self, target: Any, operand: Any, kind: Any) -> Any:
        """An operand of an operation that writes into `target`."""
        if not (_is_array(kind) and kind.ndim):
            return operand
        editor = self._editor
        is_new = operation_of(editor.definition(operand)) in ("binop", "unary")
        shapes = (ir.Expr.getattr(each, "shape", editor.loc) for each in (target, operand))
        editor.apply(arrays.check_fit, *map(editor.emit, shapes))
        return operand if is_new else editor.apply(arrays.apart, target, operand)

    def _exponent(self, base: Any, exponent: Any) -> Any:
        kinds = self._kind(base), self._kind(exponent)
        are_whole = all(isinstance(getattr(e, "dtype", e), types.Integer) for e in kinds)
        constant = self._editor.constant(exponent)
        if (
            are_whole
            and any(map(_is_array, kinds))
            and not (type(constant) is int and constant >= 0)
        ):
            return self._editor.apply(arrays.not_negative, exponent)
        return exponent

    def _power(self, base: Any, exponent: Any) -> Any:
        """The expression for a power of two real numbers, or None for any other."""
        kinds = self._kind(base), self._kind(exponent)
        if all(isinstance(each, types.Integer) for each in kinds):
            return self._editor.call(arithmetic.integer_power, base, exponent)
        if not all(isinstance(each, types.Integer) or each == types.float64 for each in kinds):
            return None
        is_numpys = NUMPY in (self._origins[base.name], self._origins[exponent.name])
        power = arithmetic.c_pow if is_numpys else arithmetic.real_power
        return self._editor.call(power, base, exponent)

    def _round(self, number: Any, digits: Any) -> Any:
        origins = self._origins[number.name]
        if origins == EITHER:
            raise Refusal(
                "Python and NumPy round differently, and this number may be of either. Write "
                "round(float(x), digits) or np.round(x, digits).",
                self._editor.loc,
            )
        function = np.round if origins == NUMPY else arithmetic.round_decimal
        return self._editor.call(function, number, digits)

    def _storable(self, value: Any, holder: Any) -> Any:
        """A number that is about to be stored in this type of array, or to become this type."""
        holder = getattr(holder, "array_type", holder)
        wanted, given = holder.dtype if _is_array(holder) else holder, self._kind(value)
        if not (isinstance(wanted, types.Integer) and given in _REAL):
            return value
        # NumPy's own integers wrap around on their way into an unsigned type.
        wraps = given in types.integer_domain and self._origins[value.name] == NUMPY
        if np.can_cast(str(given), str(wanted)) or (wraps and wanted.minval == 0):
            return value
        return self._editor.apply(
            arithmetic.within, value, wanted.minval - 1.0, wanted.maxval + 1.0
        )


def guard_index(editor: Editor, statement: Any) -> Any:
    """Check the positions and masks that Numba's own check of bounds leaves out."""
    access = assigned_by(statement) or statement
    is_store = isinstance(access, ir.SetItem | ir.StaticSetItem)
    if not (is_store or operation_of(access) in ("getitem", "static_getitem")):
        return statement
    holder = access.target if is_store else access.value
    index = access.index if isinstance(access.index, ir.Var) else access.index_var
    if index is None:
        return statement
    if isinstance(editor.kind(holder), types.NumpyFlatType):
        index = editor.apply(arrays.flat_position, holder, index)
        if is_store:
            return ir.SetItem(holder, index, access.value, editor.loc)
        statement.value = ir.Expr.getitem(holder, index, editor.loc)
    elif _is_array(editor.kind(holder)):
        _check_masks(editor, holder, index)
    return statement


def _check_masks(editor: Editor, array: Any, index: Any) -> None:
    is_tuple = isinstance(kind := editor.kind(index), types.BaseTuple)
    parts = list(kind) if is_tuple else [kind]
    are_masks = [_is_array(each) and each.dtype == types.boolean for each in parts]
    axes = [
        each.ndim if is_mask else int(each not in (types.none, types.ellipsis))
        for each, is_mask in zip(parts, are_masks, strict=True)
    ]
    if types.ellipsis in parts:
        axes[parts.index(types.ellipsis)] = editor.kind(array).ndim - sum(axes)
    for number in (number for number, is_mask in enumerate(are_masks) if is_mask):
        item = ir.Expr.static_getitem(index, number, None, editor.loc)
        mask = editor.emit(item) if is_tuple else index
        editor.apply(arrays.check_mask, array, mask, sum(axes[:number]))


def check_stores(editor: Editor) -> None:
    """Refuse an assignment to an attribute that would cut the value down."""
    for statement in editor.statements():
        record = editor.kind(statement.target) if isinstance(statement, ir.SetAttr) else None
        if isinstance(record, types.Record):
            given = editor.typemap[statement.value.name]
            check_assignment(record.typeof(statement.attr), given, statement.loc)
        call = assigned_by(statement)
        if operation_of(call) == "call" and editor.constant(call.func) is operations.bind:
            storage, _, value = (editor.typemap[each.name] for each in call.args)
            check_assignment(storage, value, call.loc)


def guard_overflow(function_ir: Any, signatures: Any) -> None:
    """Make integers raise where they would wrap. No type changes, so none is inferred again."""
    for block in function_ir.blocks.values():
        for expression in block.find_exprs():
            key = {"binop": "fn", "inplace_binop": "immutable_fn"}.get(expression.op)
            checked = key and arithmetic.CHECKED.get(getattr(expression, key))
            if key and checked and signatures[expression].return_type == types.int64:
                setattr(expression, key, checked)
                expression.static_lhs = expression.static_rhs = ir.UNDEFINED


def _is_array(kind: Any) -> bool:
    return isinstance(kind, types.Array)
