"""Compiling a process's unchanged methods, with the member's record in the place of `self`.

No source is rewritten. One pass over Numba's own reading of the bytecode points each `self.name` at
a field, a method or a constant. A second, once types are known, lets nothing be lost in silence: it
refuses assignments that would cut a value down, and makes integers raise where they would wrap.
"""

import inspect
import operator
import random
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numba
import numpy as np

from prefect_ensemble._compat.numba import (
    FunctionPass,
    Pipeline,
    build_definitions,
    ir,
    register_pass,
)
from prefect_ensemble.engine.simulation.compiled import operations
from prefect_ensemble.engine.simulation.compiled.refusals import (
    Refusal,
    check_assignment,
    explain,
)
from prefect_ensemble.engine.simulation.records import Address, Fields, key_of
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.model.machine_code.sources import Sources, undecorated
from prefect_ensemble.model.variables import Group

_POWERS = {operator.pow: operations.power, operator.ipow: operations.power_in_place}
_SELF, _SUPER = object(), object()


class Translator:
    """Makes the compiled form of each function of one model."""

    def __init__(self, spec: SimulationSpec, fields: Fields, sources: Sources) -> None:
        self.spec, self.fields, self.sources = spec, fields, sources
        self.failures: list[str] = []
        """The innermost comes first, as a caller fails only after the function that it calls."""
        self._compiled: dict[tuple[Any, ...], Any] = {}

    def __call__(self, function: FunctionType, process: int = 0, own: int | None = None) -> Any:
        """`own` is the number of the argument that is `self`, an instance of that process."""
        key = (function, process, own)
        if key not in self._compiled:
            copy: Any = FunctionType(
                function.__code__,
                function.__globals__,
                function.__name__,
                function.__defaults__,
                function.__closure__,
            )
            copy.__kwdefaults__, copy.scope = function.__kwdefaults__, _Scope(self, process, own)
            options: Any = {"boundscheck": True, "forceinline": True, "no_cpython_wrapper": True}
            self._compiled[key] = numba.njit(copy, pipeline_class=_Compiler, **options)
        return self._compiled[key]


class _Scope(NamedTuple):
    translator: Translator
    process: int
    own: int | None


class _Known(NamedTuple):
    """A value that is known while compiling."""

    value: Any
    takes_self: bool = False


class _Rewriter:
    def __init__(self, function_ir: Any, function: Any) -> None:
        self._ir, self._function = function_ir, function
        self._translator, self._process, self._own = function.scope
        self._spec, self._fields = self._translator.spec, self._translator.fields
        self._class = self._spec.classes[self._process]
        self._definitions = build_definitions(function_ir.blocks)

    def run(self) -> None:
        for block in self._ir.blocks.values():
            self._scope, statements, block.body = block.scope, block.body, []
            self._body = block.body
            for statement in statements:
                self._loc = statement.loc
                if isinstance(statement, ir.Assign):
                    statement = ir.Assign(self._value(statement.value), statement.target, self._loc)
                elif isinstance(statement, ir.SetAttr) and self._meaning(statement.target) is _SELF:
                    statement = self._store(statement.attr, statement.value)
                block.body.append(statement)
        self._ir._definitions = build_definitions(self._ir.blocks)

    def _value(self, value: Any) -> Any:
        meaning, operation = self._meaning(value), getattr(value, "op", None)
        if meaning is _SUPER or (isinstance(meaning, _Known) and meaning.value is super):
            return ir.Const(None, self._loc)
        if isinstance(meaning, _Known) and not isinstance(value, ir.Var):
            return self._constant(meaning, value)
        if operation == "getattr" and self._meaning(value.value) is _SELF:
            return self._load_own(value.attr)
        if operation in ("binop", "inplace_binop") and value.fn in _POWERS:
            return self._call(_POWERS[value.fn], value.lhs, value.rhs)
        return self._redirected(value) if operation == "call" else value

    def _redirected(self, call: Any) -> Any:
        callee, meanings = self._meaning(call.func), list(map(self._meaning, call.args))
        if self._is_translated(callee):
            arguments = [self._self(), *call.args] if callee.takes_self else call.args
            meanings = [_SELF] * callee.takes_self + meanings
            own = next((n for n, each in enumerate(meanings) if each is _SELF), None)
            function = self._global(self._translator(callee.value, self._process, own))
            return ir.Expr.call(function, arguments, call.kws, self._loc, vararg=call.vararg)
        called: Any = callee.value if isinstance(callee, _Known) else None
        # Numba would answer hasattr(self, ...) and its kin for the record, with other names in it.
        if isinstance(called, BuiltinFunctionType) and any(each is _SELF for each in meanings):
            raise Refusal("self can be passed only to your own functions.", self._loc)
        has_one_argument = len(call.args) == 1 and not (call.kws or call.vararg)
        if has_one_argument and any(called is each for each in operations.ROUNDINGS):
            return self._call(called, self._named(self._call(operations.roundable, *call.args)))
        return call

    def _constant(self, known: _Known, original: Any) -> Any:
        value = known.value
        if isinstance(getattr(value, "__self__", None), np.random.RandomState | random.Random):
            raise Refusal("A global generator has no seed there. Draw from ctx.rng.", self._loc)
        if self._is_translated(known):
            return ir.Global("function", self._translator(value), self._loc)
        owner = self._meaning(original.value) if isinstance(original, ir.Expr) else None
        is_of_process = isinstance(owner, _Known) and hasattr(owner.value, "_variables")
        if owner is _SELF or owner is _SUPER or is_of_process:
            return ir.Global(original.attr, value, self._loc)
        # A process class is of use only for its attributes, which have been looked up.
        return ir.Const(None, self._loc) if hasattr(value, "_variables") else original

    def _is_translated(self, known: Any) -> bool:
        if not (isinstance(known, _Known) and isinstance(known.value, FunctionType)):
            return False
        return known.takes_self or self._translator.sources.is_users(known.value)

    def _meaning(self, value: Any) -> Any:
        """_SELF, _SUPER, a _Known, or None for what only running can tell."""
        if isinstance(value, ir.Var):
            roots = self._roots(value, set())
            return self._meaning(roots[0]) if len(roots) == 1 else None
        if isinstance(value, ir.Arg):
            return _SELF if value.index == self._own else None
        if isinstance(value, ir.Global | ir.FreeVar):
            return _Known(undecorated(value.value))
        operation = getattr(value, "op", None)
        if operation == "call":
            callee = self._meaning(value.func)
            return _SUPER if isinstance(callee, _Known) and callee.value is super else None
        return (
            self._attribute(self._meaning(value.value), value.attr)
            if operation == "getattr"
            else None
        )

    def _attribute(self, owner: Any, name: str) -> _Known | None:
        if isinstance(owner, _Known):
            has_it = isinstance(owner.value, ModuleType | type) and hasattr(owner.value, name)
            return _Known(undecorated(getattr(owner.value, name))) if has_it else None
        classes = list(self._class.__mro__)
        if owner is _SUPER:
            own = inspect.getclosurevars(self._function).nonlocals["__class__"]
            classes = classes[classes.index(own) + 1 :]
        elif owner is not _SELF or (self._process, name) in self._fields:
            return None
        for found in (vars(each)[name] for each in classes if name in vars(each)):
            if isinstance(found, property) or name in self._class._references:
                return None
            return _Known(undecorated(found), takes_self=isinstance(found, FunctionType))
        return None

    def _roots(self, variable: Any, passed: set[str]) -> list[Any]:
        """What a variable may stand for, through any number of copies."""
        if variable.name in passed:
            return []
        passed.add(variable.name)
        return [
            root
            for each in self._definitions.get(variable.name, ())
            for root in (self._roots(each, passed) if isinstance(each, ir.Var) else [each])
        ]

    def _load_own(self, name: str) -> Any:
        for reader, attribute, sources in self._spec.links:
            if (reader, attribute) == (self._process, name):
                if not isinstance(self._class._references[name], Group):
                    return self._load(sources[0])
                items = [self._named(self._load(source)) for source in sources]
                return ir.Expr.build_tuple(items, self._loc)
        return self._load((self._process, name))

    def _load(self, address: Address) -> Any:
        process, name = address
        found = inspect.getattr_static(self._spec.classes[process], name, None)
        if isinstance(found, property):
            return self._call(self._translator(undecorated(found), process, 0), self._self())
        key = self._key(address)
        if self._fields[address].shape:
            return self._call(operations.held, *self._array(key))
        return ir.Expr.getattr(self._self(), key, self._loc)

    def _store(self, name: str, value: Any) -> Any:
        key = self._key((self._process, name))
        if not self._fields[self._process, name].shape:
            return ir.SetAttr(self._self(), key, value, self._loc)
        call = self._call(operations.bind, *self._array(key), value)
        return ir.Assign(call, self._scope.make_temp(self._loc), self._loc)

    def _key(self, address: Address) -> str:
        if address not in self._fields:
            raise Refusal(
                f"'{address[1]}' must hold a number or a NumPy array of numbers, and get its "
                "first value in initialize.",
                self._loc,
            )
        return key_of(address, self._fields)

    def _array(self, key: str) -> list[Any]:
        names = (key, f"{key}_slot")
        return [self._named(ir.Expr.getattr(self._self(), name, self._loc)) for name in names]

    def _self(self) -> Any:
        return self._scope.get_or_define(self._ir.arg_names[self._own], self._loc)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return ir.Expr.call(self._global(function), list(arguments), (), self._loc)

    def _global(self, value: Any) -> Any:
        return self._named(ir.Global("function", value, self._loc))

    def _named(self, value: Any) -> Any:
        variable = self._scope.redefine("$translated", self._loc)
        self._body.append(ir.Assign(value, variable, self._loc))
        return variable


@register_pass(mutates_CFG=False, analysis_only=False)
class _PointAtRecord(FunctionPass):
    _name = "prefect_ensemble_point_at_record"

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def run_pass(self, state: Any) -> bool:
        _Rewriter(state.func_ir, state.func_id.func).run()
        return True


@register_pass(mutates_CFG=False, analysis_only=False)
class _GuardValues(FunctionPass):
    _name = "prefect_ensemble_guard_values"

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def run_pass(self, state: Any) -> bool:
        kind_of = state.typemap
        for block in state.func_ir.blocks.values():
            for store in block.find_insts(ir.SetAttr):
                if isinstance(record := kind_of[store.target.name], numba.types.Record):
                    check_assignment(
                        record.typeof(store.attr), kind_of[store.value.name], store.loc
                    )
            for call in block.find_exprs("call"):
                if getattr(kind_of[call.func.name], "typing_key", None) is operations.bind:
                    storage, _, value = (kind_of[each.name] for each in call.args)
                    check_assignment(storage, value, call.loc)
            for expression in block.find_exprs():
                if expression.op in ("binop", "inplace_binop"):
                    _guard_overflow(expression, state.calltypes[expression])
        return True


def _guard_overflow(expression: Any, signature: Any) -> None:
    """Only now, as it would slow compiling down to make a call of every sum of floats."""
    key = "fn" if expression.op == "binop" else "immutable_fn"
    checked = operations.CHECKED.get(getattr(expression, key))
    if checked and signature.return_type == numba.int64:
        setattr(expression, key, checked)
        expression.static_lhs = expression.static_rhs = ir.UNDEFINED


class _Compiler(Pipeline):
    before_typing, after_typing = _PointAtRecord, _GuardValues

    def compile_extra(self, function: Any) -> Any:
        try:
            return super().compile_extra(function)  # type: ignore[no-untyped-call]
        except Exception as error:
            function.scope.translator.failures.append(explain(error, function))
            raise
