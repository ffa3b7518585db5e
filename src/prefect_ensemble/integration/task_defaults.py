"""What all our tasks have in common: retries, caching, logs and failures."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Failed

from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.store.volumes.volume import StorageError

RETRY_DELAYS = [1.0, 3.0, 10.0]
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def ensemble_task(
    run_name: str,
) -> Callable[[Callable[Parameters, Result]], Task[Parameters, Result]]:
    """A task that is retried after a storage fault, and after nothing else.

    Prefect's cache is off: its records outlive deleted data, so the store decides what is done.
    """

    def decorate(function: Callable[Parameters, Result]) -> Task[Parameters, Result]:
        return Task(
            function,
            task_run_name=run_name,
            cache_policy=NO_CACHE,
            persist_result=False,
            log_prints=None,  # as the flow says
            retries=len(RETRY_DELAYS),
            retry_delay_seconds=RETRY_DELAYS,
            retry_condition_fn=_is_storage_fault,
        )

    return decorate


def plain_failures(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """End a flow as Failed with our message alone; its caller still gets the exception."""

    @functools.wraps(function)
    def wrapper(*arguments: Parameters.args, **named: Parameters.kwargs) -> Any:
        try:
            return function(*arguments, **named)
        except EnsembleError as error:
            return Failed(message=str(error), data=error)

    return wrapper


def _without_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], EnsembleError):
        record.exc_info = None
    return True


# A task cannot return its failure as a flow can: its caller would go on with the error as a value.
logging.getLogger("prefect.task_runs").addFilter(_without_traceback)


def _is_storage_fault(task: object, task_run: object, state: State[Any]) -> bool:
    return isinstance(state.data, StorageError)


class _Relay(logging.Handler):
    def __init__(self, deliver: Callable[[int, str], object]) -> None:
        super().__init__(logging.INFO)
        self._deliver = deliver

    def emit(self, record: logging.LogRecord) -> None:
        self._deliver(record.levelno, record.getMessage())


@contextlib.contextmanager
def relayed_logs(deliver: Callable[[int, str], object] | None = None) -> Iterator[None]:
    """Send the engine's log, which knows no Prefect, to the current run's or to `deliver`."""
    logger = logging.getLogger("prefect_ensemble")
    relay = _Relay(deliver or get_run_logger().log)
    level, propagate, handlers = logger.level, logger.propagate, logger.handlers
    logger.handlers = [relay, *(each for each in handlers if not isinstance(each, _Relay))]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)
