"""Hearing of a thread's dealings with files and the environment.

Python's audit events tell of opening and listing. None tells of asking whether a file exists, or of
reading a variable, so those functions are wrapped for as long as anybody listens.
"""

import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from prefect_ensemble.changes.observing.callers import call_of_model

Listener = Callable[[str, tuple[Any, ...], FrameType], None]
"""Takes an event's name, its arguments, and the frame that caused it."""

_EVENTS = frozenset(
    {"open", "exec", "import", "ctypes.dlopen", "sqlite3.connect", "subprocess.Popen", "os.system"}
    | {"os.rename", "os.remove", "os.mkdir", "os.putenv", "os.listdir", "os.scandir"}
    | {"glob.glob/2", "pathlib.Path.glob", "pathlib.Path.rglob", "prefect_ensemble.file"}
)
_WRAPPED = (
    (os, "stat", "stat"),
    (os, "lstat", "stat"),
    (os, "access", "stat"),
    (type(os.environ), "__getitem__", "getenv"),
    (type(os.environ), "__iter__", "environ"),
)
# By thread, with the threads that were there before.
_listeners: dict[int, tuple[Listener, set[threading.Thread]]] = {}
_helpers = weakref.WeakSet[threading.Thread]()
_patches, _lock = contextlib.ExitStack(), threading.Lock()


class _Thread(threading.local):
    is_telling = False


_thread = _Thread()


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Tell `listener` of the events in this thread, and in the threads that the model starts."""
    thread = threading.get_ident()
    with _lock:
        _add_audit_hook()
        for owner, name, event in () if _listeners else _WRAPPED:
            _wrap(owner, name, event)
        outer = _listeners.get(thread)
        _listeners[thread] = listener, set(threading.enumerate())
    try:
        yield
    finally:
        with _lock:
            del _listeners[thread]
            if outer:
                _listeners[thread] = outer
            if not _listeners:
                _patches.close()


@functools.cache
def _add_audit_hook() -> None:
    """Install the audit hook. It cannot be removed, so it does nothing while nobody listens."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _listeners and event in _EVENTS:
            _tell(event, arguments)

    sys.addaudithook(hook)


def _wrap(owner: Any, name: str, event: str) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None:
            _tell(event, arguments)
        return original(*arguments, **options)

    # The standard library looks its own functions up in these.
    for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        if original in able:
            able.add(wrapper)
            _patches.callback(able.discard, wrapper)
    setattr(owner, name, wrapper)
    _patches.callback(setattr, owner, name, original)


def _tell(event: str, arguments: tuple[Any, ...]) -> None:
    if _thread.is_telling:
        return
    _thread.is_telling = True
    try:
        for listener in _listeners_here():
            listener(event, arguments, sys._getframe(2))
    except Exception:
        pass  # it would be raised in the model, from its call to `open`
    finally:
        _thread.is_telling = False


def _listeners_here() -> list[Listener]:
    if own := _listeners.get(threading.get_ident()):
        return [own[0]]
    # Another thread is the model's if it began later, and acts while the model runs.
    thread, found = threading.current_thread(), []
    for owner, (listener, older) in list(_listeners.items()):
        if (thread in _helpers or thread not in older) and _is_in_model(owner):
            _helpers.add(thread)
            found.append(listener)
    return found


def _is_in_model(thread: int) -> bool:
    return call_of_model(sys._current_frames()[thread]) is not None
