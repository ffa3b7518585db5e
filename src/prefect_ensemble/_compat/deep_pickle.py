"""Pickling objects that are linked more deeply than Python can recurse, as a grid's cells are.

Each thread has its own allowance of recursion, so the descent goes on in a new thread whenever one
has used it up. No limit of the whole process is changed. Loading a pickle needs no recursion.
"""

import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_LEVELS_PER_THREAD = 150
_MOST_LEVELS = 150_000
"""Ends the descent into an object that makes new ones without end."""


class DeepPickler(pickle._Pickler):
    """Follows the rules of a cloudpickle pickler, more slowly."""

    def __init__(self, stream: io.BytesIO, protocol: int, rules: Any) -> None:
        super().__init__(stream, protocol)
        for name in ("persistent_id", "reducer_override", "dispatch_table"):
            setattr(self, name, getattr(rules, name))
        self._level = -1

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        self._level += 1
        if self._level > _MOST_LEVELS:
            raise pickle.PicklingError("its objects are nested too deeply")
        save = super().save  # type: ignore[misc]
        if self._level % _LEVELS_PER_THREAD or type(obj) in (str, int, float):
            save(obj, save_persistent_id)
        else:
            with ThreadPoolExecutor(1) as thread:
                thread.submit(save, obj, save_persistent_id).result()
        self._level -= 1
