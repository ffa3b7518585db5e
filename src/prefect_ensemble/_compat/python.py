"""Parsing Python's source safely beside other threads."""

import ast
import contextlib
import gc
import threading
from collections.abc import Iterator
from typing import Any

_lock = threading.RLock()


@contextlib.contextmanager
def parsing() -> Iterator[None]:
    """Surround a call that builds a syntax tree.

    In Python 3.11 a garbage collection can hand over to another thread halfway through. If that
    thread parses too, this one fails with "AST constructor recursion depth mismatch".
    """
    with _lock, contextlib.ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        yield


@parsing()
def parse(text: str | bytes, mode: str = "exec") -> Any:
    return ast.parse(text, mode=mode)
