"""The signals that warn of an end, on which a batch takes a checkpoint and returns."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)

shutting_down = threading.Event()
"""Set once this process has had a stop signal, until a deferred interrupt has been raised."""


def is_shutting_down() -> bool:
    """Ask in whichever process this is called, since the event itself cannot be sent."""
    return shutting_down.is_set()


@contextlib.contextmanager
def stop_signals_interrupt() -> Iterator[None]:
    """Take a queue system's stop signals as Ctrl-C. Only the main thread can."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGUSR1, signal.SIGUSR2) if is_main else ()
    previous = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, former in previous.items():
            signal.signal(number, former)


@contextlib.contextmanager
def interrupt_deferred(announce: Callable[[], object]) -> Iterator[None]:
    """Put off the first Ctrl-C until the block has ended. It sets `shutting_down` meanwhile.

    `announce` is then called in a thread. A second Ctrl-C is raised at once. Handlers of the user's
    own stay as they are.
    """
    is_main = threading.current_thread() is threading.main_thread()
    usual = signal.default_int_handler
    numbers = [number for number in STOP_SIGNALS if is_main and signal.getsignal(number) is usual]

    def defer(*_: object) -> None:
        if shutting_down.is_set():
            raise KeyboardInterrupt
        shutting_down.set()
        threading.Thread(target=announce, daemon=True).start()

    for number in numbers:
        signal.signal(number, defer)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, usual)
        if numbers and shutting_down.is_set():
            shutting_down.clear()
            raise KeyboardInterrupt from None


def describe_exit(code: int) -> str:
    """Say how a process ended, as the end of a sentence."""
    if code < 0:
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"ended with exit code {code}"
