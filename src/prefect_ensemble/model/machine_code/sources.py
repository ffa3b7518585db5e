"""All that Numba builds into machine code: functions, and the constants that they name."""

import contextlib
import secrets
import sys
from collections.abc import Mapping, Sequence
from enum import Enum
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from prefect_ensemble._compat.numba_cache import declared_signatures, extensions
from prefect_ensemble.io.digests import digest
from prefect_ensemble.model.bytecode import names_in
from prefect_ensemble.model.places import is_local
from prefect_ensemble.model.process import Process

_PLAIN = (str, bytes, complex, float, int, np.generic, np.dtype, Enum, slice, range)
# Their versions stand for them.
_PLATFORM = sys.stdlib_module_names | {"numba", "numpy", "prefect_ensemble"}


class Sources:
    """What some process classes, or some functions, are made of.

    A store's fingerprint would not do as a cache's key, as it trusts `model_version` and does not
    enter libraries.
    """

    def __init__(self, roots: Sequence[Any]) -> None:
        classes = [each for each in roots if isinstance(each, type)]
        bases = [base for each in classes for base in each.__mro__ if base not in Process.__mro__]
        self._packages = {base.__module__.partition(".")[0] for base in bases}
        self._seen: dict[int, Any] = {}
        self._modules: dict[str, dict[str, Any]] = {}
        self._libraries: set[str] = set()
        self._aliased: set[str] = set()
        self.names: set[str] = set()
        """Every global and attribute that the functions name."""
        self.jitted: dict[FunctionType, Any] = {}
        """The functions that Numba runs in a plain model too, each after those that it calls."""
        parts = [self._describe(each, is_compiled=True) for each in roots], self._describe_named()
        stamps = list(filter(None, map(_stamp, sorted(self._libraries))))
        self.digest = digest(repr([parts, stamps, np.__version__]))

    def is_users(self, value: Any) -> bool:
        """Tell whether a function, class or module belongs with the model, and not to a library."""
        if _package_of(value) in self._packages:
            return True
        if isinstance(value, FunctionType):
            return not _is_installed(value.__code__.co_filename)
        file = getattr(value, "__file__", None)
        return bool(file and not _is_installed(file))

    def _describe(self, given: Any, *, is_compiled: bool = False) -> Any:
        """Describe a value for the cache's key.

        A library's function is entered only if it is known to be compiled.
        """
        value = undecorated(given)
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
        self._aliased.add(str(label[0]))
        is_users = isinstance(value, ModuleType | FunctionType) and self.is_users(value)
        if not is_users and _package_of(value) not in _PLATFORM:
            self._libraries.add(_package_of(value))
        if isinstance(value, ModuleType) and (is_users or _package_of(value) not in _PLATFORM):
            self._modules[value.__name__] = vars(value)
        elif isinstance(value, FunctionType) and (is_users or is_compiled or _is_numbas(given)):
            self._seen[id(value)] = value
            described = self._describe_function(value)
            if _is_numbas(given):
                self.jitted[value] = given
            return described, _options(given)
        elif isinstance(value, type) and value not in Process.__mro__:
            self._seen[id(value)] = value
            own = {name for name in vars(value) if not name.startswith("__")}
            return label[0], self._members(vars(value), own), self._describe(value.__bases__)
        elif _is_numbas(value) and not type(value).__module__.startswith("numba.core.types"):
            # Such as a ufunc. One whose function is not to be had is compiled every time.
            function = getattr(value, "__wrapped__", secrets.token_hex())
            return label, self._describe(function, is_compiled=True)
        return label

    def _describe_function(self, function: FunctionType) -> Any:
        names = names_in(function.__code__)
        self.names |= names
        cells = []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it has no value yet
                cells.append(cell.cell_contents)
        defaults = function.__defaults__, tuple((function.__kwdefaults__ or {}).items())
        parts = self._describe((function.__code__, defaults, tuple(cells)))
        return parts, self._members(function.__globals__, names)

    def _describe_named(self) -> list[Any]:
        """Look up all that any function names in each module, and among Numba's extensions."""
        added = [each for each in extensions() if _package_of(each[1]) not in _PLATFORM]
        found: dict[tuple[str, str], Any] = {}
        while True:
            named = {
                (module, name): space[name]
                for module, space in self._modules.items()  # a module can be handed on
                for name in self.names & space.keys()
            }
            extending = {
                (name, f"{function.__module__}:{function.__code__.co_firstlineno}"): function
                for name, function in added
                if name in self.names or name in self._aliased
            }
            if not (news := sorted((named | extending).keys() - found.keys())):
                return list(found.items())
            for at in news:
                found[at] = self._describe((named | extending)[at], is_compiled=at in extending)

    def _members(self, space: Mapping[str, Any], names: set[str]) -> list[Any]:
        return [(name, self._describe(space[name])) for name in sorted(names & space.keys())]


def undecorated(value: Any) -> Any:
    """Return the function inside a property, a static method or a function compiled by Numba."""
    if isinstance(value, property | staticmethod):
        return undecorated(value.fget if isinstance(value, property) else value.__func__)
    return getattr(value, "py_func", value) if _is_numbas(value) else value


def _is_numbas(value: Any) -> bool:
    return type(value).__module__.startswith("numba.")


def _options(function: Any) -> list[Any]:
    """Return the declared types, and those of Numba's options that change a function's numbers."""
    options = getattr(function, "targetoptions", {})
    chosen = (options.get(name) for name in ("error_model", "fastmath"))
    declared = declared_signatures(function) if hasattr(function, "nopython_signatures") else None
    return [str(declared), *(sorted(each) if isinstance(each, set) else each for each in chosen)]


def _package_of(value: Any) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(name or "builtins").partition(".")[0]


def _is_installed(file: str) -> bool:
    """Tell whether a file belongs to a library. A notebook's cell has a name that is no path."""
    return file.startswith("<frozen") or (file.startswith("/") and not is_local(file))


def _stamp(library: str) -> tuple[str, int] | None:
    """Return when a library was installed, which stands in for a description of its code."""
    file = getattr(sys.modules.get(library), "__file__", None) or ""
    is_installed = _is_installed(file) and Path(file).is_file()
    return (library, Path(file).stat().st_mtime_ns) if is_installed else None
