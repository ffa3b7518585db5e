"""Modules that this process has imported, which may differ from their files by now."""

import ast
import contextlib
import copy
import functools
import importlib.machinery
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np

from prefect_ensemble.errors import InputError
from prefect_ensemble.model.code import IMPORTER, Code, Source, edited_lately

_PLAIN = (bool, int, float, complex, str, type(None))
_ARITHMETIC = (
    *(ast.Constant, ast.Name, ast.Load, ast.Tuple, ast.List, ast.Dict),
    *(ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop),
)
_ABSENT = object()
_MUTATORS = {"append", "extend", "insert", "pop", "remove", "clear", "update", "setdefault"}


def as_imported(code: Code) -> Code:
    """The code of a model that was given as an object, as this process has it.

    Constants that differ from the file travel with it, so that workers and the fingerprint agree
    with this process. A function that differs is refused, since its text is no longer to be had.
    """
    modules = dict(code.modules)
    for name, source in modules.items():
        module = sys.modules.get(name)
        if module and Path(source.path).is_file():
            _refuse_if_stale(module, source)
            modules[name] = replace(source, constants=tuple(_changed_constants(module, source)))
    return replace(code, modules=modules)


def _changed_constants(module: ModuleType, source: Source) -> Iterator[tuple[str, object]]:
    for name, written in _settings_in(source.text):
        owner, _, attribute = name.rpartition(".")
        namespace = getattr(vars(module).get(owner), "__dict__", {}) if owner else vars(module)
        live = namespace.get(attribute, _ABSENT)
        if _is_plain(live) and repr(live) != written:
            yield name, copy.deepcopy(live)


@functools.lru_cache(maxsize=256)
def _settings_in(text: bytes) -> list[tuple[str, str]]:
    """The constants of a module, and as `Class.name` those of its classes, each with its repr."""
    tree = ast.parse(text)
    state, scopes = _assigned_by_functions(tree), {"": _written(tree.body, {})}
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            scopes[f"{node.name}."] = _written(node.body, scopes[""])
    return [
        (prefix + name, repr(value))
        for prefix, values in scopes.items()
        for name, value in sorted(values.items())
        # An empty container is there to be filled, as a cache is.
        if name not in state and not name.startswith("__") and (value or type(value) in _PLAIN)
    ]


def _written(statements: list[ast.stmt], outer: dict[str, object]) -> dict[str, object]:
    """The values that follow from the text alone: literals, and arithmetic on them."""
    values: dict[str, object] = {}
    for statement in statements:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            if not isinstance(target, ast.Name):
                continue
            known = outer | values | {"__builtins__": {}}
            values.pop(target.id, None)
            if all(isinstance(node, _ARITHMETIC) for node in ast.walk(statement.value)):
                with contextlib.suppress(Exception):
                    expression = compile(ast.Expression(statement.value), "", "eval")
                    values[target.id] = eval(expression, known)
    return values


def _assigned_by_functions(tree: ast.Module) -> set[str]:
    """What the module's own code changes is its state, not a setting."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Global():
                names.update(node.names)
            case ast.Subscript(ctx=ast.Store() | ast.Del()):
                names.add(_last_name(node.value))
            case ast.Attribute(ctx=ast.Store()) if _last_name(node.value) != "self":
                names.add(node.attr)
            case ast.Attribute() if node.attr in _MUTATORS:
                names.add(_last_name(node.value))
    return names


def _last_name(node: ast.expr) -> str:
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _is_plain(value: object, depth: int = 5) -> bool:
    if isinstance(value, dict | list | tuple) and type(value).__module__ == "builtins" and depth:
        items = value.items() if isinstance(value, dict) else value
        return all(_is_plain(each, depth - 1) for each in items)
    return type(value) in _PLAIN or isinstance(value, np.number)


def _refuse_if_stale(module: ModuleType, source: Source) -> None:
    # Other loaders, such as pytest's, rewrite what they compile.
    is_plain = type(module.__loader__) in (importlib.machinery.SourceFileLoader, type(IMPORTER))
    if not (is_plain and edited_lately(source)):
        return
    on_disk = set(map(_essence, _nested(compile(source.text, source.path, "exec"))))
    classes = [each for each in vars(module).values() if isinstance(each, type)]
    for namespace in (module, *classes):
        for function in vars(namespace).values():
            code = function.__code__ if isinstance(function, FunctionType) else None
            if code and code.co_filename == source.path and _essence(code) not in on_disk:
                raise InputError(
                    f"{source.path} has been edited since it was imported, so {code.co_qualname} "
                    "would run in its old form. Reload the module or restart Python; or name the "
                    "model as 'file.py:name', which always reads the file."
                )


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _essence(code: CodeType) -> tuple[object, ...]:
    constants = (_essence(each) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.co_qualname, code.co_code, code.co_names, *constants
