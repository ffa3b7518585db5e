"""Running the probe in a process of its own, since a model may crash or hang."""

from prefect_ensemble.engine.planning.probe import Findings, Prober, probe_member
from prefect_ensemble.engine.stepping.heartbeat import timeout_message
from prefect_ensemble.engine.stepping.spec import SimulationSpec, pack, unpack
from prefect_ensemble.runtime.processes import ProcessDiedError, call_in_child
from prefect_ensemble.study.members import Members

_LOADING_SECONDS = 5.0


def isolated_prober(timeout: float | None) -> Prober:
    def prober(spec: SimulationSpec, member: Members, total: int) -> Findings | str:
        packed = pack(spec.code, (spec, member, total))
        try:
            return call_in_child(_probe, packed, timeout=timeout and timeout + _LOADING_SECONDS)
        except ProcessDiedError as death:
            return f"WorkerDied: the model ended its process ({death})"
        except TimeoutError:
            return f"TimeoutError: {timeout_message(timeout or 0)}"

    return prober


def _probe(packed: bytes) -> Findings | str:
    return probe_member(*unpack(packed))
