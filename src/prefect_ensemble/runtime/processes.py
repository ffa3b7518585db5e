"""Starting processes quickly: they are forked from one that has already imported everything."""

import atexit
import contextlib
import multiprocessing
import multiprocessing.spawn
import os
import signal
import threading
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, TypeVar

START_METHOD = "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
_PRELOAD = [
    "prefect_ensemble.runtime.preloading",
    "prefect_ensemble.flows",
    # What each worker would otherwise import at its start, or in its first task.
    *("anyio._backends._asyncio", "distributed.http.worker.prometheus", "pydantic.v1"),
    *("numpy.ma", "prefect_ensemble.blocks"),
    "prefect_ensemble.runtime.preloaded",
]
# Members run side by side, so threads inside each would only compete.
THREAD_VARIABLES = [f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")]
_QUIET = {
    "DASK_LOGGING__DISTRIBUTED": "critical",
    # After a kill it would warn of the semaphores that it is there to remove.
    "PYTHONWARNINGS": "ignore:resource_tracker:UserWarning",
}
# Otherwise glibc may return each step's temporary arrays to the system, and fault them in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**26)}
_OUR_PROCESSES = ("Dask Worker process", "prefect-ensemble")
_is_warm = False
Result = TypeVar("Result")


class ProcessDiedError(Exception):
    pass


def warm_up() -> None:
    """Start the fork server, which then imports Prefect and Dask while this process does."""
    global _is_warm
    if _is_warm:
        return
    _is_warm = True
    _spare_main_script()
    if START_METHOD == "forkserver":
        from multiprocessing import forkserver

        forkserver.set_forkserver_preload(_PRELOAD)
        defaults = dict.fromkeys(THREAD_VARIABLES, "1") | _QUIET | _KEEP_MEMORY
        unset = {name: value for name, value in defaults.items() if name not in os.environ}
        # Helper processes that start now inherit the ignoring, and so outlive a warning.
        with _environment(unset), handling_warnings(signal.SIG_IGN):
            forkserver.ensure_running()
        atexit.register(_end_fork_server, os.getpid())


def call_in_child(
    function: Callable[..., Result], *arguments: Any, timeout: float | None = None
) -> Result:
    """Call a function in a process that may die. Raises ProcessDiedError or TimeoutError."""
    warm_up()
    context: Any = multiprocessing.get_context(START_METHOD)
    ours, theirs = context.Pipe()
    child = context.Process(
        target=_answer,
        args=(theirs, dict(os.environ), function, arguments),
        name="prefect-ensemble",
    )
    child.start()
    theirs.close()
    try:
        ours.recv()  # the time limit starts once the process has
        if not ours.poll(timeout):
            raise TimeoutError
        answer: Result = ours.recv()
        return answer
    except (EOFError, ConnectionError):
        child.join()
        code = child.exitcode
        reason = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        raise ProcessDiedError(reason) from None
    finally:
        child.kill()
        child.join()
        ours.close()


def _answer(
    pipe: Connection, environment: dict[str, str], function: Callable[..., Any], arguments: Any
) -> None:
    def leave_with_parent() -> None:
        with contextlib.suppress(EOFError, OSError):
            pipe.recv()
        os._exit(1)

    os.environ.update(environment)
    threading.Thread(target=leave_with_parent, daemon=True).start()
    pipe.send(None)
    pipe.send(function(*arguments))


def _spare_main_script() -> None:
    """Keep our processes from running the user's script again, as multiprocessing would.

    Classes from that script travel by value, so it needs no `if __name__ == "__main__"`.
    """
    standard = multiprocessing.spawn.get_preparation_data

    def preparation_data(name: str) -> dict[str, Any]:
        data = standard(name)
        is_ours = name.startswith(_OUR_PROCESSES)
        return {k: v for k, v in data.items() if not (is_ours and k.startswith("init_main"))}

    multiprocessing.spawn.get_preparation_data = preparation_data


def _end_fork_server(owner: int) -> None:
    """It would finish its imports first, and keep our output pipes open meanwhile."""
    from multiprocessing import forkserver

    server = getattr(forkserver._forkserver, "_forkserver_pid", None)
    if server and os.getpid() == owner and not multiprocessing.active_children():
        with contextlib.suppress(ProcessLookupError):
            os.kill(server, signal.SIGKILL)


@contextlib.contextmanager
def handling_warnings(handler: Any) -> Iterator[None]:
    """Handle the signals by which schedulers warn of a job's end. Only the main thread can."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGUSR1, signal.SIGUSR2) if is_main else ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, former in previous.items():
            signal.signal(number, former)


@contextlib.contextmanager
def _environment(additions: dict[str, str]) -> Iterator[None]:
    os.environ.update(additions)
    try:
        yield
    finally:
        for name in additions:
            del os.environ[name]
