"""prefect-dask's task runner, on the cluster that a study asks for."""

import contextlib
from collections.abc import Iterator
from typing import Any

from prefect.context import FlowRunContext
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect_dask.client import PrefectDaskClient
from prefect_dask.task_runners import DaskTaskRunner

from prefect_ensemble.errors import InputError
from prefect_ensemble.runtime.connect import AdaptivePool, Connection, connection_to
from prefect_ensemble.runtime.signals import CheckpointOnSignal
from prefect_ensemble.study.cluster import Cluster


class EnsembleTaskRunner(DaskTaskRunner):
    """Starts no worker until there is work, so a finished study costs none.

    It takes DaskTaskRunner's arguments. A cluster, its class or an address given here is used in
    place of the study's.
    """

    def __init__(self, cluster: Any = None, **options: Any) -> None:
        if cluster is not None:
            # Prefect copies and pickles a runner, and a cluster survives neither.
            client = {"security": getattr(cluster, "security", None)}
            client |= options.get("client_kwargs") or {}
            options |= {"address": cluster.scheduler_address, "client_kwargs": client}
        super().__init__(**options)
        self._connection: Connection | None = None

    def connect(self, cluster: Cluster | None = None, most_workers: int = 10_000) -> Connection:
        """Start or reach the cluster, unless this runner already has one."""
        if self._connection is None:
            connection = self._start_cluster(cluster or Cluster(), most_workers)
            self._client = self._exit_stack.enter_context(self._client_of(connection))
            if connection.is_local:
                self._client.register_plugin(CheckpointOnSignal())
            self._connection = connection
        return self._connection

    def submit(self, task: Any, parameters: dict[str, Any], *arguments: Any, **named: Any) -> Any:
        self.connect()
        with travelling_light():
            return super().submit(task, parameters, *arguments, **named)

    def _start_cluster(self, spec: Cluster, most_workers: int) -> Connection:
        if self.address:
            return Connection(self.address)
        cluster_class: Any = self.resolved_cluster_class
        if cluster_class:
            cluster = self._exit_stack.enter_context(cluster_class(**self.cluster_kwargs))
            pool = AdaptivePool(cluster, self.adapt_kwargs) if self.adapt_kwargs else None
            return Connection(cluster.scheduler_address, getattr(cluster, "security", None), pool)
        return self._exit_stack.enter_context(connection_to(spec, most_workers))

    def _client_of(self, connection: Connection) -> PrefectDaskClient:
        """Made here, since prefect-dask would prefer any default client of the process."""
        options = {"security": connection.security, **self.client_kwargs}
        try:
            return PrefectDaskClient(connection.address, **options)
        except (OSError, TypeError, ValueError, RuntimeError) as error:
            remedy = "Start it, or correct the address"
            if connection.address.startswith("tls://"):
                remedy += " or the files under cluster.tls"
            raise InputError(
                f"cluster: no Dask scheduler answers at {connection.address} ({error}). {remedy}."
            ) from None


@contextlib.contextmanager
def travelling_light(**replaced: Any) -> Iterator[None]:
    """Set the context that a task submitted to Dask takes with it, with these parts replaced."""
    with contextlib.ExitStack() as stack:
        if context := FlowRunContext.get():
            if not PREFECT_API_URL.value():
                # Without an address, each worker would start a temporary server of its own.
                api: dict[Any, str] = {PREFECT_API_URL: str(context.client.api_url)}
                stack.enter_context(temporary_settings(api))
            # A flow's parameters would travel with every task, in-memory inputs included.
            stack.enter_context(context.model_copy(update={"parameters": {}, **replaced}))
        yield
