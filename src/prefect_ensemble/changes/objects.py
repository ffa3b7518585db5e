"""Describing live objects, such as a model in a script, in the same words in every process."""

import copyreg
import functools
import io
import json
import random
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import is_dataclass
from enum import Enum
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from prefect_ensemble.changes.source import source_of
from prefect_ensemble.format import Fingerprint, Kind, Part, stored, stored_fields
from prefect_ensemble.io.digests import digest
from prefect_ensemble.model.bytecode import instructions_in
from prefect_ensemble.model.places import is_local

_GLOBAL_GENERATORS = [getattr(each, "__self__", None) for each in (np.random.random, random.random)]
_BOOKKEEPING = {"__module__", "__doc__", "__dict__", "__weakref__", "__annotations__", "_abc_impl"}
_BOOKKEEPING |= {"__firstlineno__", "__static_attributes__", "__slotnames__", "__qualname__"}
# What Python and libraries derive from a class's text, and which differs between their runs.
_DERIVED = re.compile(r"__annotat|__signature__|__pydantic_(?!fields__)|__class_vars__")
_HOLD_NO_NUMBERS = (type(threading.Lock()), type(threading.RLock()), io.TextIOWrapper)
_LABELS = ("attrs", "coords", "name", "units", "unit")


class ObjectWalk:
    """Describes values, and follows what a script's or a notebook's classes and functions use.

    Stores hold digests of these descriptions, so their wording must not change.
    """

    _global_loads: tuple[str, ...] = ("LOAD_GLOBAL", "LOAD_NAME")

    def __init__(self) -> None:
        self.parts: Fingerprint = {}
        self.modules: set[str] = set()
        self.unwatched: dict[str, str] = {}
        """The type of what cannot be described, by the name of the value that holds it."""
        self._name = ""
        self._seen: dict[int, object] = {}

    def visit(self, value: Any, name: str | None = None) -> str:
        """Describe a value in a way that is the same in every process, and record its parts."""
        outer, self._name = self._name, name or self._name
        try:
            return self._describe(value)
        finally:
            self._name = outer

    def digest(self, value: object, name: str = "") -> str:
        """Return the digest of a parameter's value, with the code that it holds."""
        if isinstance(value, np.ndarray):
            return digest(value)
        if isinstance(known := getattr(value, "digest", None), str):
            return known
        return digest(self.visit(value, name) + json.dumps(stored(self.parts), sort_keys=True))

    def _describe(self, value: Any) -> str:
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return value.__name__
        if isinstance(value, type | FunctionType):
            return self._definition(value)
        if type(value) in (str, float, int) or value is None:
            return ascii(value)
        if id(value) in self._seen:
            return "again"
        self._seen[id(value)] = value
        try:
            text = self._outline(value) or f"{self._definition(type(value))}({self._inside(value)})"
            rest = self._extras(value)
            return text + self.visit(rest) if rest else text
        finally:
            del self._seen[id(value)]

    def _extras(self, value: Any) -> Any:
        return _overlooked(value)

    def _outline(self, value: Any) -> str | None:
        """Describe a value whose class is not described with it. None for any other."""
        if isinstance(value, np.ndarray) and value.dtype == object:
            return self.visit(value.tolist())
        # These are seeded for each member, so their state here decides nothing.
        if is_global_generator(value):
            return "the global generator"
        return self._literal(value)

    def _literal(self, value: Any) -> str | None:
        if isinstance(value, np.ndarray):
            mask = getattr(value, "mask", None)
            return digest(value) if mask is None else digest(np.asarray(value)) + self.visit(mask)
        if isinstance(value, str | bytes | complex | float | int | Enum):
            return ascii(value)
        if isinstance(value, PurePath):
            # From the working folder, which may move.
            return str(value.relative_to(Path.cwd()) if value.is_relative_to(Path.cwd()) else value)
        return None

    def _inside(self, value: Any) -> str:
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
            if self._name and not isinstance(value, _HOLD_NO_NUMBERS):
                self.unwatched.setdefault(self._name, type(value).__name__)
            return ""
        if isinstance(recipe, str):
            return recipe
        # The arguments and the state; then the items, as of a deque.
        return self.visit([*recipe[1:3], *(list(items or ()) for items in recipe[3:5])])

    def _definition(self, value: type | FunctionType) -> str:
        name = value.__qualname__.rpartition("<locals>.")[2]
        if is_importable(value):
            self.modules.add(value.__module__)
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            body = self._class(value) if isinstance(value, type) else self._function(value)
            label = Part(Kind.DEFINITION, name)
            self.parts[label] = digest(self.parts.get(label, "") + body)
        return name

    def _class(self, value: type) -> str:
        body = {name: item for name, item in vars(value).items() if name not in _BOOKKEEPING}
        items = sorted(self._class_body(value, body).items(), key=lambda item: item[0])
        return self.visit([value.__bases__, items], value.__name__)

    def _class_body(self, value: type, body: dict[str, Any]) -> dict[str, Any]:
        body = {name: item for name, item in body.items() if not _DERIVED.match(name)}
        if issubclass(value, Enum):
            body = {k: v for k, v in body.items() if k[0] != "_" or isinstance(v, FunctionType)}
            body |= {name: member.value for name, member in value.__members__.items()}
        return body

    def _function_attributes(self, function: FunctionType) -> dict[str, Any]:
        return _attributes(function)

    def _function(self, function: FunctionType) -> str:
        code = function.__code__
        instructions = instructions_in(code)
        self.modules.update(each.argval for each in instructions if each.opname == "IMPORT_NAME")
        names = {each.argval for each in instructions if each.opname in self._global_loads}
        for name in sorted(names & function.__globals__.keys()):
            self.parts[Part(Kind.VALUE, name)] = digest(
                self.visit(function.__globals__[name], name)
            )
        # With no source, as in `python -c`, bytecode stands in, though it differs between Pythons.
        body = source_of(code, id(code)) or self.visit(
            [
                (each.opname, None if isinstance(each.argval, CodeType) else each.argval)
                for each in instructions
            ]
        )
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        given = [function.__defaults__, function.__kwdefaults__, cells]
        if attributes := self._function_attributes(function):
            given.append(attributes)
        return body + self.visit(given, function.__name__)


def is_importable(value: type | FunctionType) -> bool:
    is_imported = value.__module__ in sys.modules and value.__module__ != "__main__"
    return is_imported and "<locals>" not in value.__qualname__


def is_global_generator(value: object) -> bool:
    return any(value is each for each in _GLOBAL_GENERATORS)


def _attributes(value: object) -> dict[str, Any]:
    return {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("__")}


def _overlooked(value: Any) -> Any:
    """Return what a value holds besides its items, its fields or the function that it wraps."""
    kind = type(value)
    if isinstance(value, functools.partial):
        return hasattr(value, "__wrapped__") and [value.func, value.args, value.keywords]
    if isinstance(value, Enum):
        return not kind.__module__.startswith("prefect_ensemble.") and [kind]
    is_users = not is_importable(kind) or is_local(
        getattr(sys.modules[kind.__module__], "__file__", None) or ""
    )
    is_outlined = isinstance(value, str | bytes | complex | float | int | np.ndarray)
    is_array = hasattr(value, "__array__") and not isinstance(value, np.generic)
    if not is_users:
        has_labels = is_array or isinstance(value, Mapping)
        labels = [getattr(value, name, None) for name in _LABELS if has_labels]
        # Coordinates have themselves as coordinates.
        labels = [_coordinates(each) if hasattr(each, "variables") else each for each in labels]
        return [each for each in labels if each is not None]
    if is_dataclass(value):
        return {k: v for k, v in _attributes(value).items() if k not in stored_fields(value)}
    is_special = isinstance(value, Mapping | set | frozenset | list | tuple) or is_array
    if is_outlined or is_special or hasattr(value, "__wrapped__"):
        return [kind, _attributes(value)] if is_outlined else _attributes(value)
    return None


def _coordinates(coordinates: Any) -> dict[str, Any]:
    return {name: each.values for name, each in coordinates.variables.items()}
