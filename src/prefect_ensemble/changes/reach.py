"""The objects that a model's code can reach, and which all members in a process therefore share."""

import contextlib
import functools
import itertools
import pickle
import random
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from prefect_ensemble.changes.objects import is_importable
from prefect_ensemble.changes.source import nested_code
from prefect_ensemble.io.digests import digest
from prefect_ensemble.model.places import is_local
from prefect_ensemble.model.process import Process

MOST_OBJECTS = 50_000
MOST_BYTES = 64_000_000
"""Of arrays that are copied, to be put back."""

_MOST_LOADED_BYTES = 8_000_000  # labelled data may still be on disk
_MOST_ARRAYS = 100
_ATOMS = (bool, int, float, complex, str, bytes, type(None))
_WRAPPERS = (property, functools.cached_property, functools.partial, MethodType)
_WRAPPED = ("fget", "fset", "func", "args", "keywords", "__func__", "__self__")
_UNSET = object()


class Global(NamedTuple):
    """A name in a module, which need not have a value yet."""

    namespace: dict[str, Any]
    name: str


def reachable(roots: Iterable[object]) -> list[tuple[str, Any]]:
    """Each object with the name by which it is reached. Libraries are not entered."""
    found: dict[object, tuple[str, Any]] = {}
    pending = deque(("", root) for root in roots)
    while pending and len(found) < MOST_OBJECTS:
        name, value = pending.popleft()
        key = (id(value.namespace), value.name) if isinstance(value, Global) else id(value)
        if type(value) not in _ATOMS and key not in found:
            found[key] = name, value
            pending.extend(itertools.islice(_neighbours(name, value), MOST_OBJECTS))
    return list(found.values())


def definitions(roots: Iterable[object]) -> dict[str, type | FunctionType]:
    """The classes and functions that no import gives, as those of a notebook, by unique names."""
    found = [each for _, each in reachable(roots) if isinstance(each, type | FunctionType)]
    found = [each for each in found if not is_importable(each) and each.__name__ != "<lambda>"]
    uses = Counter(each.__qualname__ for each in found)
    return {each.__qualname__: each for each in found if uses[each.__qualname__] == 1}


def plain_values(roots: Iterable[object]) -> dict[str, str]:
    """A digest of the numbers and text that are held under each name, to compare processes by."""
    found: dict[str, list[str]] = {}
    for name, value in reachable(roots):
        if isinstance(value, np.ndarray) and value.nbytes <= MOST_BYTES:
            found.setdefault(name, []).append("" if value.dtype.hasobject else digest(value))
        elif isinstance(value, FunctionType):
            found.setdefault(name, []).append(value.__qualname__)
        for its_name, each in itertools.islice(_neighbours(name, value), MOST_OBJECTS):
            if type(each) in _ATOMS and each is not None:
                found.setdefault(its_name, []).append(repr(each))
    return {name: digest(repr(sorted(each))) for name, each in found.items() if name}


def names_in(code: CodeType) -> set[str]:
    return {name for each in nested_code(code) for name in each.co_names}


def _is_own(module: object) -> bool:
    if not isinstance(module, ModuleType):
        return True  # of a file that is not, or no longer, among the imported
    return module.__name__ == "__main__" or is_local(vars(module).get("__file__") or "")


def _is_own_class(kind: type) -> bool:
    is_process = issubclass(kind, Process) and kind is not Process
    return is_process or _is_own(sys.modules.get(kind.__module__))


def _neighbours(name: str, value: Any) -> Iterator[tuple[str, object]]:
    kind = type(value)
    if isinstance(value, Global):
        yield name, value.namespace.get(value.name)
    elif isinstance(value, FunctionType):
        if _is_own(sys.modules.get(value.__globals__.get("__name__", ""))):
            yield from _globals_of(value)
        yield from zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        for each in (value.__defaults__, value.__kwdefaults__, vars(value)):
            yield value.__name__, each
    elif isinstance(value, type):
        if _is_own_class(value):
            yield from (("", base) for base in value.__bases__)
            for key, each in vars(value).items():
                if callable(each) or not key.startswith(("__", "_variables", "_references")):
                    yield f"{value.__name__}.{key}", each
    elif isinstance(value, CellType):
        with contextlib.suppress(ValueError):
            yield name, value.cell_contents
    elif isinstance(value, dict):
        yield from ((f"{name}[{k!r}]" if type(k) is str else name, v) for k, v in value.items())
    elif isinstance(value, list | tuple | set | deque):
        yield from ((name, each) for each in value)
    elif isinstance(value, _WRAPPERS):
        yield from ((name, getattr(value, each, None)) for each in _WRAPPED)
    elif kind is SimpleNamespace or _is_own_class(kind):
        yield from ((name, kind), (name, getattr(value, "__dict__", None)))
    elif kind.__module__.startswith(("pandas", "xarray")):
        if hasattr(value, "data_vars") or hasattr(value, "columns"):
            yield from ((f"{name}[{key!r}]", each) for key, each in value.items())
        elif hasattr(value, "to_numpy") and getattr(value, "nbytes", 0) <= _MOST_LOADED_BYTES:
            yield name, value.to_numpy()
    elif callable(value):
        yield name, getattr(value, "__wrapped__", None)
    elif isinstance(value, classmethod):
        yield name, value.__func__


def _globals_of(function: FunctionType) -> Iterator[tuple[str, object]]:
    """With those of the user's modules that it names, as in `settings.GRAVITY`."""
    names, spaces = sorted(names_in(function.__code__)), [function.__globals__]
    for space in spaces:
        for name in names:
            if name in space or space is function.__globals__:
                yield name, Global(space, name)
            module = space.get(name, sys.modules.get(name))
            is_new = isinstance(module, ModuleType) and all(vars(module) is not s for s in spaces)
            if is_new and _is_own(module):
                spaces.append(vars(module))


class _Held(NamedTuple):
    name: str
    value: Any
    read: Callable[[], Any]
    write: Callable[[Any], None]
    before: Any


class SharedState:
    """What those objects hold now. State inside libraries and compiled code is beyond it."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._held: list[_Held] = []
        room = MOST_BYTES
        for name, value in reachable(roots):
            size = value.nbytes if isinstance(value, np.ndarray) else 0
            if size <= room and (access := _access(value)):
                self._held.append(_Held(name, value, *access, access[0]()))
                room -= size

    def arrays(self) -> dict[str, Any]:
        """The numeric ones, as they were."""
        found: dict[str, Any] = {}
        for each in self._held:
            if isinstance(each.value, np.ndarray) and each.value.dtype.kind in "biufc":
                found.setdefault(each.name, each.before)
        return dict(itertools.islice(found.items(), _MOST_ARRAYS))

    def generators(self) -> set[str]:
        kinds = np.random.Generator | np.random.RandomState | random.Random
        return {each.name for each in self._held if isinstance(each.value, kinds)}

    def changed(self) -> set[str]:
        return {each.name for each in self._changed()}

    def restore(self, names: set[str] | None = None) -> None:
        """Undo the changes, to all objects or to those named."""
        for each in self._changed():
            if names is None or each.name in names:
                each.write(each.before)

    def _changed(self) -> list[_Held]:
        return [each for each in self._held if not _is_same(each.before, each.read())]


def _access(value: Any) -> tuple[Callable[[], Any], Callable[[Any], None]] | None:
    """How to copy what an object holds, and how to put that back into the same object."""
    bind = functools.partial
    if isinstance(value, Global):
        return lambda: [value.namespace.get(value.name, _UNSET)], bind(_rebind, value)
    if isinstance(value, type):
        return (lambda: dict(vars(value)), bind(_reset, value)) if _is_own_class(value) else None
    if isinstance(value, dict | set | list | deque):
        return bind(dict if isinstance(value, dict) else list, value), bind(_refill, value)
    if isinstance(value, np.ndarray):
        return value.copy, bind(_overwrite, value)
    if isinstance(value, CellType) and value != CellType():
        return lambda: [value.cell_contents], lambda old: setattr(value, "cell_contents", old[0])
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return lambda: pickle.dumps(bits.state), lambda b: setattr(bits, "state", pickle.loads(b))
    if type(value) in (random.Random, np.random.RandomState):
        return lambda: pickle.dumps(value.__getstate__()), bind(_set_state, value)
    if hasattr(type(value), "cache_clear"):
        return lambda: b"%d" % value.cache_info().currsize, lambda _: value.cache_clear()
    return None


def _is_same(old: Any, new: Any) -> bool:
    if isinstance(old, np.ndarray):
        return bool(old.tobytes() == new.tobytes())
    if isinstance(old, dict):
        return old.keys() == new.keys() and all(new[key] is each for key, each in old.items())
    if isinstance(old, list):
        return list(map(id, old)) == list(map(id, new))
    return bool(old == new)


def _rebind(where: Global, old: list[Any]) -> None:
    where.namespace[where.name] = old[0]
    if old[0] is _UNSET:
        del where.namespace[where.name]


def _reset(kind: type, old: dict[str, Any]) -> None:
    for name in vars(kind).keys() - old.keys():
        delattr(kind, name)
    for name, value in old.items():
        if vars(kind).get(name, _UNSET) is not value:
            setattr(kind, name, value)


def _refill(container: Any, old: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(old)


def _overwrite(array: Any, old: Any) -> None:
    if array.flags.writeable:
        array[...] = old


def _set_state(generator: Any, old: bytes) -> None:
    generator.__setstate__(pickle.loads(old))
