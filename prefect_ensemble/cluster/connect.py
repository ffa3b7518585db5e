"""Getting the Dask scheduler that a study asks for."""

import contextlib
import logging
import os
from collections.abc import Iterator

import dask.config
from dask.system import CPU_COUNT
from distributed import LocalCluster

from prefect_ensemble.cluster.processes import START_METHOD, warm_up
from prefect_ensemble.study.cluster import Cluster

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
    "distributed.nanny.pre-spawn-environ": {},
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
}


@contextlib.contextmanager
def scheduler_address(spec: Cluster, most_workers: int) -> Iterator[str]:
    """`most_workers` is how many could be kept busy."""
    if spec.address:
        yield spec.address
        return
    warm_up()
    with (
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
        yield cluster.scheduler_address
