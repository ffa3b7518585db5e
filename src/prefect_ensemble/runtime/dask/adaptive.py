"""Scaling a Dask cluster with the batches that wait in the flow, where its `adapt` cannot look.

In Dask a minimum beats a maximum, and dask-jobqueue's limits replace Dask's. So every limit is
turned into a number of workers here, and the cluster is told only those two numbers.
"""

import math
from collections.abc import Mapping
from typing import Any

import dask.config
from dask.utils import parse_bytes

from prefect_ensemble._compat.dask import WorkerSize, worker_size
from prefect_ensemble.errors import InputError

_UNITS = ("", "_jobs", "_cores", "_memory")


class AdaptiveSupply:
    def __init__(self, cluster: Any, options: Mapping[str, Any]) -> None:
        """`options` are those of the cluster's `adapt`."""
        self._cluster, self._size, self._floor = cluster, worker_size(cluster), -1
        limits = {end + unit for end in ("minimum", "maximum") for unit in _UNITS}
        self._options = {key: value for key, value in options.items() if key not in limits}
        group = self._size.per_job
        self._fewest = math.ceil(max(_in_workers("minimum", options, self._size)) / group) * group
        most = min(_in_workers("maximum", options, self._size))
        self._most = most if math.isinf(most) else int(most // group) * group
        if self._most < max(self._fewest, 1):
            raise InputError(
                f"adapt_kwargs: the limits allow at most {self._most} workers, and at least "
                f"{max(self._fewest, group)} are needed. Raise the maximum, or lower the minimum."
            )
        if group > 1:
            # Unless `processes` was given, dask-jobqueue does not tell Dask which workers are one
            # job. Dask then takes every job for one that has not started, and ends busy ones.
            cluster.new_spec.setdefault("group", [f"-{number}" for number in range(group)])

    def tend(self, demand: int, is_busy: Mapping[str, bool]) -> None:
        jobs = math.ceil(demand / (self._threads() * self._size.per_job))
        floor = min(max(jobs * self._size.per_job, self._fewest), self._most)
        if floor != self._floor:
            self._floor = int(floor)
            ceiling = {} if math.isinf(self._most) else {"maximum": self._most}
            self._cluster.adapt(**self._options, minimum=self._floor, **ceiling)

    def _threads(self) -> int:
        joined = getattr(self._cluster, "scheduler_info", {}).get("workers", {})
        seen = (worker["nthreads"] for worker in list(joined.values()))
        return self._size.threads or min(seen, default=1)


def _in_workers(end: str, options: Mapping[str, Any], size: WorkerSize) -> list[float]:
    """Convert each minimum, or each maximum, to a number of workers."""
    default = dask.config.get(f"distributed.adaptive.{end}")
    per_worker = dict(zip(_UNITS, (1, 1 / size.per_job, size.threads, size.memory), strict=True))
    counts = []
    for unit, amount in per_worker.items():
        if (limit := options.get(end + unit)) is None:
            continue
        if not amount:
            raise InputError(
                f"adapt_kwargs: this cluster does not tell the size of its workers, so {end}{unit} "
                f"cannot be kept to. Give {end}, which counts workers."
            )
        counts.append(round((parse_bytes(limit) if unit == "_memory" else limit) / amount, 6))
    return counts or [default]
