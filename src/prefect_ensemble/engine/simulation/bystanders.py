"""Keeping other threads off the global random generators while a model runs.

The threads of a Dask or Prefect client draw from `random` at any time. Each draw would shift a
member's numbers, or be taken for a draw of the model. So for as long as a model runs, a *bystander*
that asks `random` or `numpy.random` for a function gets that of a spare generator. A bystander is a
thread that was there before the model began, and that runs no model itself.

This goes through the modules' `__class__`, so the model itself gets the very functions that it
always does. A function that a bystander took earlier, by `from random import ...`, is out of reach.
"""

import contextlib
import functools
import importlib
import random
import sys
import threading
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np


class _ThisThread(threading.local):
    runs_a_model = False


_this_thread = _ThisThread()
_lock = threading.Lock()
_earlier_threads: list[list[threading.Thread]] = []
"""For each model that is running, the threads that were there when it began."""


@contextlib.contextmanager
def diverted() -> Iterator[None]:
    """Give bystanders the spare generators, while this thread runs a model."""
    earlier, ran_a_model = threading.enumerate(), _this_thread.runs_a_model
    with _lock:
        _earlier_threads.append(earlier)
        for module, diverting in _DIVERTING.items():
            module.__class__ = diverting
    _this_thread.runs_a_model = True
    try:
        yield
    finally:
        _this_thread.runs_a_model = ran_a_model
        with _lock:
            _earlier_threads.remove(earlier)
            if not _earlier_threads:
                for module in _DIVERTING:
                    module.__class__ = ModuleType


def _is_bystander() -> bool:
    thread = threading.current_thread()
    return not _this_thread.runs_a_model and any(thread in each for each in _earlier_threads[:])


def _diverting_attribute(module: ModuleType, name: str, spare: Any) -> property:
    namespace, original = vars(module), getattr(module, name)

    @functools.wraps(original)
    def draw(*arguments: Any, **options: Any) -> Any:
        # Decided at each call, as a bystander may keep this function and run a model with it.
        return (spare if _is_bystander() else original)(*arguments, **options)

    def get(_: ModuleType) -> Any:
        if _this_thread.runs_a_model or namespace[name] is not original:
            return namespace[name]
        # A module that is being imported may keep the function, and rely on its identity.
        caller = sys._getframe(1)
        is_import = caller.f_code.co_name == "<module>" and caller.f_globals.get("__spec__")
        return original if is_import else draw

    return property(get, lambda _, value: namespace.update({name: value}))


def _diverting_class(module: ModuleType, spare: object) -> type[ModuleType]:
    attributes: dict[str, Any] = {
        name: _diverting_attribute(module, name, getattr(spare, name))
        for name in module.__all__
        if hasattr(spare, name)
    }
    attributes["__reduce__"] = lambda _: (importlib.import_module, (module.__name__,))
    return type("module", (ModuleType,), attributes)


_DIVERTING = {
    random: _diverting_class(random, random.Random()),
    np.random: _diverting_class(np.random, np.random.RandomState()),
}
