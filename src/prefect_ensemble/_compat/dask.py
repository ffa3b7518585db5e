"""Dask's clusters do not publish the size of the workers that they would start."""

import contextlib
from typing import Any, NamedTuple


class WorkerSize(NamedTuple):
    """None stands for what the cluster does not tell."""

    threads: int | None
    memory: float | None
    per_job: int = 1
    """How many workers start and end together."""


def worker_size(cluster: Any) -> WorkerSize:
    if job := getattr(cluster, "_dummy_job", None):
        # The methods below would give the size of dask-jobqueue's whole job.
        count = job.worker_processes
        return WorkerSize(job.worker_process_threads, job.worker_memory / count, count)
    threads = memory = None
    with contextlib.suppress(AttributeError, RuntimeError, ValueError):
        threads = cluster._threads_per_worker()
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        memory = cluster._memory_per_worker()
    return WorkerSize(threads, memory)
