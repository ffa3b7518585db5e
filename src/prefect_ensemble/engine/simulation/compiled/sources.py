"""All that Numba builds into a model's machine code: functions, and the constants they name."""

import secrets
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from prefect_ensemble.io.digests import digest
from prefect_ensemble.model.process import Process

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PLAIN = (str, bytes, complex, float, int, np.generic, np.dtype, Enum, slice, range)


class Sources:
    """A store's fingerprint would not do as the cache's key, as it trusts `model_version`."""

    def __init__(self, classes: Sequence[type[Process]]) -> None:
        bases = [base for each in classes for base in each.__mro__ if base not in Process.__mro__]
        self._packages = {base.__module__.partition(".")[0] for base in bases}
        self._seen: dict[int, Any] = {}
        self._modules: dict[str, dict[str, Any]] = {}
        self.names: set[str] = set()
        """Every global and attribute that the functions name."""
        self.digest = digest(repr([self._describe(tuple(classes)), self._describe_modules()]))

    def is_users(self, value: Any) -> bool:
        """Whether a function, class or module belongs with the model, and not to a library."""
        name = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
        if name.partition(".")[0] in self._packages:
            return True
        if isinstance(value, FunctionType):
            return not value.__code__.co_filename.startswith((*_LIBRARIES, "<frozen"))
        file = getattr(value, "__file__", None)
        return bool(file and not file.startswith(_LIBRARIES))

    def _describe(self, value: Any) -> Any:
        value = undecorated(value)
        if isinstance(value, np.ndarray):
            return digest(value)
        if isinstance(value, tuple):
            return getattr(value, "_fields", ()), list(map(self._describe, value))
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, CodeType):
            parts = value.co_code, value.co_exceptiontable, value.co_names, value.co_varnames
            return *parts, value.co_argcount, self._describe(value.co_consts)
        label = getattr(value, "__name__", type(value).__name__), getattr(value, "__module__", "")
        if id(value) in self._seen:
            return label, list(self._seen).index(id(value))  # two lambdas have the same label
        if isinstance(value, ModuleType) and self.is_users(value):
            self._modules[value.__name__] = vars(value)
        elif isinstance(value, FunctionType) and self.is_users(value):
            self._seen[id(value)] = value
            return self._describe_function(value)
        elif isinstance(value, type) and value not in Process.__mro__:
            self._seen[id(value)] = value
            own = {name for name in vars(value) if not name.startswith("__")}
            return label[0], self._members(vars(value), own), self._describe(value.__bases__)
        elif _is_numbas(value) and not type(value).__module__.startswith("numba.core.types"):
            # Such as a user's ufunc. One whose function is not to be had is compiled every time.
            return label, self._describe(getattr(value, "__wrapped__", secrets.token_hex()))
        return label

    def _describe_function(self, function: FunctionType) -> Any:
        names = set(_names_in(function.__code__))
        self.names |= names
        cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
        defaults = function.__defaults__, tuple((function.__kwdefaults__ or {}).items())
        parts = self._describe((function.__code__, defaults, cells))
        return parts, self._members(function.__globals__, names)

    def _describe_modules(self) -> list[Any]:
        """A module can be handed on, so all that any function names is looked up in each."""
        found: dict[tuple[str, str], Any] = {}
        while news := sorted(
            (module, name)
            for module, space in self._modules.items()
            for name in self.names & space.keys()
            if (module, name) not in found
        ):
            found |= {(at, name): self._describe(self._modules[at][name]) for at, name in news}
        return list(found.items())

    def _members(self, space: Mapping[str, Any], names: set[str]) -> list[Any]:
        return [(name, self._describe(space[name])) for name in sorted(names & space.keys())]


def undecorated(value: Any) -> Any:
    """The function in a property, a static method, or a function that the user has compiled."""
    if isinstance(value, property | staticmethod):
        return undecorated(value.fget if isinstance(value, property) else value.__func__)
    return getattr(value, "py_func", value) if _is_numbas(value) else value


def _is_numbas(value: Any) -> bool:
    return type(value).__module__.startswith("numba.")


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
