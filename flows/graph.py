"""The flow that loads a graph."""

from typing import Any, cast
from uuid import UUID

from prefect import flow, get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact

from prefect_ensemble import graph
from prefect_ensemble.errors import InputError
from prefect_ensemble.graph.redis_address import PASSWORD_VARIABLE, hide_password
from prefect_ensemble.integration.task_defaults import plain_failures

# Each update is a request to the server.
_SMALLEST_ADVANCE = 0.1


@flow(name="load-graph")
@plain_failures
def load_graph(
    source: str,
    destination: str,
    name: str | None = None,
    directed: bool | None = None,
    options: dict[str, Any] | None = None,
) -> dict[str, object]:
    """Load a graph for studies to share, and return its size, features and digest.

    Args:
        source: An edge list, or a sparse matrix as .npz or .mtx.
        destination: A folder, or redis://host:port without a password.
        name: The graph's name in Redis.
        directed: Whether edges run one way. An edge list needs this.
        options: Further options for reading, such as node_features.
    """
    if hide_password(destination) != destination:
        raise InputError(
            "Prefect records and shows a flow's parameters, so the destination must hold no "
            f"password. Set {PASSWORD_VARIABLE} where the flow runs, and delete this flow run."
        )
    reading: dict[str, Any] = {"directed": directed, **(options or {})}
    loaded = graph.load_graph(source, destination, name=name, progress=_ProgressBars(), **reading)
    get_run_logger().info("Loaded %s: %s", loaded, loaded.summary())
    return loaded.summary()


class _ProgressBars:
    """A progress artifact for each stage."""

    def __init__(self) -> None:
        self._bars: dict[str, UUID] = {}
        self._shown: dict[str, float] = {}

    def __call__(self, stage: str, share: float) -> None:
        if stage not in self._bars:
            self._bars[stage] = cast(UUID, create_progress_artifact(100 * share, description=stage))
        elif share >= min(self._shown[stage] + _SMALLEST_ADVANCE, 1) > self._shown[stage]:
            update_progress_artifact(self._bars[stage], 100 * share)
        else:
            return
        self._shown[stage] = share
