"""The Dask schedulers and workers that we start, which admit only the run that started them.

Whoever can join a scheduler can run code as its owner, and other accounts reach loopback too. So
each run makes a TLS key of its own, and none of Dask's web pages is served: they take no key.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import dask.config
import distributed
from distributed import Security, SpecCluster

from prefect_ensemble.processes.scratch import scratch_folder
from prefect_ensemble.runtime.dask_settings import UNWATCHED

LOOPBACK = "127.0.0.1"
_NO_PAGES: dict[str, Any] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


class Scheduler(distributed.Scheduler):
    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        """Dask opens this port even with the dashboard off."""


class Worker(distributed.Worker):
    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        """Dask opens this port even with the dashboard off."""


@contextlib.contextmanager
def private_cluster(host: str = LOOPBACK, threads: int = 0) -> Iterator[SpecCluster]:
    """Start a scheduler in this process and, if `threads` are given, one worker beside it."""
    security = Security.temporary()
    common = {"host": host, "protocol": "tls://", "security": security, "dashboard": False}
    scheduler = {"cls": Scheduler, "options": common | {"port": 0}}
    worker = {"cls": Worker, "options": common | {"nthreads": threads, "memory_limit": 0}}
    with scratch_folder("ensemble-dask-") as folder:
        with dask.config.set(UNWATCHED, temporary_directory=str(folder)):
            cluster = SpecCluster({0: worker} if threads else {}, scheduler, security=security)
        with cluster:
            yield cluster


def credentials_of(cluster: Any) -> str:
    """Return the PEM text that lets a worker join a private cluster."""
    return str(cluster.security.tls_worker_key + cluster.security.tls_worker_cert)


@contextlib.contextmanager
def cluster_of_class(kind: Callable[..., Any], options: Mapping[str, Any]) -> Iterator[Any]:
    """Start a user's kind of cluster, with a key and no web pages unless the options decide."""
    scheduler = {**(options.get("scheduler_options") or {}), **options}
    is_decided = (
        scheduler.keys() & {"security", "protocol"}
        or "://" in str(scheduler.get("host"))
        or dask.config.get("distributed.comm.require-encryption", None)
    )
    if not is_decided and _takes_security(kind):
        options = {**options, "security": True}
    has_pages = scheduler.get("dashboard_address") is not None
    if not has_pages and distributed.LocalCluster in getattr(kind, "__mro__", ()):
        options = {**options, "dashboard_address": f"{LOOPBACK}:0"}  # until it is closed below
    with dask.config.set({} if has_pages else _NO_PAGES):
        started = kind(**options)
    with started as cluster:
        own = getattr(cluster, "scheduler", None)
        if isinstance(own, distributed.Scheduler) and not has_pages:
            own.loop.add_callback(own.http_server.stop)
        yield cluster


def _takes_security(kind: Callable[..., Any]) -> bool:
    """Tell whether a class takes `security`, itself or by handing its keywords to a base."""
    for each in getattr(kind, "__mro__", [kind]):
        parameters = inspect.signature(each).parameters
        if "security" in parameters:
            return True
        if not any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
            break
    return False
