"""Modules that this process has imported, which may differ from their files by now."""

import ast
import copy
import functools
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from prefect_ensemble._compat.python import parse
from prefect_ensemble.changes.reach import Reach
from prefect_ensemble.changes.source import is_compiled_from, text_digest
from prefect_ensemble.errors import InputError
from prefect_ensemble.model.bytecode import names_in
from prefect_ensemble.model.code import IMPORTER, Code, Source, edited_lately
from prefect_ensemble.model.places import text_at_import

_PLAIN = (bool, int, float, complex, str, type(None))
_ABSENT = object()
_EMPTY = ("[]", "{}", "()")
_MUTATORS = {"append", "extend", "insert", "pop", "remove", "clear", "update", "setdefault"}
Values = dict[str, Any]


def as_imported(code: Code, roots: Iterable[object]) -> Code:
    """Return the code of a model that was given as an object, as this process has it.

    Constants that differ from the file travel with it, so that workers and the fingerprint agree
    with this process. Code that differs is refused, since its text is no longer to be had.
    """
    functions = Reach(roots).of_type(FunctionType)
    used = {name for each in functions for name in (each.__name__, *names_in(each.__code__))}
    modules = dict(code.modules)
    for name, source in modules.items():
        module = sys.modules.get(name)
        if module and Path(source.path).is_file():
            _refuse_if_stale(module, source, functions)
            tree = parsed(source.text)
            functions_used = [each for each in _functions_in(tree) if each.name in used]
            # What the module changes is its state, unless the model uses it and never changes it.
            state = (assigned_in(tree) - used).union(*map(assigned_in, functions_used))
            constants = changed_constants(module, tree, _written, state)
            modules[name] = replace(source, constants=tuple(constants))
    return replace(code, modules=modules)


def changed_constants(
    module: ModuleType,
    tree: ast.Module,
    evaluate: Callable[[list[ast.stmt], Values], Values],
    state: frozenset[str],
) -> Iterator[tuple[str, object]]:
    """Yield the constants whose live value differs from the one that `evaluate` finds."""
    own: Values = {"__package__": module.__package__, "__builtins__": {}}
    scopes = {"": evaluate(tree.body, own)}
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            scopes[f"{node.name}."] = evaluate(node.body, own | scopes[""])
    for prefix, values in scopes.items():
        namespace = getattr(vars(module).get(prefix[:-1]) if prefix else module, "__dict__", {})
        for name, written in sorted(values.items()):
            live = namespace.get(name, _ABSENT)
            # An empty container is there to be filled, as a cache is.
            is_setting = name not in state and _is_plain(written) and repr(written) not in _EMPTY
            if is_setting and name[:2] != "__" and _is_plain(live) and repr(live) != repr(written):
                yield prefix + name, copy.deepcopy(live)


parsed = functools.lru_cache(maxsize=256)(parse)


def _written(statements: list[ast.stmt], outer: Values) -> Values:
    """Return the values that a module's text gives its names, where that needs no call."""
    known = dict(outer)
    assigned: set[str] = set()
    for statement in statements:
        names = names_assigned(statement)
        assigned |= names
        try:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                known |= (imported := _imported(statement, outer["__package__"]))
                assigned |= imported.keys()
            elif names:
                _assign(statement, known)
        except Exception:
            known = {name: value for name, value in known.items() if name not in names}
    return {name: known[name] for name in assigned & known.keys()}


def names_assigned(statement: ast.stmt) -> set[str]:
    return {_first_name(each) for each in _targets(statement)}


def _targets(statement: ast.stmt) -> Iterator[ast.expr]:
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign) and statement.value:
        for node in ast.walk(statement):
            if isinstance(node, ast.Name | ast.Subscript | ast.Attribute):
                yield from [node] if isinstance(node.ctx, ast.Store) else []


def _assign(statement: Any, known: Values) -> None:
    if isinstance(statement, ast.AnnAssign) and statement.value:
        statement = ast.copy_location(ast.Assign([statement.target], statement.value), statement)
    nodes = list(ast.walk(statement))[1:]
    changed = [n for n in _targets(statement) if not isinstance(n, ast.Name)]
    changed += [statement.target] if isinstance(statement, ast.AugAssign) else []
    is_inert = all(_is_plain(known[_first_name(each)]) for each in changed)
    if not is_inert or any(isinstance(node, ast.Call) for node in nodes):
        raise ValueError("it may do anything")
    exec(compile(ast.Module([statement], []), "", "exec"), known)


def _imported(statement: ast.Import | ast.ImportFrom, package: str | None) -> Values:
    """Modules and copies of plain values, from what this process has imported already."""
    found = {}
    for alias in statement.names:
        if isinstance(statement, ast.Import):
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            found[alias.asname or name] = sys.modules.get(name, _ABSENT)
            continue
        name = "." * statement.level + (statement.module or "")
        theirs = vars(sys.modules[importlib.util.resolve_name(name, package)])
        names = [key for key in theirs if key[0] != "_"] if alias.name == "*" else [alias.name]
        found |= {alias.asname or key: theirs.get(key, _ABSENT) for key in names}
    plain = {name: copy.deepcopy(value) for name, value in found.items() if _is_plain(value)}
    return plain | {name: each for name, each in found.items() if isinstance(each, ModuleType)}


@functools.lru_cache(maxsize=256)
def _functions_in(tree: ast.AST) -> list[ast.FunctionDef]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]


@functools.lru_cache(maxsize=4096)
def assigned_in(tree: ast.AST) -> frozenset[str]:
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Global():
                names.update(node.names)
            case ast.Subscript(ctx=ast.Store() | ast.Del()):
                names.add(last_name(node.value))
            case ast.Attribute(ctx=ast.Store()) if last_name(node.value) != "self":
                names.add(node.attr)
            case ast.Attribute() if node.attr in _MUTATORS:
                names.add(last_name(node.value))
    return frozenset(names)


def _first_name(node: ast.expr) -> str:
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return getattr(node, "id", "")


def last_name(node: ast.expr) -> str:
    """Return the last name in an expression, such as `b` for `a.b[0]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _is_plain(value: object, depth: int = 5) -> bool:
    if isinstance(value, dict | list | tuple) and type(value).__module__ == "builtins" and depth:
        items = value.items() if isinstance(value, dict) else value
        return all(_is_plain(each, depth - 1) for each in items)
    return type(value) in _PLAIN or isinstance(value, np.number)


def _refuse_if_stale(module: ModuleType, source: Source, used: list[FunctionType]) -> None:
    # Other loaders, such as pytest's, rewrite what they compile.
    is_plain = type(module.__loader__) in (importlib.machinery.SourceFileLoader, type(IMPORTER))
    if not (is_plain and edited_lately(source.path)):
        return
    codes = [each.__code__ for each in used if each.__code__.co_filename == source.path]
    stale = [code.co_qualname for code in codes if not is_compiled_from(code, source.text)]
    if stale or text_digest(text_at_import(module) or source.text) != text_digest(source.text):
        raise InputError(
            f"{source.path} has been edited since it was imported, so {next(iter(stale), 'it')} "
            "would run in its old form. Reload the module or restart Python; or name the "
            "model as 'file.py:name', which always reads the file."
        )
