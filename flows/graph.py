"""The flow that loads a graph."""

from typing import Any

from prefect import flow, get_run_logger

from prefect_ensemble import graph
from prefect_ensemble.errors import InputError
from prefect_ensemble.graph.redis.address import PASSWORD_VARIABLE, hide_password
from prefect_ensemble.integration.flow_defaults import plain_failures
from prefect_ensemble.integration.reports.stages import StageBars


@flow(
    name="load-graph", description="Load a graph for studies to share, into a folder or into Redis."
)
@plain_failures
def load_graph(
    source: str,
    destination: str,
    name: str | None = None,
    directed: bool | None = None,
    options: dict[str, Any] | None = None,
) -> dict[str, object]:
    r"""Load a graph for studies to share, into a folder or into Redis.

    Args:
        source: An edge list, or a sparse matrix as .npz or .mtx.
        destination: A folder, or redis://host:port without a password.
        name: The graph's name in Redis.
        directed: Whether edges run one way. An edge list needs this.
        options: Further options for reading, such as node_features.

    Returns:
        The graph's size, features and digest, as `Graph.summary` gives them.

    Example:
        >>> from pathlib import Path
        >>> from prefect_ensemble.flows import load_graph
        >>> _ = Path("roads.txt").write_text("0 1\n1 2\n")
        >>> load_graph("roads.txt", "graphs/roads", directed=False)["edges"]
        2
    """
    if hide_password(destination) != destination:
        raise InputError(
            "Prefect records and shows a flow's parameters, so the destination must hold no "
            f"password. Set {PASSWORD_VARIABLE} where the flow runs, and delete this flow run."
        )
    reading: dict[str, Any] = {"directed": directed, **(options or {})}
    loaded = graph.load_graph(source, destination, name=name, progress=StageBars(), **reading)
    get_run_logger().info("Loaded %s: %s", loaded, loaded.summary())
    return loaded.summary()
