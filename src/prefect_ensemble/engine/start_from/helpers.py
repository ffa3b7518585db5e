"""Telling whether a helper that is taken over from another study would keep that study's values.

Three versions of it are compared, part by part: as `initialize` made it with the old parameters, as
the old steps left it, and as `initialize` makes it now. A part whose first value depends on a
parameter that has changed may be a setting, so it is refused.
"""

import random
from collections import deque
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from prefect_ensemble.engine.simulation.pickling import is_same
from prefect_ensemble.engine.simulation.records import UnsuitableModelError
from prefect_ensemble.engine.simulation.streams import MemberStreams
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.process import Process, overrides

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_NUMBERS = (bool, int, float, complex, np.number, np.ndarray)


class Difference(NamedTuple):
    path: str
    may_be_chance: bool = False
    """Other random numbers would explain it as well as other parameters."""
    has_stepped: bool = False
    """It is not as it began, so it may be a state that was not declared."""


def check_helper(
    process: type[Process],
    name: str,
    versions: tuple[Any, Any, Any],
    is_reseeded: bool,
    with_old_noise: Callable[[], Any],
) -> None:
    """Refuse a helper that would keep a setting of the other study.

    `with_old_noise` gives it as `initialize` makes it now, but from the old random numbers.
    """
    old, saved, new = versions
    is_plain_state = name in process._variables and not _is_object(saved)
    if is_plain_state or overrides(process, "after_start_from"):
        return
    found = list(differences(f"self.{name}", old, saved, new, is_reseeded))
    if any(each.may_be_chance for each in found):
        found = [each for each in found if not each.may_be_chance]
        found += differences(f"self.{name}", old, saved, with_old_noise(), is_reseeded)
    for each in sorted(found, key=lambda each: each.has_stepped):
        raise UnsuitableModelError(
            f"the helper self.{name} of {process.__name__} is taken over, and {each.path} would "
            "stay that of the other study. Define after_start_from(self, ctx), in which to hand "
            f"on this member's parameters and ctx.rng, as in {each.path} = ..."
            + " If it is a state, and should stay, declare it with state()."
            * each.has_stepped
        )


def differences(
    path: str, old: Any, saved: Any, new: Any, is_reseeded: bool
) -> Iterator[Difference]:
    """Yield the parts of `saved` whose first values, `old` and `new`, differ."""
    pending, seen = deque([(path, old, saved, new)]), set[int]()
    while pending:
        at, old, saved, new = pending.popleft()
        parts = _parts(saved)
        if isinstance(saved, Process | Context):
            yield Difference(at)  # that of the twin which read the checkpoint, and takes no step
        elif isinstance(saved, (*GENERATORS, MemberStreams)):
            if is_reseeded or not is_same(old, new):
                yield Difference(at)
        elif parts is None:
            if not is_same(old, new):
                yield Difference(at, True, not is_same(old, saved))
        elif id(saved) not in seen:
            seen.add(id(saved))
            olds, news = _parts(old) or {}, _parts(new) or {}
            pending += [
                (at + key, olds.get(key), each, news.get(key))
                for key, each in parts.items()
                if key in olds or key in news
            ]


def _is_object(value: object) -> bool:
    """Of a class of its own, and not plain data."""
    return hasattr(value, "__dict__") and not isinstance(value, _NUMBERS)


def _parts(value: Any) -> dict[str, Any] | None:
    """By how Python would spell the way to each. None for what is compared whole."""
    if isinstance(value, dict):
        return {f"[{key!r}]": each for key, each in value.items()}
    if isinstance(value, list | tuple | deque):
        return {f"[{number}]": each for number, each in enumerate(value)}
    if isinstance(value, MethodType):
        return {".__self__": value.__self__}
    if isinstance(value, (*_NUMBERS, type, ModuleType, FunctionType)):
        return None
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    names = [name for name in (*getattr(value, "__dict__", ()), *slots) if name[:2] != "__"]
    return {f".{name}": getattr(value, name, None) for name in names} or None
