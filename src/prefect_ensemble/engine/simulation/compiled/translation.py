"""Compiling a process's unchanged methods, with the member's record in the place of `self`.

No source is rewritten. One pass over Numba's own reading of the bytecode points each `self.name` at
a field, a method or a constant. A second, once types are known, applies Python's `semantics`. A
third notes what the function does to arrays.
"""

import contextlib
import functools
import inspect
import random
from collections.abc import Sequence
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numba
import numpy as np

from prefect_ensemble._compat.numba import (
    Pipeline,
    function_made_by,
    infer_types_again,
    ir,
    run_frontend,
)
from prefect_ensemble._compat.numba_cache import declared_signatures
from prefect_ensemble.engine.simulation.compiled import operations
from prefect_ensemble.engine.simulation.compiled.loop import Loop
from prefect_ensemble.engine.simulation.compiled.refusals import Refusal, explain
from prefect_ensemble.engine.simulation.compiled.semantics import guards, promotion, unbound
from prefect_ensemble.engine.simulation.compiled.semantics.editor import Editor
from prefect_ensemble.engine.simulation.compiled.semantics.program import Program
from prefect_ensemble.engine.simulation.compiled.semantics.sharing import Outline, Sharing
from prefect_ensemble.engine.simulation.records import Address, key_of
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.model.machine_code.sources import Sources, undecorated
from prefect_ensemble.model.variables import Group

_SELF, _SUPER = object(), object()


class Translator:
    """Makes the compiled form of each function of one model."""

    def __init__(self, spec: SimulationSpec, loop: Loop, sources: Sources) -> None:
        self.spec, self.fields, self.sources, self._loop = spec, loop.fields, sources, loop
        self.failures: list[str] = []
        """The innermost comes first, as a caller fails only after the function that it calls."""
        self.names = {key_of(address, self.fields): address[1] for address in self.fields}
        """The attribute in each field."""
        self.scalars = {key for key in self.names if not loop.dtype[key].shape}
        self.sharing = Sharing(self.names)
        self._compiled: dict[tuple[Any, ...], Any] = {}
        self.functions = {name: self(*each) for name, each in loop.functions.items()}
        """What the loop's text calls."""

    def __call__(
        self, function: FunctionType, process: int = 0, own: int | None = None, jitted: Any = None
    ) -> Any:
        """`own` is the number of the argument that is `self`, an instance of that process.

        `jitted` is the user's own Numba function that the call comes from, if any.
        """
        jitted = self.sources.jitted.get(function, jitted)
        key = (function, process, own, jitted)
        if key not in self._compiled:
            copy: Any = FunctionType(
                function.__code__,
                function.__globals__,
                function.__name__,
                function.__defaults__,
                function.__closure__,
            )
            copy.__kwdefaults__ = function.__kwdefaults__
            copy.scope = _Scope(self, process, own, jitted)
            options: Any = {"boundscheck": True, "forceinline": True, "no_cpython_wrapper": True}
            if jitted:
                options["error_model"] = jitted.targetoptions.get("error_model", "python")
            declared = declared_signatures(jitted) if function in self.sources.jitted else None
            self._compiled[key] = numba.njit(declared, pipeline_class=_Compiler, **options)(copy)
        return self._compiled[key]

    @functools.cached_property
    def program(self) -> Program:
        editors: dict[Any, Editor] = {}
        read = 0
        while read < len(self._compiled):  # reading one function adds those that it calls
            function, read = list(self._compiled.values())[read].py_func, read + 1
            with contextlib.suppress(Exception):  # compiling it reports the fault
                editor = Editor(run_frontend(function, inline_closures=True))
                _Rewriter(editor, function).run()
                editors[function] = editor
        return Program(editors, self._given(), self._stages()["initialize"])

    def check_sharing(self, record: Any, context: Any) -> None:
        """Compile the stages for arguments of these types, and see that they share no arrays."""
        for name in (name for names in self._loop.stages.values() for name in names):
            self.functions[name].compile((record, context))
        try:
            self.sharing.check(self._stages(), (self._loop.keys[n] for n in self._loop.forced))
        except Refusal as refusal:
            self.failures.append(explain(refusal, refusal.loc.function))
            raise

    def _stages(self) -> dict[str, Sequence[Any]]:
        stages = self._loop.stages.items()
        return {stage: [self.functions[each].py_func for each in names] for stage, names in stages}

    def _given(self) -> dict[str, Any]:
        """The fields that hold a value before `initialize`, with their classes' defaults."""
        spec, given = self.spec, {}
        set_by_study = {spec.addresses[name] for name in (*spec.model.parameters, *spec.inputs)}
        for address in self.fields:
            default = getattr(spec.classes[address[0]], address[1], None)
            if address in set_by_study or isinstance(default, int | float | complex | np.ndarray):
                given[key_of(address, self.fields)] = default
        return given


class _Scope(NamedTuple):
    translator: Translator
    process: int
    own: int | None
    jitted: Any
    """Numba runs such a function in the plain model too, so it keeps Numba's ways."""


class _Known(NamedTuple):
    """A value that is known while compiling."""

    value: Any
    takes_self: bool = False


class _Rewriter:
    def __init__(self, editor: Editor, function: Any) -> None:
        self._editor, self._function = editor, function
        self._call, self._named = editor.call, editor.emit
        self._translator, self._process, self._own, self._jitted = function.scope
        self._spec, self._fields = self._translator.spec, self._translator.fields
        self._class = self._spec.classes[self._process]

    @property
    def _loc(self) -> Any:
        return self._editor.loc

    def run(self) -> None:
        self._editor.rewrite(self._statement)

    def _statement(self, statement: Any) -> Any:
        if isinstance(statement, ir.Assign):
            return ir.Assign(self._value(statement.value), statement.target, self._loc)
        if isinstance(statement, ir.SetAttr) and self._meaning(statement.target) is _SELF:
            return self._store(statement.attr, statement.value)
        return statement

    def _value(self, value: Any) -> Any:
        meaning, operation = self._meaning(value), getattr(value, "op", None)
        if meaning is _SUPER or (isinstance(meaning, _Known) and meaning.value is super):
            return ir.Const(None, self._loc)
        if isinstance(meaning, _Known) and not isinstance(value, ir.Var):
            return self._constant(meaning, value)
        if operation == "getattr" and self._meaning(value.value) is _SELF:
            return self._load_own(value.attr)
        if operation == "make_function":  # one that could not be written out in its caller
            function = function_made_by(value, self._editor.ir)
            return ir.Global("function", self._translator(function, jitted=self._jitted), self._loc)
        return self._redirected(value) if operation == "call" else value

    def _redirected(self, call: Any) -> Any:
        callee, meanings = self._meaning(call.func), list(map(self._meaning, call.args))
        if self._is_translated(callee):
            arguments = [self._self(), *call.args] if callee.takes_self else call.args
            meanings = [_SELF] * callee.takes_self + meanings
            own = next((n for n, each in enumerate(meanings) if each is _SELF), None)
            translated = self._translator(callee.value, self._process, own, self._jitted)
            function = self._editor.as_variable(translated)
            return ir.Expr.call(function, arguments, call.kws, self._loc, vararg=call.vararg)
        called: Any = callee.value if isinstance(callee, _Known) else None
        # Numba would answer hasattr(self, ...) and its kin for the record, with other names in it.
        if isinstance(called, BuiltinFunctionType) and any(each is _SELF for each in meanings):
            raise Refusal("self can be passed only to your own functions.", self._loc)
        return call

    def _constant(self, known: _Known, original: Any) -> Any:
        value = known.value
        if isinstance(getattr(value, "__self__", None), np.random.RandomState | random.Random):
            raise Refusal("A global generator has no seed there. Draw from ctx.rng.", self._loc)
        if self._is_translated(known):
            return ir.Global("function", self._translator(value, jitted=self._jitted), self._loc)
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
            return self._meaning(self._editor.definition(value))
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
        return ir.Assign(call, self._editor.temporary(), self._loc)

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
        return self._editor.variable(self._editor.ir.arg_names[self._own])


class _Compiler(Pipeline):
    def before_typing(self, state: Any) -> None:
        editor, function = Editor(state.func_ir), state.func_id.func
        _Rewriter(editor, function).run()
        if not function.scope.jitted:
            unbound.guard_locals(editor)

    def after_typing(self, state: Any) -> None:
        function, editor = state.func_id.func, Editor(state.func_ir, state.typemap)
        if function.scope.jitted:
            if editor.rewrite(functools.partial(guards.guard_index, editor)):
                infer_types_again(state)
            return
        translator = function.scope.translator
        origins = translator.program.trace(function, editor)
        conversions = promotion.Promotion(origins)
        while conversions.convert_next(editor):
            editor.typemap = infer_types_again(state)
        guards.check_stores(editor)
        promotion.refuse_widening(editor, translator.program.loaded, state.return_type)
        doubtful = {key: translator.names[key] for key in translator.program.doubtful}
        if editor.rewrite(guards.Guards(editor, origins, doubtful).guard):
            infer_types_again(state)
        guards.guard_overflow(state.func_ir, state.calltypes)

    def before_lowering(self, state: Any) -> None:
        outline = Outline(Editor(state.func_ir, state.typemap))
        state.func_id.func.scope.translator.sharing.add(outline)

    def compile_extra(self, function: Any) -> Any:
        try:
            return super().compile_extra(function)  # type: ignore[no-untyped-call]
        except Exception as error:
            function.scope.translator.failures.append(explain(error, function))
            raise
