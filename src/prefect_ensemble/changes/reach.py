"""The objects that a model's code can reach, and which all members in a process therefore share."""

import contextlib
import functools
import itertools
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from types import (
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple, TypeVar

from prefect_ensemble.changes.objects import is_importable
from prefect_ensemble.model.bytecode import names_in
from prefect_ensemble.model.places import is_local
from prefect_ensemble.model.process import Process

MOST_OBJECTS = 50_000

_MOST_LOADED_BYTES = 8_000_000  # labelled data may still be on disk
ATOMS = (bool, int, float, complex, str, bytes, type(None))
_WRAPPERS = (property, functools.cached_property, functools.partial, MethodType)
_WRAPPED = ("fget", "fset", "func", "args", "keywords", "__func__", "__self__")
Found = TypeVar("Found")


class Global(NamedTuple):
    """A name in a module, which need not have a value yet."""

    namespace: dict[str, Any]
    name: str


class Reach:
    """One walk over a model's objects, which does not enter libraries, and what follows from it."""

    def __init__(self, roots: Iterable[object]) -> None:
        found: dict[object, tuple[str, Any]] = {}
        self.atoms: list[tuple[str, Any]] = []
        """The numbers and texts that the objects hold, each with its name."""
        pending = deque(("", root) for root in roots)
        while pending and len(found) < MOST_OBJECTS:
            name, value = held = pending.popleft()
            key = (id(value.namespace), value.name) if isinstance(value, Global) else id(value)
            if type(value) in ATOMS:
                self.atoms.append(held)
            elif key not in found:
                found[key] = held
                pending.extend(itertools.islice(_neighbours(name, value), MOST_OBJECTS))
        self.objects = list(found.values())
        """Each with the name by which it is first reached."""

    def of_type(self, kind: type[Found]) -> list[Found]:
        return [each for _, each in self.objects if isinstance(each, kind)]

    @functools.cached_property
    def own_functions(self) -> list[FunctionType]:
        """The functions that the user wrote, and the methods of an installed model."""
        classes = [each for each in self.of_type(type) if is_own_class(each)]
        modules = {each.__module__ for each in classes if not is_engines(each)}
        return [
            each
            for each in self.of_type(FunctionType)
            if each.__module__ in modules or _is_own(sys.modules.get(each.__module__))
        ]


def definitions(roots: Iterable[object]) -> dict[str, type | FunctionType]:
    """Return the classes and functions that no import gives, as a notebook's, by unique names."""
    found = [each for _, each in Reach(roots).objects if isinstance(each, type | FunctionType)]
    found = [each for each in found if not is_importable(each) and each.__name__ != "<lambda>"]
    uses = Counter(each.__qualname__ for each in found)
    return {each.__qualname__: each for each in found if uses[each.__qualname__] == 1}


def is_engines(kind: type) -> bool:
    """Tell whether a class is of our making, as an adapter's process is."""
    return kind.__module__.startswith("prefect_ensemble.model.")


def _is_own(module: object) -> bool:
    if not isinstance(module, ModuleType):
        return True  # of a file that is not, or no longer, among the imported
    return module.__name__ == "__main__" or is_local(vars(module).get("__file__") or "")


def is_own_class(kind: type) -> bool:
    is_process = issubclass(kind, Process) and kind is not Process
    return is_process or _is_own(sys.modules.get(kind.__module__))


def _neighbours(name: str, value: Any) -> Iterator[tuple[str, object]]:
    kind = type(value)
    if isinstance(value, Global):
        if value.name in value.namespace:
            yield name, value.namespace[value.name]
    elif isinstance(value, FunctionType):
        if _is_own(sys.modules.get(value.__globals__.get("__name__", ""))):
            yield from _globals_of(value)
        yield from zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        for each in (value.__defaults__, value.__kwdefaults__, vars(value)):
            yield value.__name__, each
    elif isinstance(value, type):
        if is_own_class(value):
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
    elif kind is SimpleNamespace or is_own_class(kind):
        yield from ((name, kind), (name, getattr(value, "__dict__", None)))
        slots = (each for each in vars(kind).items() if type(each[1]) is MemberDescriptorType)
        yield from ((f"{name}[{key!r}]", getattr(value, key, None)) for key, _ in slots)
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
    """Yield a function's globals, and those of the user's modules that it names, as in `a.B`."""
    names, own = sorted(names_in(function.__code__)), function.__globals__
    spaces = [("", own)]
    # One that it imports as it runs may not be there yet, so its values get names of their own.
    late = {name: sys.modules[name] for name in names if name in sys.modules and name not in own}
    spaces += [(f"{name}.", vars(each)) for name, each in late.items() if _is_own_module(each)]
    for prefix, space in spaces:
        for name in names:
            if name in space or space is own:
                yield prefix + name, Global(space, name)
            module = space.get(name)
            if _is_own_module(module) and all(vars(module) is not each for _, each in spaces):
                spaces.append((prefix, vars(module)))


def _is_own_module(value: object) -> bool:
    return isinstance(value, ModuleType) and _is_own(value)
