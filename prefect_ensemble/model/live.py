"""Modules that this process has imported, which may differ from their files by now."""

import ast
import importlib.machinery
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from prefect_ensemble.errors import InputError
from prefect_ensemble.model.code import IMPORTER, Code, Source, edited_lately

_PLAIN = (bool, int, float, complex, str, type(None))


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
    if not any(type(value) in _PLAIN for key, value in vars(module).items() if key[:2] != "__"):
        return
    tree, written = ast.parse(source.text), {}
    for statement in tree.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            if isinstance(target, ast.Name):
                written[target.id] = statement.value
    # What the module's own functions assign is its state, not a setting.
    state = {name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names}
    for name in sorted(written.keys() & vars(module).keys() - state):
        live = vars(module)[name]
        if type(live) in _PLAIN and not name.startswith("__"):
            try:
                if repr(ast.literal_eval(written[name])) != repr(live):
                    yield name, live
            except ValueError:
                continue  # computed, so the file cannot say what it should be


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
