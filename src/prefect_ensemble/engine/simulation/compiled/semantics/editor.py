"""Reading and changing a function in Numba's intermediate form, statement by statement."""

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from numba import types

from prefect_ensemble._compat.numba import build_definitions, ir

UNKNOWN = object()


class Call(NamedTuple):
    """A call of a function, or of a method, whose owner is then the first operand."""

    function: Any
    name: str
    operands: list[Any]
    keywords: dict[str, Any]
    is_method: bool


class Editor:
    def __init__(self, function_ir: Any, typemap: Any = None) -> None:
        self.ir, self.typemap = function_ir, typemap
        self.definitions = build_definitions(function_ir.blocks)
        self.loc = function_ir.loc

    def statements(self) -> Iterator[Any]:
        """In the order of the source."""
        for label in sorted(self.ir.blocks):
            yield from self.ir.blocks[label].body

    def rewrite(self, change: Callable[[Any], Any]) -> bool:
        """Replace each statement with what `change` returns, after whatever that has emitted.

        Returns whether anything was emitted.
        """
        has_grown = False
        for _, block in sorted(self.ir.blocks.items()):
            self._scope, statements, block.body = block.scope, block.body, []
            self._body = block.body
            for statement in statements:
                self.loc = statement.loc
                block.body.append(change(statement))
            has_grown |= len(block.body) > len(statements)
        self.definitions = self.ir._definitions = build_definitions(self.ir.blocks)
        return has_grown

    def variable(self, name: str) -> Any:
        return self._scope.get_or_define(name, self.loc)

    def temporary(self) -> Any:
        return self._scope.redefine("$translated", self.loc)

    def emit(self, value: Any, target: Any = None) -> Any:
        """Assign an expression before the present statement. Returns its variable."""
        target = target or self.temporary()
        self._body.append(ir.Assign(value, target, self.loc))
        return target

    def call(self, function: Any, *arguments: Any, **keywords: Any) -> Any:
        """The expression for a call. An argument that is not a variable is a constant."""
        given = [self.as_variable(each) for each in arguments]
        named = [(name, self.as_variable(each)) for name, each in keywords.items()]
        return ir.Expr.call(self.as_variable(function), given, named, self.loc)

    def apply(self, function: Any, *arguments: Any, **keywords: Any) -> Any:
        """Emit a call. Returns the variable of its result."""
        return self.emit(self.call(function, *arguments, **keywords))

    def as_variable(self, value: Any) -> Any:
        return value if isinstance(value, ir.Var) else self.emit(ir.Global("_", value, self.loc))

    def roots(self, variable: Any, passed: set[str] | None = None) -> list[Any]:
        """What a variable may stand for, through any number of copies."""
        passed = set() if passed is None else passed
        if variable.name in passed:
            return []
        passed.add(variable.name)
        return [
            root
            for each in self.definitions.get(variable.name, ())
            for root in (self.roots(each, passed) if isinstance(each, ir.Var) else [each])
        ]

    def definition(self, variable: Any) -> Any:
        """None if it has several."""
        roots = self.roots(variable)
        return roots[0] if len(roots) == 1 else None

    def constant(self, value: Any) -> Any:
        """The value of a variable or an expression, or UNKNOWN if only running can tell."""
        value = self.definition(value) if isinstance(value, ir.Var) else value
        if isinstance(value, ir.Const | ir.Global | ir.FreeVar):
            return value.value
        owner = self.constant(value.value) if operation_of(value) == "getattr" else None
        is_namespace = isinstance(owner, ModuleType | type)
        return getattr(owner, value.attr, UNKNOWN) if is_namespace else UNKNOWN

    def called(self, call: Any) -> Call:
        function, found = self.constant(call.func), self.definition(call.func)
        kind = self.kind(call.func) if self.typemap and function is UNKNOWN else None
        if isinstance(kind, types.Function):
            function = kind.typing_key  # it may have been handed in
        if function is UNKNOWN and operation_of(found) == "getattr":
            return Call(function, found.attr, [found.value, *call.args], dict(call.kws), True)
        name = getattr(function, "__name__", "")
        return Call(function, name, list(call.args), dict(call.kws), False)

    def kind(self, variable: Any) -> Any:
        kind = types.unliteral(self.typemap[variable.name])
        return kind.type if isinstance(kind, types.Optional) else kind


def assigned_by(statement: Any) -> Any:
    """What a statement assigns to a variable, if it does."""
    return statement.value if isinstance(statement, ir.Assign) else None


def variables_in(value: Any) -> list[Any]:
    """Those that an expression reads."""
    if isinstance(value, ir.Var):
        return [value]
    return list(value.list_vars()) if operation_of(value) else []


def operation_of(value: Any) -> str | None:
    return value.op if isinstance(value, ir.Expr) else None


def package_of(function: Any) -> str:
    owner = getattr(function, "__module__", None) or type(function).__module__
    return str(owner).partition(".")[0]
