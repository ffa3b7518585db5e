"""The signals that warn of an end, on which a batch takes a checkpoint and returns."""

import contextlib
import signal
import threading
from collections.abc import Iterator

WARNINGS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)

shutting_down = threading.Event()
"""Set once this process has been warned."""


@contextlib.contextmanager
def warnings_interrupt() -> Iterator[None]:
    """Take a queue system's warning as Ctrl-C. Only the main thread can."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGUSR1, signal.SIGUSR2) if is_main else ()
    previous = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, former in previous.items():
            signal.signal(number, former)


def describe_exit(code: int) -> str:
    """As the end of a sentence."""
    if code < 0:
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"ended with exit code {code}"
