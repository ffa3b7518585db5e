"""Getting the Dask scheduler that a study asks for."""

import contextlib
import logging
import os
import socket
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import dask.config
from distributed import Client, Security

from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.processes.child import usable_cores
from prefect_ensemble.processes.command import guarded
from prefect_ensemble.processes.scratch import scratch_folder
from prefect_ensemble.processes.threads import shared
from prefect_ensemble.runtime.dask.worker_pool import Supply
from prefect_ensemble.runtime.private_servers import (
    LOOPBACK,
    Worker,
    credentials_of,
    private_cluster,
)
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
        threads = spec.local_workers
        with (
            _quiet_dask(),
            private_cluster(threads=threads) as cluster,
            client_at(cluster.scheduler_address, cluster.security, make_client) as client,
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
    """Start a worker process for each core.

    Unlike LocalCluster's, they do not rerun the main script.
    """
    with _quiet_dask(), contextlib.ExitStack() as stack:
        cluster = stack.enter_context(private_cluster())
        address = cluster.scheduler_address
        folder = stack.enter_context(scratch_folder("ensemble-workers-"))
        (key := folder / "key.pem").write_text(credentials_of(cluster))
        words = ["worker", address, "--nworkers", str(usable_cores()), "--nthreads", "1"]
        words += ["--host", LOOPBACK, "--no-dashboard", "--local-directory", str(folder)]
        words += ["--worker-class", f"{Worker.__module__}.{Worker.__name__}"]
        variables = {"PYTHONPATH": os.pathsep.join(map(str, sys.path))} | _QUIET_WORKERS
        # As settings, so that a client which a task makes has the key too.
        for name in ("CA_FILE", "WORKER__CERT", "WORKER__KEY", "CLIENT__CERT", "CLIENT__KEY"):
            variables[f"DASK_DISTRIBUTED__COMM__TLS__{name}"] = str(key)
        command = [sys.executable, "-m", "dask", *words]
        workers = stack.enter_context(guarded(command, env=os.environ | variables))
        client = stack.enter_context(client_at(address, cluster.security, make_client))
        while not client.nthreads():
            if workers.poll() is not None:
                raise EnsembleError("The Dask workers did not start. Their error is above.")
            with contextlib.suppress(TimeoutError):
                client.wait_for_workers(1, timeout=0.5)
        yield client


@shared
def _quiet_dask() -> Iterator[None]:
    """Silence the log of a scheduler of ours in this process. The run reports what matters."""
    logger = logging.getLogger("distributed")
    level = logger.level
    if dask.config.get("logging.distributed", None) is None:
        logger.setLevel(logging.CRITICAL)
    yield
    logger.setLevel(level)


@contextlib.contextmanager
def _queue_cluster(spec: Cluster, make_client: MakeClient) -> Iterator[Connection]:
    from prefect_ensemble.runtime.queues.pool import QueuePool

    host = spec.host or socket.gethostname()
    with contextlib.ExitStack() as stack:
        try:
            cluster = stack.enter_context(private_cluster(host))
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(
                f"cluster: the Dask scheduler cannot listen at {host} ({error}). Set host to a "
                "name or address of this machine that the compute nodes reach."
            ) from None
        address = cluster.scheduler_address
        jobs = stack.enter_context(QueuePool(spec, address, credentials_of(cluster)))
        client = stack.enter_context(client_at(address, cluster.security, make_client))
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
