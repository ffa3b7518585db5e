"""How many jobs and workers a cluster is asked for. No job is submitted."""

import contextlib

import pytest
from dask_jobqueue import PBSCluster
from distributed import LocalCluster

from prefect_ensemble.errors import InputError
from prefect_ensemble.runtime.dask.adaptive import AdaptiveSupply

HERE = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@contextlib.contextmanager
def asked_for(cluster, demand, **limits):
    """The number of workers that Dask's own `Adaptive` would scale to."""
    with cluster:
        AdaptiveSupply(cluster, limits | {"interval": 0}).tend(demand, {})
        yield cluster.sync(cluster._adaptive.safe_target)


@pytest.mark.parametrize(
    ("demand", "limits", "jobs"),
    [
        (400, {"maximum_jobs": 2}, 2),
        (400, {"minimum_jobs": 0, "maximum_jobs": 2}, 2),
        (400, {"maximum_cores": 31}, 3),
        (400, {"maximum_memory": "17GB"}, 4),
        (400, {"maximum": 7, "maximum_jobs": 5}, 1),
        (9, {"maximum_jobs": 50}, 2),
        (1, {"minimum_cores": 17}, 3),
        (0, {"minimum_jobs": 0, "maximum_jobs": 2}, 0),
    ],
)
def test_jobs_of_eight_cores_follow_the_work_within_every_limit(demand, limits, jobs):
    cluster = PBSCluster(cores=8, memory="4GB", scheduler_options=HERE)  # four workers in each
    with asked_for(cluster, demand, **limits) as workers:
        assert workers == 4 * jobs
        assert len(cluster.new_spec["group"]) == 4


@pytest.mark.parametrize(
    ("demand", "limits", "workers"),
    [(40, {"maximum_cores": 7}, 2), (40, {"maximum_memory": "3GB"}, 3), (7, {"maximum": 9}, 3)],
)
def test_workers_of_three_threads(demand, limits, workers):
    size = {"threads_per_worker": 3, "memory_limit": "1GB"}
    with asked_for(LocalCluster(n_workers=0, **size, **HERE), demand, **limits) as asked:
        assert asked == workers


@pytest.mark.parametrize("limits", [{"maximum_cores": 7}, {"minimum_jobs": 3, "maximum_cores": 16}])
def test_limits_that_cannot_be_kept_are_refused(limits):
    cluster = PBSCluster(cores=8, memory="4GB", scheduler_options=HERE)
    with pytest.raises(InputError, match="Raise the maximum"), asked_for(cluster, 5, **limits):
        pass
