"""prefect-dask's task runner, on the cluster that a study asks for."""

import contextlib
from typing import Any

from prefect.context import FlowRunContext
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect_dask.task_runners import DaskTaskRunner

from prefect_ensemble.cluster.connect import scheduler_address
from prefect_ensemble.cluster.signals import CheckpointOnSignal
from prefect_ensemble.errors import InputError
from prefect_ensemble.study.cluster import Cluster


class EnsembleTaskRunner(DaskTaskRunner):
    """Starts no worker until there is work, so a finished study costs none."""

    def connect(self, cluster: Cluster | None = None, most_workers: int = 10_000) -> None:
        """Start or reach the cluster, unless this runner already has one."""
        if self._client:
            return
        if not (self.address or self.cluster_class):
            spec = cluster or Cluster()
            self.address = self._exit_stack.enter_context(scheduler_address(spec, most_workers))
        try:
            self.client.register_plugin(CheckpointOnSignal())
        except OSError as error:
            raise InputError(
                f"cluster: no Dask scheduler answers at {self.address} ({error}). "
                "Start it, or correct the address."
            ) from None

    def submit(self, task: Any, parameters: dict[str, Any], *arguments: Any, **named: Any) -> Any:
        self.connect()
        with contextlib.ExitStack() as stack:
            if context := FlowRunContext.get():
                # Without an address, each worker would start a temporary server of its own.
                api: dict[Any, str] = {PREFECT_API_URL: str(context.client.api_url)}
                stack.enter_context(temporary_settings(api))
                # A flow's parameters would travel with every task, in-memory inputs included.
                stack.enter_context(context.model_copy(update={"parameters": {}}))
            return super().submit(task, parameters, *arguments, **named)
