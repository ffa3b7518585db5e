"""Running the probe in a process of its own, since a model may crash or hang."""

from prefect_ensemble.engine.planning.probe import Findings, Prober, Request, probe_member
from prefect_ensemble.engine.running.heartbeat import timeout_message
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.processes.child import WorkerDiedError, call_in_child
from prefect_ensemble.runtime.executors.executor import Executor
from prefect_ensemble.study.members import Members

_LOADING_SECONDS = 5.0


def prober_for(executor: Executor, timeout: float | None) -> Prober:
    """The probe runs in this process only if the members will."""
    return isolated_prober(timeout) if executor.is_isolated else probe_member


def isolated_prober(timeout: float | None) -> Prober:
    def prober(spec: SimulationSpec, member: Members, request: Request) -> Findings | str:
        call = spec.code.as_call(probe_member, spec, member, request)
        try:
            limit = timeout and timeout + min(timeout, request.repeat_within) + _LOADING_SECONDS
            return call_in_child(call, limit)
        except WorkerDiedError as death:
            return f"WorkerDied: the model crashed. {death}"
        except TimeoutError:
            return f"TimeoutError: {timeout_message(timeout or 0)}"

    return prober
