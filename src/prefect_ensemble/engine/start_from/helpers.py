"""Telling whether a helper that is taken over from another study would keep that study's values.

Three versions of it are compared, part by part: as `initialize` made it with the old parameters, as
the old steps left it, and as `initialize` makes it now. A part that depends on what has changed,
and that no step touched, is a setting and not state.
"""

import logging
import random
from collections import deque
from collections.abc import Iterator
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
_REMEDY = "Define after_start_from(self, ctx), in which to hand on"
logger = logging.getLogger(__name__)


class Doubt(NamedTuple):
    path: str
    is_certain: bool
    """Otherwise the steps have changed it, so it may be state whose first value merely differs."""


def check_helper(
    process: type[Process],
    name: str,
    old: Any,
    saved: Any,
    new: Any,
    is_reseeded: bool,
    said: set[str],
) -> None:
    """Refuse a helper that would keep a setting of the other study. `said` has past warnings."""
    is_plain_state = name in process._variables and not _is_object(saved)
    if is_plain_state or overrides(process, "after_start_from"):
        return
    what = f"the helper self.{name} of {process.__name__} is taken over"
    for doubt in _doubts(f"self.{name}", old, saved, new, is_reseeded):
        if doubt.is_certain:
            raise UnsuitableModelError(
                f"{what}, and {doubt.path} would stay that of the other study. {_REMEDY} this "
                f"member's parameters and ctx.rng, as in {doubt.path} = ..."
            )
        if what not in said:
            said.add(what)
            logger.warning(
                "start_from: %s, though its first value depends on what has changed. If it is "
                "state, declare it as such. %s the new values otherwise.",
                what,
                _REMEDY,
            )


def _doubts(path: str, old: Any, saved: Any, new: Any, is_reseeded: bool) -> Iterator[Doubt]:
    pending, seen = deque([(path, old, saved, new)]), set[int]()
    while pending:
        at, old, saved, new = pending.popleft()
        parts = _parts(saved)
        if isinstance(saved, Process | Context):
            yield Doubt(at, True)  # that of the twin which read the checkpoint, and takes no step
        elif isinstance(saved, (*GENERATORS, MemberStreams)):
            if is_reseeded or not is_same(old, new):
                yield Doubt(at, True)
        elif parts is None:
            if not is_same(old, new):
                yield Doubt(at, not isinstance(saved, _NUMBERS) or is_same(old, saved))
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
