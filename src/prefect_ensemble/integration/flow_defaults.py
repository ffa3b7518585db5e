"""What all our flows have in common."""

import functools
import inspect
import logging
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from prefect import Flow, get_run_logger
from prefect.context import FlowRunContext
from prefect.runtime import flow_run
from prefect.states import Cancelled, Failed

from prefect_ensemble._compat.prefect import has_source
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.errors import EnsembleError, RunCancelledError
from prefect_ensemble.integration.logs import relayed_logs
from prefect_ensemble.integration.run_names import first_name
from prefect_ensemble.integration.server.launch import some_server
from prefect_ensemble.integration.server.outage import confined_outage, outliving_server
from prefect_ensemble.integration.task_runner import EnsembleTaskRunner
from prefect_ensemble.processes.child import warm_up
from prefect_ensemble.study.study import Study

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

logger = logging.getLogger(__name__)


class EnsembleFlow(Flow[Parameters, Result]):
    """A flow that finds a server for itself, and that can be deployed from a variable."""

    _home = ""
    """The module whose top level was running when the flow was made."""
    is_served = False
    """A runner in this process hands the flow itself to each run, which then imports nothing."""

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        warm_up()
        with some_server(), confined_outage():
            return super().__call__(*arguments, **named)

    def with_options(self, **options: Any) -> Flow[Parameters, Result]:
        """Copy the flow and keep its class, as a plain flow would record a study's content."""
        flow = super().with_options(**options)
        flow.__class__ = type(self)
        vars(flow)["_home"] = _running_module()
        return flow

    def serve(self, *arguments: Any, **named: Any) -> None:
        self.is_served = True
        super().serve(*arguments, **named)

    def to_deployment(self, *arguments: Any, **named: Any) -> Any:
        self._name_after_variable()
        return super().to_deployment(*arguments, **named)

    async def ato_deployment(self, *arguments: Any, **named: Any) -> Any:
        self._name_after_variable()
        return await super().ato_deployment(*arguments, **named)

    def _name_after_variable(self) -> None:
        """Take the name of the variable that holds this flow, by which each run imports it."""
        if "<locals>" not in self.fn.__qualname__ or has_source(self):
            return
        variables = getattr(sys.modules.get(self._home), "__dict__", {})
        name = next((name for name, value in variables.items() if value is self), None)
        if name and "__file__" in variables:
            self.__module__, self.__name__, self.fn.__qualname__ = self._home, name, name
        elif not self.is_served:
            logger.warning(
                "The runs of this deployment will not find their flow. Keep it in a variable at "
                "the top of a file, as in flu = study_flow('flu.yaml'), and deploy that."
            )

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Give Prefect a study's name alone, as its content may be large or hold a password."""
        recorded = {name: _recorded(value) for name, value in parameters.items()}
        # Prefect's encoder imports FastAPI, which takes longer than a small study does.
        is_plain = all(type(value) in (str, bool, int, type(None)) for value in recorded.values())
        return recorded if is_plain else super().serialize_parameters(recorded)


def ensemble_flow(name: str) -> Callable[[Callable[Parameters, Result]], Flow[Parameters, Result]]:
    """Declare a flow on a study's Dask cluster, whose failures are messages and not tracebacks."""

    def decorate(function: Callable[Parameters, Result]) -> Flow[Parameters, Result]:
        flow = EnsembleFlow(
            plain_failures(_outliving_server(function)),
            name=name,
            description=_description(function),
            flow_run_name=_run_name,
            task_runner=EnsembleTaskRunner(),
            validate_parameters=False,
            persist_result=False,
            log_prints=True,
        )
        flow._home = _running_module()
        return flow

    return decorate


def _running_module() -> str:
    """Name the innermost module whose top level is running."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    modules = (frame.f_globals for frame in frames if frame.f_code.co_name == "<module>")
    return str(next(modules, {}).get("__name__", ""))


def _description(function: Callable[..., object]) -> str:
    """Return the prose of a docstring. Prefect would show its arguments and example too."""
    return (inspect.getdoc(function) or "").partition("\n\nArgs:")[0]


def plain_failures(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """End a flow with our message alone; its caller still gets the exception."""

    @functools.wraps(function)
    def wrapper(*arguments: Parameters.args, **named: Parameters.kwargs) -> Any:
        try:
            with relayed_logs():
                return function(*arguments, **named)
        except RunCancelledError as error:
            return Cancelled(message=str(error), data=error)
        except EnsembleError as error:
            # Prefect logs a state that is returned as mere information.
            get_run_logger().error("%s", error)
            return Failed(message=str(error), data=error)

    return wrapper


def _outliving_server(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    @functools.wraps(function)
    def wrapper(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
        warm_up()
        with outliving_server():
            return function(*arguments, **named)

    return wrapper


def _recorded(value: object) -> object:
    value = value.study if isinstance(value, Setup) else value
    return str(value.file or value.name) if isinstance(value, Study) else value


def _run_name() -> str:
    context = FlowRunContext.get()
    study = ((context and context.parameters) or {}).get("study")
    study = study.study if isinstance(study, Setup) else study
    if isinstance(study, Study):
        return first_name(study.name, study.run_date)
    if isinstance(study, str | os.PathLike):
        return first_name(Path(study).stem)
    return flow_run.name or "study"
