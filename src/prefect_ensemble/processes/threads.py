"""Threads beside a run, and settings that runs in several threads share."""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from prefect_ensemble.processes.channel import Result


def in_thread(function: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """Call a function in a new thread.

    It has the caller's context, and never keeps the process from ending.
    """
    outcome, context = Future[Result](), contextvars.copy_context()

    def work() -> None:
        try:
            outcome.set_result(context.run(function, *arguments))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return outcome


def shared(
    setting: Callable[[], Iterator[None]],
) -> Callable[[], contextlib.AbstractContextManager[None]]:
    """Make a context manager for blocks that may overlap: the first enters, and the last leaves."""
    lock, stack, users = threading.Lock(), contextlib.ExitStack(), 0

    @contextlib.contextmanager
    @functools.wraps(setting)
    def use() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                stack.enter_context(contextlib.contextmanager(setting)())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    stack.close()

    return use
