"""Keeping the functions that a model has compiled for itself, as with `numba.njit`, up to date.

Numba freezes into a function the constants and functions that it uses, but its cache notices only
an edit of the function's own file. So that cache is keyed on all of the function's `Sources`.
"""

import importlib.abc
import importlib.machinery
import sys
from collections.abc import Iterable, Sequence
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from prefect_ensemble._compat.numba_cache import CACHING, key_caches, load_again
from prefect_ensemble.model.machine_code.sources import Sources

OWN_MODULE_PREFIX = "_ensemble_loop_"
"""Of the modules that are written for compiled models. Their names are their keys."""

_built_from: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


def guard_caches() -> None:
    """Key Numba's cache on sources in this process, from now or from when Numba is imported."""
    if CACHING in sys.modules:
        key_caches(sys.modules[CACHING], _key_of)
    elif _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def refresh_helpers(objects: Iterable[Any]) -> None:
    """Replace the machine code that these objects hold, unless it is known to be of their sources.

    A script may have called a helper before the cache was guarded, or changed a constant since.
    """
    from numba.extending import is_jitted

    guard_caches()
    for helper in Sources([each for each in objects if is_jitted(each)]).jitted.values():
        key = Sources([helper]).digest
        if is_jitted(helper) and _built_from.get(helper) != key:
            load_again(helper)
            _built_from[helper] = key


def _key_of(function: FunctionType) -> str:
    is_own = (function.__module__ or "").startswith(OWN_MODULE_PREFIX)
    return "own" if is_own else Sources([function]).digest


class _GuardingLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        key_caches(module, _key_of)


class _Finder(importlib.abc.MetaPathFinder):
    """A helper with a signature is loaded while its module is imported, so later is too late."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == CACHING else None
        if spec and spec.origin:
            spec.loader = _GuardingLoader(name, spec.origin)
        return spec


_FINDER = _Finder()
