"""Getting the Dask scheduler that a study asks for."""

import contextlib
import logging
import os
import socket
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.config
import distributed.utils
from dask.system import CPU_COUNT
from distributed import LocalCluster, Security

from prefect_ensemble.errors import InputError
from prefect_ensemble.runtime.processes import START_METHOD, warm_up
from prefect_ensemble.runtime.workforce import Pool
from prefect_ensemble.study.cluster import Cluster

_QUEUE_SETTINGS: dict[str, object] = {
    "distributed.scheduler.allowed-failures": 0,
    "distributed.scheduler.work-stealing": False,
}
_LOCAL_SETTINGS: dict[str, object] = {
    # The flow must hear of a death at once, to find the member that caused it.
    "distributed.scheduler.allowed-failures": 0,
    # A model inside C code sends no heartbeat; the nanny notices a real death.
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.work-stealing": False,
    "distributed.worker.multiprocessing-method": START_METHOD,
    "distributed.worker.daemon": False,
    "distributed.worker.profile.enabled": False,
    # Workers hold no data for Dask, so there is nothing to spill and no use in pausing.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.monitor-interval": "1s",
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.nanny.pre-spawn-environ": {},
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
}


@dataclass(frozen=True)
class Connection:
    address: str
    security: Security | None = None
    pool: Pool | None = None
    is_local: bool = False
    """The workers are our own processes: they need no inspection, and may be ended."""


def connection_to(
    spec: Cluster, most_workers: int
) -> contextlib.AbstractContextManager[Connection]:
    """`most_workers` is how many could be kept busy."""
    if spec.address:
        return contextlib.nullcontext(Connection(spec.address, _client_security(spec)))
    return _queue_cluster(spec) if spec.queue_system else _local_cluster(spec, most_workers)


class AdaptivePool:
    """Tells a Dask cluster's `adapt` of the batches that wait in the flow, where it cannot look."""

    def __init__(self, cluster: Any, options: Mapping[str, Any]) -> None:
        self._cluster, self._options, self._floor = cluster, dict(options), -1

    def tend(self, demand: int, is_busy: Mapping[str, bool]) -> None:
        most = self._options.get("maximum", demand)
        floor = min(max(demand, self._options.get("minimum", 0)), most)
        if floor != self._floor:
            self._floor = floor
            self._cluster.adapt(**self._options | {"minimum": floor})


@contextlib.contextmanager
def _local_cluster(spec: Cluster, most_workers: int) -> Iterator[Connection]:
    warm_up()
    # Dask would import pandas now, to preload it in a fork server that is running already.
    distributed.utils._forkserver_preload_set = True
    with (
        _quiet_dask(),
        dask.config.set(_LOCAL_SETTINGS),
        LocalCluster(
            n_workers=min(spec.workers or CPU_COUNT, most_workers),
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
            # The fork server has the environment of the time when it started.
            env=dict(os.environ),
        ) as cluster,
    ):
        yield Connection(cluster.scheduler_address, is_local=True)


@contextlib.contextmanager
def _queue_cluster(spec: Cluster) -> Iterator[Connection]:
    from prefect_ensemble.runtime.queues.pool import QueuePool

    # Whoever can join a scheduler can run code as its owner, and a cluster has other users.
    security: Any = Security.temporary()
    host = spec.host or socket.gethostname()
    with _quiet_dask(), contextlib.ExitStack() as stack:
        try:
            with dask.config.set(_QUEUE_SETTINGS):
                scheduler = LocalCluster(
                    n_workers=0,
                    host=host,
                    scheduler_port=0,
                    protocol="tls://",
                    security=security,
                    dashboard_address=None,
                    scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                    silence_logs=logging.CRITICAL,
                )
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(
                f"cluster: the Dask scheduler cannot listen at {host} ({error}). Set host to a "
                "name or address of this machine that the compute nodes reach."
            ) from None
        address = stack.enter_context(scheduler).scheduler_address
        credentials = security.tls_worker_key + security.tls_worker_cert
        pool = stack.enter_context(QueuePool(spec, address, credentials))
        yield Connection(address, security, pool)


@contextlib.contextmanager
def _quiet_dask() -> Iterator[None]:
    """The flow reports what matters, and `silence_logs` misses what goes to Prefect's handler."""
    logger = logging.getLogger("distributed")
    level = logger.level
    if dask.config.get("logging.distributed", None) is None:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def _client_security(spec: Cluster) -> Security | None:
    if spec.tls is None:
        return None  # Dask's own configuration may name the files
    for key, path in spec.tls:
        if path and not Path(path).is_file():
            raise InputError(f"cluster: tls: {key}: there is no file {path}. Correct the path.")
    return Security(
        tls_ca_file=spec.tls.ca_file,
        tls_client_cert=spec.tls.cert,
        tls_client_key=spec.tls.key,
        require_encryption=True,
    )
