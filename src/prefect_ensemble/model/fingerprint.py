"""Digests of a model's code, in named parts, so that a refusal can say what changed."""

import ast
import copyreg
import dis
import functools
import hashlib
import importlib.metadata
import inspect
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from enum import Enum
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from prefect_ensemble.format import Fingerprint, Kind, Part, stored_fields
from prefect_ensemble.model.code import Code, essential_tree

FILE_MODULE_PREFIX = "_ensemble_model_"
_BOOKKEEPING = {"__module__", "__doc__", "__dict__", "__weakref__", "__annotations__", "_abc_impl"}
_BOOKKEEPING |= {"__firstlineno__", "__static_attributes__", "__slotnames__", "__qualname__"}


def digest(data: str | bytes | np.ndarray[Any, Any]) -> str:
    if isinstance(data, np.ndarray):
        if data.dtype.kind not in "biufc":
            return digest(repr(data.tolist()))
        hasher = hashlib.sha256(f"{data.dtype}{data.shape}".encode())
        hasher.update(np.ascontiguousarray(data).reshape(-1).view(np.uint8).data)
        return hasher.hexdigest()[:32]
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()[:32]


def code_fingerprint(code: Code) -> Fingerprint:
    parts = {}
    for name, source in code.modules.items():
        file = name.removeprefix(FILE_MODULE_PREFIX).replace(".", "/")
        file += "/__init__.py" if source.is_package else ".py"
        try:
            parts[Part(Kind.MODULE, file)] = _code_digest(source.text)
        except SyntaxError:
            parts[Part(Kind.MODULE, file)] = digest(source.text)
        parts |= {Part(Kind.VALUE, f"{name}.{k}"): repr(value) for k, value in source.constants}
    for library in sorted(code.libraries):
        parts[Part(Kind.VERSION, library)] = library_version(library)
    return parts


@functools.lru_cache(maxsize=256)
def _code_digest(text: bytes) -> str:
    return digest(_dump(essential_tree(text)))


def _dump(node: object) -> str:
    """Like ast.dump, less the empty fields that newer versions of Python add."""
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


class ObjectWalk:
    """Follows what a model defined in a script or notebook uses, and nothing else beside it."""

    def __init__(self) -> None:
        self.parts: Fingerprint = {}
        self.modules: set[str] = set()
        self._seen: dict[int, object] = {}

    def visit(self, value: Any) -> str:
        """A description of `value` that is the same in every process. Records the parts met."""
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return value.__name__
        if isinstance(value, type | FunctionType):
            return self._definition(value)
        if isinstance(value, np.ndarray):
            mask = getattr(value, "mask", None)
            return digest(value) if mask is None else digest(np.asarray(value)) + self.visit(mask)
        if value is None or isinstance(value, str | bytes | complex | float | int | Enum):
            return ascii(value)
        if isinstance(value, PurePath):
            # From the working folder, which may move.
            return str(value.relative_to(Path.cwd()) if value.is_relative_to(Path.cwd()) else value)
        if id(value) in self._seen:
            return "again"
        self._seen[id(value)] = value
        try:
            return f"{self._definition(type(value))}({self._contents(value)})"
        finally:
            del self._seen[id(value)]

    def _contents(self, value: Any) -> str:
        if isinstance(value, set | frozenset):
            return ",".join(sorted(map(self.visit, value)))
        if isinstance(value, Mapping):
            factory = [value.default_factory] if isinstance(value, defaultdict) else []
            return ",".join(map(self.visit, [*value.items(), *factory]))
        if isinstance(value, list | tuple):
            return ",".join(map(self.visit, value))
        if isinstance(value, property | functools.cached_property | MethodType):
            names = ("fget", "fset", "func", "__func__", "__self__")
            return self.visit([getattr(value, name, None) for name in names])
        if hasattr(value, "__wrapped__"):  # static methods, caches, Numba kernels
            return self.visit(value.__wrapped__)
        if is_dataclass(value):
            return self.visit(list(stored_fields(value).values()))
        if hasattr(value, "__array__"):
            labels = [getattr(value, name, None) for name in ("index", "columns", "dims")]
            labels += [each.values for each in getattr(value, "coords", {}).values()]
            arrays = [np.asarray(value), *(np.asarray(e) for e in labels if not callable(e))]
            return self.visit([*arrays, getattr(value, "attrs", None)])
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            recipe: Any = reduce(value) if reduce else value.__reduce_ex__(2)
        except Exception:
            return ""
        if isinstance(recipe, str):
            return recipe
        # The arguments and the state; then the items, as of a deque.
        return self.visit([*recipe[1:3], *(list(items or ()) for items in recipe[3:5])])

    def _definition(self, value: type | FunctionType) -> str:
        name = value.__qualname__.rpartition("<locals>.")[2]
        module = value.__module__ or "__main__"
        is_importable = module in sys.modules and module != "__main__"
        if is_importable and "<locals>" not in value.__qualname__:
            self.modules.add(module)
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            body = self._class(value) if isinstance(value, type) else self._function(value)
            label = Part(Kind.DEFINITION, name)
            self.parts[label] = digest(self.parts.get(label, "") + body)
        return name

    def _class(self, value: type) -> str:
        body = {name: item for name, item in vars(value).items() if name not in _BOOKKEEPING}
        return self.visit([value.__bases__, sorted(body.items(), key=lambda item: item[0])])

    def _function(self, function: FunctionType) -> str:
        instructions = list(_instructions(function.__code__))
        self.modules.update(each.argval for each in instructions if each.opname == "IMPORT_NAME")
        names = {each.argval for each in instructions if each.opname == "LOAD_GLOBAL"}
        for name in sorted(names & function.__globals__.keys()):
            self.parts[Part(Kind.VALUE, name)] = digest(self.visit(function.__globals__[name]))
        try:
            body = _dump(_tree_of(function.__code__))
        except (OSError, SyntaxError):
            # No source, as in `python -c`: bytecode stands in, though it differs between Pythons.
            body = self.visit(
                [
                    (each.opname, None if isinstance(each.argval, CodeType) else each.argval)
                    for each in instructions
                ]
            )
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        return body + self.visit([function.__defaults__, function.__kwdefaults__, cells])


def _tree_of(code: CodeType) -> ast.AST:
    if code.co_name != "<lambda>":
        return essential_tree(textwrap.dedent(inspect.getsource(code)))
    # Its line may hold other lambdas, and much else.
    spots = [(line, start) for line, _, start, end in code.co_positions() if line and end]
    around = [
        node
        for node in ast.walk(ast.parse("".join(inspect.findsource(code)[0])))
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno
        if all(
            (node.lineno, node.col_offset) <= spot <= (node.end_lineno, node.end_col_offset)
            for spot in spots
        )
    ]
    if not (spots and around):
        raise OSError("the lambda is not in its source")
    return around[-1]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
