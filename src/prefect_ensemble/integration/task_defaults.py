"""What all our tasks have in common: retries, caching and logs."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.exceptions import TerminationSignal

from prefect_ensemble.integration.cancellation import raise_if_cancelled
from prefect_ensemble.integration.logs import relayed_logs
from prefect_ensemble.runtime.attempts import RETRY_DELAYS
from prefect_ensemble.store.volumes.volume import StorageError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def ensemble_task(
    run_name: str, **options: Any
) -> Callable[[Callable[Parameters, Result]], Task[Parameters, Result]]:
    """Declare a task that is retried after a storage fault, and after nothing else.

    Prefect's cache is off: its records outlive deleted data, so the store decides what is done.
    """
    defaults: dict[str, Any] = {"retries": len(RETRY_DELAYS), "retry_delay_seconds": RETRY_DELAYS}
    defaults["log_prints"] = None  # as the flow says
    options = defaults | options

    def decorate(function: Callable[Parameters, Result]) -> Task[Parameters, Result]:
        @functools.wraps(function)
        def relaying(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
            with relayed_logs():
                try:
                    return function(*arguments, **named)
                except TerminationSignal:
                    raise_if_cancelled()  # which is no crash
                    raise

        return Task(
            relaying,
            task_run_name=run_name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retry_condition_fn=_is_storage_fault,
            **options,
        )

    return decorate


def _is_storage_fault(task: object, task_run: object, state: State[Any]) -> bool:
    return isinstance(state.data, StorageError)
