"""All that Numba builds into a model's machine code: functions, and the constants they name."""

import sysconfig
from collections.abc import Iterator, Sequence
from enum import Enum
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from prefect_ensemble.model.fingerprint import digest
from prefect_ensemble.model.process import Process

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class Sources:
    """A store's fingerprint would not do as the cache's key, as it trusts `model_version`."""

    def __init__(self, classes: Sequence[type[Process]]) -> None:
        bases = [base for each in classes for base in each.__mro__ if base not in Process.__mro__]
        self._packages = {base.__module__.partition(".")[0] for base in bases}
        self._seen: dict[int, Any] = {}
        self.names: set[str] = set()
        """Every global and attribute that the functions name."""
        self.digest = digest(repr([self._describe(each, set()) for each in bases]))

    def is_users(self, value: Any) -> bool:
        """Whether a function, class or module belongs with the model, and not to a library."""
        name = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
        if name.partition(".")[0] in self._packages:
            return True
        if isinstance(value, FunctionType):
            return not value.__code__.co_filename.startswith((*_LIBRARIES, "<frozen"))
        file = getattr(value, "__file__", None)
        return bool(file and not file.startswith(_LIBRARIES))

    def _describe(self, value: Any, names: set[str]) -> Any:
        """`names` are those that the function which led here may look up in a module."""
        value = undecorated(value)
        if isinstance(value, np.ndarray):
            return digest(value)
        if isinstance(value, tuple):
            return getattr(value, "_fields", ()), [self._describe(each, names) for each in value]
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        if isinstance(value, str | bytes | complex | float | int | np.generic | Enum):
            return repr(value)
        if isinstance(value, CodeType):
            parts = value.co_code, value.co_exceptiontable, value.co_names, value.co_varnames
            return *parts, value.co_argcount, self._describe(value.co_consts, names)
        label = getattr(value, "__name__", type(value).__name__)
        if isinstance(value, ModuleType) and self.is_users(value):
            return self._members(vars(value), names)
        is_function = isinstance(value, FunctionType) and self.is_users(value)
        if not (is_function or isinstance(value, type)) or id(value) in self._seen:
            return label, str(getattr(value, "__module__", ""))
        self._seen[id(value)] = value
        if isinstance(value, type):
            own = {name for name in vars(value) if not name.startswith("__")}
            return label, self._members(dict(vars(value)), own)
        names = set(_names_in(value.__code__))
        self.names |= names
        cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
        defaults = value.__defaults__, tuple((value.__kwdefaults__ or {}).items())
        parts = self._describe((value.__code__, defaults, cells), names)
        return parts, self._members(value.__globals__, names)

    def _members(self, space: dict[str, Any], names: set[str]) -> list[Any]:
        # Without its own name, so that modules which import each other come to an end.
        found = sorted(names & space.keys())
        return [(name, self._describe(space[name], names - {name})) for name in found]


def undecorated(value: Any) -> Any:
    """The function in a property, a static method, or a function that the user has compiled."""
    if isinstance(value, property | staticmethod):
        return undecorated(value.fget if isinstance(value, property) else value.__func__)
    return getattr(value, "py_func", value) if type(value).__module__[:6] == "numba." else value


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
