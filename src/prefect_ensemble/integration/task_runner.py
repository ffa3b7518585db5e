"""prefect-dask's task runner, on the cluster that a study asks for."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from prefect.context import FlowRunContext
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect_dask.client import PrefectDaskClient
from prefect_dask.task_runners import DaskTaskRunner

from prefect_ensemble._compat.prefect import lend_client
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.runtime.dask.adaptive import AdaptiveSupply
from prefect_ensemble.runtime.dask.connect import (
    Connection,
    client_at,
    connection_to,
    worker_processes,
)
from prefect_ensemble.runtime.executors.dask import DaskExecutor
from prefect_ensemble.runtime.private_servers import cluster_of_class
from prefect_ensemble.study.cluster import Cluster


class EnsembleTaskRunner(DaskTaskRunner):
    """A Dask task runner that starts no worker until there is work.

    A finished study therefore costs no cluster. Without arguments, members run on the study's
    `cluster`. A cluster, its class or an address that is given here is used in place of that.

    Args:
        cluster: A Dask cluster that is running, and is left so.
        **options: Those of prefect-dask's `DaskTaskRunner`, such as `address`, `cluster_class`,
            `cluster_kwargs` and `adapt_kwargs`.

    Example:
        >>> from prefect_ensemble import Study, simulate
        >>> from prefect_ensemble.flows import run_ensemble
        >>> from prefect_ensemble.tasks import EnsembleTaskRunner
        >>> study = Study(model="sir", clock={"stop": 9, "step": 1}, store="sir.zarr")
        >>> _ = simulate(study, study.store)
        >>> runner = EnsembleTaskRunner(
        ...     cluster_class="distributed.LocalCluster", cluster_kwargs={"n_workers": 2}
        ... )
        >>> print(run_ensemble.with_options(task_runner=runner)(study))  # starts no cluster
        1 member: 0 computed, 1 cached, 0 failed
    """

    def __init__(self, cluster: Any = None, **options: Any) -> None:
        if cluster is not None:
            # Prefect copies and pickles a runner, and a cluster survives neither.
            client = {"security": getattr(cluster, "security", None)}
            client |= options.get("client_kwargs") or {}
            options |= {"address": cluster.scheduler_address, "client_kwargs": client}
        super().__init__(**options)
        self._opened = contextlib.ExitStack()
        self._connection: Connection | None = None
        self._processes: Any = None
        self._client_options = self.client_kwargs

    def connect(self, cluster: Cluster | None = None) -> Connection:
        """Start or reach the cluster, unless this runner already has one.

        :meta private:
        """
        self._connection = self._connection or self._open(cluster or Cluster())
        return self._connection

    @property
    def client(self) -> PrefectDaskClient:
        """The Dask client for the tasks that a flow submits, which is started on first use."""
        if self.address or self.resolved_cluster_class:
            self.connect()
        if self._connection and not self._connection.is_local:
            return self._connection.client  # type: ignore[return-value]
        if self._processes is None:
            self._processes = self._opened.enter_context(worker_processes(self._make_client))
        return self._processes  # type: ignore[no-any-return]

    def submit(self, task: Any, parameters: dict[str, Any], *arguments: Any, **named: Any) -> Any:
        with contextlib.ExitStack() as stack:
            if context := FlowRunContext.get():
                if not PREFECT_API_URL.value():
                    # Without an address, each worker would start a temporary server of its own.
                    api: dict[Any, str] = {PREFECT_API_URL: str(context.client.api_url)}
                    stack.enter_context(temporary_settings(api))
                # A flow's parameters would travel with every task, in-memory inputs included.
                stack.enter_context(context.model_copy(update={"parameters": {}}))
            return super().submit(task, parameters, *arguments, **named)

    def __exit__(self, *exception: Any) -> None:
        with self._opened:
            super().__exit__(*exception)

    def _open(self, spec: Cluster) -> Connection:
        enter, cluster_class = self._opened.enter_context, self.resolved_cluster_class
        if self.address:
            return Connection(enter(client_at(self.address, None, self._make_client)))
        if cluster_class is None:
            return enter(connection_to(spec, self._make_client))
        with _explained_start():
            cluster = enter(cluster_of_class(cluster_class, self.cluster_kwargs))  # type: ignore[arg-type]
        security = getattr(cluster, "security", None)
        client = enter(client_at(cluster.scheduler_address, security, self._make_client))
        return Connection(client, _supply(cluster, self))

    def _make_client(self, address: str, **options: Any) -> PrefectDaskClient:
        """Made here, since prefect-dask would prefer any default client of the process."""
        client = PrefectDaskClient(address, **options | self._client_options)
        lend_client(self, client)
        # prefect-dask's `get_dask_client` makes another client from these.
        self.client_kwargs = {"security": client.security} | self._client_options
        self._opened.callback(setattr, self, "client_kwargs", self._client_options)
        return client


@contextlib.contextmanager
def flow_executor(cluster: Cluster) -> Iterator[DaskExecutor]:
    """On the flow's Dask task runner or, if it has another kind, on a study's own cluster."""
    context = FlowRunContext.get()
    runner = context.task_runner if context else None
    with contextlib.ExitStack() as stack:
        if not isinstance(runner, DaskTaskRunner):
            runner = stack.enter_context(EnsembleTaskRunner())
        yield stack.enter_context(DaskExecutor(functools.partial(_connect, runner, cluster)))


def _connect(runner: DaskTaskRunner, cluster: Cluster) -> Connection:
    if isinstance(runner, EnsembleTaskRunner):
        return runner.connect(cluster)
    with _explained_start():
        return Connection(runner.client, _supply(runner.client.cluster, runner))


def _supply(cluster: object, runner: DaskTaskRunner) -> AdaptiveSupply | None:
    return AdaptiveSupply(cluster, runner.adapt_kwargs) if cluster and runner.adapt_kwargs else None


@contextlib.contextmanager
def _explained_start() -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = f" ({error.__cause__!r})" if error.__cause__ else ""
        raise EnsembleError(
            f"The task runner's cluster did not start: {error}{cause}. Check its options, and that "
            'a script starts its flow under `if __name__ == "__main__":`.'
        ) from error
