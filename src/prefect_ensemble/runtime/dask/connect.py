"""Getting the Dask scheduler that a study asks for."""

import contextlib
import logging
import os
import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, LocalCluster, Security

from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.processes.child import usable_cores
from prefect_ensemble.processes.command import guarded
from prefect_ensemble.processes.scratch import scratch_folder
from prefect_ensemble.runtime.dask.worker_pool import Supply
from prefect_ensemble.runtime.dask_settings import UNWATCHED
from prefect_ensemble.runtime.threads import shared
from prefect_ensemble.study.cluster import Cluster

MakeClient = Callable[..., Client]

_QUIET_WORKERS = {"DASK_LOGGING__DISTRIBUTED": "error", "PYTHONWARNINGS": "ignore:resource_tracker"}


@dataclass(frozen=True)
class Connection:
    client: Client
    supply: Supply | None = None
    expected_capacity: int = 0
    is_local: bool = False
    """Its one worker lives in this process, and has a child for each of its threads."""


@contextlib.contextmanager
def connection_to(spec: Cluster, make_client: MakeClient = Client) -> Iterator[Connection]:
    if spec.address:
        with client_at(spec.address, _client_security(spec), make_client) as client:
            yield Connection(client)
    elif spec.queue_system:
        with _quiet_dask(), _queue_cluster(spec, make_client) as connection:
            yield connection
    else:
        threads = spec.workers or usable_cores()
        with (
            _quiet_dask(),
            _scheduler(n_workers=1, threads_per_worker=threads, memory_limit=0) as cluster,
            client_at(cluster.scheduler_address, None, make_client) as client,
        ):
            yield Connection(client, is_local=True)


def client_at(address: str, security: Security | None, make_client: MakeClient) -> Client:
    try:
        return make_client(address, security=security, set_as_default=False)
    except (OSError, TypeError, ValueError, RuntimeError) as error:
        remedy = " or the files under cluster.tls" if address.startswith("tls://") else ""
        raise InputError(
            f"cluster: no Dask scheduler answers at {address} ({error}). Start it, or correct the "
            f"address{remedy}."
        ) from None


@contextlib.contextmanager
def worker_processes(make_client: MakeClient) -> Iterator[Client]:
    """A worker process for each core. Unlike LocalCluster's, they do not rerun the main script."""
    with _quiet_dask(), contextlib.ExitStack() as stack:
        address = stack.enter_context(_scheduler(n_workers=0)).scheduler_address
        folder = stack.enter_context(scratch_folder("ensemble-workers-"))
        words = ["worker", address, "--nworkers", str(usable_cores()), "--nthreads", "1"]
        words += ["--host", "127.0.0.1", "--no-dashboard", "--local-directory", str(folder)]
        variables = {"PYTHONPATH": os.pathsep.join(map(str, sys.path))} | _QUIET_WORKERS
        command = [sys.executable, "-m", "dask", *words]
        workers = stack.enter_context(guarded(command, env=os.environ | variables))
        client = stack.enter_context(client_at(address, None, make_client))
        while not client.nthreads():
            if workers.poll() is not None:
                raise EnsembleError("The Dask workers did not start. Their error is above.")
            with contextlib.suppress(TimeoutError):
                client.wait_for_workers(1, timeout=0.5)
        yield client


class AdaptiveSupply:
    """Tells a Dask cluster's `adapt` of the batches that wait in the flow, where it cannot look."""

    def __init__(self, cluster: Any, options: Mapping[str, Any]) -> None:
        self._cluster, self._options, self._floor = cluster, dict(options), -1

    def tend(self, demand: int, is_busy: Mapping[str, bool]) -> None:
        most = self._options.get("maximum", demand)
        floor = min(max(demand, self._options.get("minimum", 0)), most)
        if floor != self._floor:
            self._floor = floor
            self._cluster.adapt(**self._options | {"minimum": floor})


@shared
def _quiet_dask() -> Iterator[None]:
    """While a scheduler of ours is in this process. The run itself reports what matters."""
    logger = logging.getLogger("distributed")
    level = logger.level
    if dask.config.get("logging.distributed", None) is None:
        logger.setLevel(logging.CRITICAL)
    yield
    logger.setLevel(level)


@contextlib.contextmanager
def _scheduler(
    host: str = "127.0.0.1", protocol: str = "tcp://", **options: Any
) -> Iterator[LocalCluster]:
    with scratch_folder("ensemble-dask-") as folder:
        with dask.config.set(UNWATCHED, temporary_directory=str(folder)):
            cluster = LocalCluster(
                host=host,
                protocol=protocol,
                processes=False,
                scheduler_port=0,
                dashboard_address=None,
                worker_dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                silence_logs=False,
                **options,
            )
        with cluster:
            yield cluster


@contextlib.contextmanager
def _queue_cluster(spec: Cluster, make_client: MakeClient) -> Iterator[Connection]:
    from prefect_ensemble.runtime.queues.pool import QueuePool

    # Whoever can join a scheduler can run code as its owner, and a cluster has other users.
    security: Any = Security.temporary()
    host = spec.host or socket.gethostname()
    with contextlib.ExitStack() as stack:
        try:
            cluster = stack.enter_context(
                _scheduler(host, "tls://", n_workers=0, security=security)
            )
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(
                f"cluster: the Dask scheduler cannot listen at {host} ({error}). Set host to a "
                "name or address of this machine that the compute nodes reach."
            ) from None
        address, key = cluster.scheduler_address, security.tls_worker_key + security.tls_worker_cert
        jobs = stack.enter_context(QueuePool(spec, address, key))
        client = stack.enter_context(client_at(address, security, make_client))
        yield Connection(client, jobs, spec.most_jobs * spec.members_per_job)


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
