"""Digests of Python source, in which comments and layout do not count."""

import ast
import functools
import importlib.metadata
import inspect
import textwrap
from pathlib import Path
from types import CodeType

from prefect_ensemble._compat.python import parse
from prefect_ensemble.format import Fingerprint, Kind, Part
from prefect_ensemble.io.digests import digest
from prefect_ensemble.model.bytecode import nested_code
from prefect_ensemble.model.code import Code, edited_lately, essential_tree

FILE_MODULE_PREFIX = "_ensemble_model_"


def code_fingerprint(code: Code) -> Fingerprint:
    parts = {}
    for name, source in code.modules.items():
        file = name.removeprefix(FILE_MODULE_PREFIX).replace(".", "/")
        file += "/__init__.py" if source.is_package else ".py"
        parts[Part(Kind.MODULE, file)] = text_digest(source.text)
        parts |= {Part(Kind.VALUE, f"{name}.{k}"): repr(value) for k, value in source.constants}
    for library in sorted(code.libraries):
        parts[Part(Kind.VERSION, library)] = library_version(library)
    return parts


@functools.lru_cache(maxsize=256)
def text_digest(text: bytes) -> str:
    """Return a digest of Python code that ignores its comments and layout."""
    try:
        return digest(_dump(essential_tree(text)))
    except (SyntaxError, ValueError):
        return digest(text)


def _dump(node: object) -> str:
    """Write a tree as ast.dump does, less the empty fields that newer Pythons add."""
    if isinstance(node, ast.AST):
        children = (
            f"{name}={_dump(value)}"
            for name, value in ast.iter_fields(node)
            if value not in (None, []) and name != "kind"
        )
        return f"{type(node).__name__}({','.join(children)})"
    return f"[{','.join(map(_dump, node))}]" if isinstance(node, list) else ascii(node)


def library_version(module: str) -> str:
    try:
        return importlib.metadata.version(module)
    except importlib.metadata.PackageNotFoundError:
        owners = sorted(set(_distributions().get(module, ())))
        return ", ".join(map(importlib.metadata.version, owners)) or "unknown"


_distributions = functools.cache(importlib.metadata.packages_distributions)


@functools.lru_cache(maxsize=4096)
def source_of(code: CodeType, identity: int) -> str | None:
    """Kept, as a script may be edited while it runs. None if that has happened already."""
    try:
        file = code.co_filename
        if edited_lately(file) and not is_compiled_from(code, Path(file).read_bytes()):
            return None
        return _dump(_tree_of(code))
    except (OSError, SyntaxError):
        return None


@functools.lru_cache(maxsize=4096)
def syntax_of(code: CodeType, identity: int) -> ast.AST | None:
    """Return a function's syntax tree, or None if its source is not to be had."""
    try:
        return _tree_of(code)
    except (OSError, SyntaxError):
        return None


def _tree_of(code: CodeType) -> ast.AST:
    if code.co_name != "<lambda>":
        return essential_tree(textwrap.dedent(inspect.getsource(code)))
    # Its line may hold other lambdas, and much else.
    spots = [(line, start) for line, _, start, end in code.co_positions() if line and end]
    around = [
        node
        for node in ast.walk(parse("".join(inspect.findsource(code)[0])))
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno
        if all(
            (node.lineno, node.col_offset) <= spot <= (node.end_lineno, node.end_col_offset)
            for spot in spots
        )
    ]
    if not (spots and around):
        raise OSError("the lambda is not in its source")
    return around[-1]


def is_compiled_from(code: CodeType, text: bytes) -> bool:
    return _essence(code) in _essences(text)


@functools.lru_cache(maxsize=64)
def _essences(text: bytes) -> set[tuple[object, ...]]:
    return set(map(_essence, nested_code(compile(text, "", "exec", dont_inherit=True))))


def _essence(code: CodeType) -> tuple[object, ...]:
    constants = (_essence(each) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.co_qualname, code.co_code, code.co_names, *constants
