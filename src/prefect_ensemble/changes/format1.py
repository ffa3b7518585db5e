"""The fingerprint as the first release took it. This file is frozen.

A store with no record of watched files was made by these rules, which overlook much. It is compared
by them once, and that run gives it today's fingerprint.
"""

import ast
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from types import FunctionType
from typing import Any

from prefect_ensemble.changes.fingerprint import Declaration
from prefect_ensemble.changes.imported import (
    Values,
    assigned_in,
    changed_constants,
    names_assigned,
    parsed,
)
from prefect_ensemble.changes.objects import ObjectWalk
from prefect_ensemble.format import Fingerprint, Kind, Part
from prefect_ensemble.model.code import Code

_ARITHMETIC = (
    *(ast.Constant, ast.Name, ast.Load, ast.Store, ast.Tuple, ast.List, ast.Dict),
    *(ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop),
)


def in_format_1(
    now: Fingerprint, declaration: Declaration, fixed: Mapping[str, object], recorded: Fingerprint
) -> Fingerprint:
    """Translate a study's fingerprint, so that it can be compared with the `recorded` one."""
    today = declaration.fingerprint()
    parts = {part: each for part, each in now.items() if part not in today.parts}
    parts |= declaration.describe(_Walk(), _with_constants).parts
    for name, value in fixed.items():
        if Part(Kind.PARAMETER, name) in parts:
            parts[Part(Kind.PARAMETER, name)] = _Walk().digest(value)
    # That release found fewer of the modules and libraries, and finding one is no change.
    libraries = {Part(Kind.VERSION, name) for name in today.code.libraries}
    return {
        part: each
        for part, each in parts.items()
        if part in recorded or not (part.kind is Kind.MODULE or part in libraries)
    }


class _Walk(ObjectWalk):
    _global_loads = ("LOAD_GLOBAL",)

    def _extras(self, value: Any) -> None:
        return None

    def _outline(self, value: Any) -> str | None:
        return self._literal(value)

    def _class_body(self, value: type, body: dict[str, Any]) -> dict[str, Any]:
        return body

    def _function_attributes(self, function: FunctionType) -> dict[str, Any]:
        return {}


def _with_constants(code: Code, roots: Iterable[object]) -> Code:
    modules = dict(code.modules)
    for name, source in modules.items():
        if (module := sys.modules.get(name)) and Path(source.path).is_file():
            tree = parsed(source.text)
            constants = changed_constants(module, tree, _arithmetic, assigned_in(tree))
            modules[name] = replace(source, constants=tuple(constants))
    return replace(code, modules=modules)


def _arithmetic(statements: list[ast.stmt], outer: Values) -> Values:
    """Return the values that plain arithmetic assigns to plain names."""
    known, assigned = dict(outer), set[str]()
    for statement in statements:
        if names := names_assigned(statement):
            assigned |= names
            try:
                _assign(statement, known)
            except Exception:
                known = {name: value for name, value in known.items() if name not in names}
    return {name: known[name] for name in assigned & known.keys()}


def _assign(statement: Any, known: Values) -> None:
    if isinstance(statement, ast.AnnAssign) and statement.value:
        statement = ast.copy_location(ast.Assign([statement.target], statement.value), statement)
    is_arithmetic = all(isinstance(node, _ARITHMETIC) for node in list(ast.walk(statement))[1:])
    if not (is_arithmetic and isinstance(statement.targets[0], ast.Name)):
        raise ValueError("it may do anything")
    exec(compile(ast.Module([statement], []), "", "exec"), known)
