"""The local files that a model really opens, as Python's audit events tell.

C libraries and other programs open files unseen. Those show only in the model's behaviour.
"""

import contextlib
import functools
import os
import sys
import threading
import time
import weakref
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, Self

from prefect_ensemble.changes.source import text_digest
from prefect_ensemble.io.digests import file_digest
from prefect_ensemble.model.code import Code
from prefect_ensemble.model.places import is_local, is_local_data

ABSENT = "absent"
_WRITES = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_EVENTS = frozenset(
    {"open", "exec", "import", "ctypes.dlopen", "sqlite3.connect", "subprocess.Popen", "os.rename"}
)
# The modules of ours that call a model. What any other opens is the business of the engine.
_CALLERS = tuple(
    f"prefect_ensemble.{name}"
    for name in (
        *("engine.", "gallery.", "model.code", "model.adapters.function", "model.adapters.bmi"),
        *("model.adapters.simlab", "model.adapters.workspace"),
    )
)
_SOURCE_READERS = {"linecache", "inspect", "tokenize"}


@dataclass
class Opened:
    """By absolute path."""

    read: dict[str, str] = field(default_factory=dict)
    """The digest of each file when it was first opened."""
    written: set[str] = field(default_factory=set)

    def __or__(self, other: "Opened") -> "Opened":
        return Opened(other.read | self.read, self.written | other.written)


def content_of(path: Path) -> str:
    """A digest. In Python code, comments and layout do not count."""
    try:
        return text_digest(path.read_bytes()) if path.suffix == ".py" else file_digest(path)
    except OSError:
        return ABSENT


class Observer:
    """Notes what a model opens in this thread, and in threads that it starts."""

    def __init__(self, code: Code | None = None, known: Collection[str] = ()) -> None:
        """`known` files are not read again, and are reported only if the model writes them.

        Without `code`, the model is being loaded.
        """
        self._modules = {source.path for source in code.modules.values()} if code else set()
        self._is_loading = code is None
        self._seen, self._written = {*known, *self._modules}, set[str]()
        self._opened, self._updatable = Opened(), set[str]()
        self._missing: list[str] = []

    def __enter__(self) -> Self:
        _install()
        self._since, self._thread = time.time(), threading.get_ident()
        self._older = set(threading.enumerate())
        self._outer = _observers.get(self._thread)
        _observers[self._thread] = self
        return self

    def __exit__(self, *exception: object) -> None:
        del _observers[self._thread]
        if self._outer:
            _observers[self._thread] = self._outer

    def is_served_by(self, thread: threading.Thread) -> bool:
        """Whether another thread is the model's: one that began later, and acts while it runs."""
        is_candidate = thread in _helpers or thread not in self._older
        if is_candidate and _is_called_by_model(sys._current_frames()[self._thread], writes=False):
            _helpers.add(thread)
            return True
        return False

    def take(self, *, was_brief: bool = False) -> Opened:
        """What is new since the last call.

        A file that changed in a time so brief that nobody can have edited it is the model's own.
        """
        opened, self._opened = self._opened, Opened()
        self.settle(failed=False)
        for path, first in list(opened.read.items()):
            now = content_of(Path(path))
            if now != first and (was_brief or now == ABSENT or path in self._updatable):
                opened.written.add(path)
        read = {path: each for path, each in opened.read.items() if path not in opened.written}
        return Opened(read, {path for path in opened.written if Path(path).is_file()})

    def settle(self, *, failed: bool) -> None:
        """A file that a member missed is an input, unless it failed: then making it is the cure."""
        while self._missing:
            path = self._missing.pop()
            if failed:
                self._seen.discard(path)
                self._opened.read.pop(path, None)

    def notice(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        target, flags = _file_of(event, arguments)
        if not isinstance(target, str | bytes | os.PathLike):
            return
        path = os.path.abspath(os.fsdecode(target))  # noqa: PTH100
        writes = bool(flags & _WRITES)
        is_late_import = event == "exec" and not (self._is_loading or path in self._modules)
        is_new = path not in (self._written if writes else self._seen)
        if not ((is_new or is_late_import) and is_local_data(path)):
            return
        if not _is_called_by_model(frame, writes):
            return
        if is_late_import:
            _executed.add(path)
        if is_new:
            self._record(Path(path), flags, is_sought=event == "open" and bool(arguments[1]))

    def _record(self, file: Path, flags: int, *, is_sought: bool) -> None:
        # A database is made by opening it.
        path, writes = str(file), flags & _WRITES or (flags & os.O_RDWR and not file.exists())
        self._seen.add(path)
        # A file that is younger than the run was made by a library or program of the model.
        if writes or (file.is_file() and self._since <= file.stat().st_mtime <= time.time()):
            self._written.add(path)
            self._opened.written.add(path)
        elif file.is_file():
            self._opened.read[path] = content_of(file)
            if flags & os.O_RDWR:
                self._updatable.add(path)
        elif is_sought and not file.exists():
            self._opened.read[path] = ABSENT
            self._missing.append(path)


_observers: dict[int, Observer] = {}
_helpers = weakref.WeakSet[threading.Thread]()
_executed: set[str] = set()


def forget_late_imports() -> None:
    """So that a module which a model imports as it runs is read again, and seen to be read."""
    for name, module in list(sys.modules.items()) if _executed else ():
        if getattr(module, "__dict__", {}).get("__file__") in _executed and name != "__main__":
            del sys.modules[name]
    _executed.clear()


@functools.cache
def _install() -> None:
    """An audit hook cannot be removed. Outside an observer, this one does nothing."""
    sys.addaudithook(_hook)


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if not (_observers and event in _EVENTS):
        return
    # An error here would be raised in the model, from its call to `open`.
    with contextlib.suppress(Exception):
        own = _observers.get(threading.get_ident())
        for observer in [own] if own else list(_observers.values()):
            if own or observer.is_served_by(threading.current_thread()):
                observer.notice(event, arguments, sys._getframe(1))


def _file_of(event: str, arguments: tuple[Any, ...]) -> tuple[object, int]:
    """With the flags that `os.open` would take."""
    match event:
        case "open":
            return arguments[0], arguments[2]
        case "exec":
            return arguments[0].co_name == "<module>" and arguments[0].co_filename, os.O_RDONLY
        case "import":  # it has a file only if the module is compiled
            return arguments[1], os.O_RDONLY
        case "os.rename":
            return arguments[1], os.O_WRONLY
    return arguments[0], os.O_RDWR if event == "sqlite3.connect" else os.O_RDONLY


def _is_called_by_model(frame: FrameType | None, writes: bool) -> bool:
    while frame:
        module, code = frame.f_globals.get("__name__") or "", frame.f_code
        if module.startswith("prefect_ensemble."):
            # What goes into a program's folder is written by us, from files that already count.
            return module.startswith(_CALLERS) and (writes or ".workspace." not in module)
        if module in _SOURCE_READERS:
            return False
        if code.co_name == "<module>" and not code.co_filename.startswith("<"):
            return is_local(code.co_filename)  # what a library reads on import is its own
        frame = frame.f_back
    return True  # a thread of the model's
