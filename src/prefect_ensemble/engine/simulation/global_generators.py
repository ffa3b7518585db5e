"""The global generators of NumPy and `random`: seeded for each member, and kept in checkpoints.

Seeding them costs a quarter of a small member's time, so it waits until a model is seen to draw.
They belong to the whole process, so one thread at a time has them, and gives them back as found.
Threads that run no model draw from spare generators meanwhile; see `bystanders`.
"""

import contextlib
import random
import threading
from typing import Any, Self

import numpy as np

from prefect_ensemble.engine.simulation import bystanders
from prefect_ensemble.io.digests import mix
from prefect_ensemble.study.identity import Keys

State = tuple[Any, Any]

_lock = threading.RLock()
_thread = threading.local()


class UnseededDrawError(BaseException):
    """The work since the last commit drew numbers that were not its own, and is to be repeated."""


class GlobalGenerators:
    """A stretch of work in this thread. If it `seeds`, they are seeded for each member in it."""

    def __init__(self, *, seeds: bool) -> None:
        self._seeds_at_once, self.seeds = seeds, False
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._undo.enter_context(bystanders.diverted())
        self._found = current_state()
        if self._seeds_at_once:
            self._take()
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()

    def require_no_unseeded_draws(self) -> None:
        if not self.seeds and current_state() != self._found:
            self._take()
            raise UnseededDrawError

    def _take(self) -> None:
        if not _lock.acquire(blocking=False):
            _lock.acquire()
            self._found = current_state()  # before, it was that of another thread's member
        _thread.depth, self.seeds = getattr(_thread, "depth", 0) + 1, True
        self._undo.callback(self._give_back)

    def _give_back(self) -> None:
        restore(self._found)
        _thread.depth -= 1
        _lock.release()


def are_seeded() -> bool:
    return bool(vars(_thread).get("depth"))


def seed(keys: Keys) -> State:
    """From a member's key, and independently of its `ctx.rng`."""
    words = mix(keys[:, 0]).astype("<u8")
    np.random.seed(words.view("<u4"))
    random.seed(words.tobytes())
    return current_state()


def current_state() -> State:
    """As values that compare, and that pickle without naming a class."""
    state: Any = np.random.get_state(legacy=False)
    if state["bit_generator"] == "MT19937":
        state["state"]["key"] = state["state"]["key"].astype("<u4").tobytes()
    return state, random.getstate()


def restore(state: State) -> None:
    """A part that is None stays as it is."""
    of_numpy, of_random = state
    if of_numpy and of_numpy["bit_generator"] == "MT19937":
        key = np.frombuffer(of_numpy["state"]["key"], "<u4")
        of_numpy = of_numpy | {"state": of_numpy["state"] | {"key": key}}
    if of_numpy:
        np.random.set_state(of_numpy)
    if of_random:
        random.setstate(of_random)


def drawn_since(seeded: State) -> State:
    """The present state, with None for a generator that is still as it was seeded."""
    of_numpy, of_random = (
        None if now == then else now for now, then in zip(current_state(), seeded, strict=True)
    )
    return of_numpy, of_random
