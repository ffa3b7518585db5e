"""The signals that warn of an end, on which a batch takes a checkpoint and returns."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

WARNINGS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)

shutting_down = threading.Event()
"""Set once this process has been warned."""

winding_up = threading.Event()
"""Set while a Ctrl-C is being deferred."""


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


@contextlib.contextmanager
def interrupt_deferred(wind_up: Callable[[], object]) -> Iterator[threading.Event]:
    """The first Ctrl-C calls `wind_up` in a thread, sets the event, and is raised after the block.

    A second one is raised at once. Handlers of the user's own stay as they are.
    """
    is_main, came = threading.current_thread() is threading.main_thread(), threading.Event()
    numbers = [n for n in WARNINGS if is_main and signal.getsignal(n) is signal.default_int_handler]

    def defer(*_: object) -> None:
        if came.is_set():
            raise KeyboardInterrupt
        came.set()
        winding_up.set()
        threading.Thread(target=wind_up, daemon=True).start()

    for number in numbers:
        signal.signal(number, defer)
    try:
        yield came
    finally:
        for number in numbers:
            signal.signal(number, signal.default_int_handler)
        if came.is_set():
            winding_up.clear()
    if came.is_set():
        raise KeyboardInterrupt


def describe_exit(code: int) -> str:
    """As the end of a sentence."""
    if code < 0:
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"ended with exit code {code}"
