"""Finding what members do to the objects that all members in a process share, and undoing it."""

import functools
import pickle
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import CellType
from typing import Any, NamedTuple

import numpy as np

from prefect_ensemble.changes.objects import is_global_generator
from prefect_ensemble.changes.reach import ATOMS, Global, Reach, is_own_class

MOST_BYTES = 64_000_000
"""Of arrays that are copied, to be compared and put back."""
_UNSET = object()
_changed_by_runs: set[tuple[str, int]] = set()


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
        for name, value in Reach(roots).objects:
            size = value.nbytes if isinstance(value, np.ndarray) else 0
            if size <= room and (access := _access(value)):
                self._held.append(_Held(name, value, *access, access[0]()))
                room -= size

    def changed(self) -> set[str]:
        """Name the objects that are not as they were."""
        return {each.name or getattr(each.value, "__name__", "") for each in self._changed()}

    def remember_changed(self) -> None:
        """Note for good what has been changed by running, and so is no constant in this process."""
        _changed_by_runs.update((each.name, id(each.value)) for each in self._changed())

    def leaks(self) -> set[str]:
        """Name the changes that do more than fill what was empty."""
        return {name for each in self._changed() for name in _leaks(each)}

    def restore(self) -> None:
        for each in self._changed():
            each.write(each.before)

    def _changed(self) -> list[_Held]:
        return [each for each in self._held if not _is_same(each.before, each.read())]


def changed_by_runs(reach: Reach) -> set[str]:
    """Name the containers in which this process's runs have left something."""
    found = (name for name, value in reach.objects if (name, id(value)) in _changed_by_runs)
    return {name.partition("[")[0] for name in found}


def _access(value: Any) -> tuple[Callable[[], Any], Callable[[Any], None]] | None:
    """Return how to copy what an object holds, and how to put that back into the same object."""
    bind = functools.partial
    if is_global_generator(value):
        return None  # they are seeded for each member
    if isinstance(value, Global):
        return lambda: [value.namespace.get(value.name, _UNSET)], bind(_rebind, value)
    if isinstance(value, type):
        return (lambda: dict(vars(value)), bind(_reset, value)) if is_own_class(value) else None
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


def _leaks(held: _Held) -> Iterator[str]:
    """Name what has changed in an object, unless it has only been filled, as a cache is."""
    name, value, old, new = held.name, held.value, held.before, held.read()
    if isinstance(value, Global | CellType):
        yield from [name] if _is_replaced(old[0], new[0]) else []
    elif isinstance(value, type | dict):
        for key in old.keys() & new.keys():
            if _is_replaced(old[key], new[key]):
                part = f"{name}[{key!r}]" if type(key) is str else name
                yield f"{value.__name__}.{key}" if isinstance(value, type) else part
    elif isinstance(value, list | deque):
        yield from [name] if old else []
    elif not (isinstance(value, set) or hasattr(value, "cache_clear")):
        yield name


def _is_replaced(old: object, new: object) -> bool:
    is_empty = old is _UNSET or old is None or old is False
    is_empty |= type(old) in (list, dict, tuple) and not old
    is_equal = old is new or (type(old) is type(new) in ATOMS and old == new)
    return not (is_empty or is_equal)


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
