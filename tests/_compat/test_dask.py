from dask_jobqueue import PBSCluster

from prefect_ensemble._compat.dask import worker_size


def test_a_job_is_divided_among_its_workers():
    here = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with PBSCluster(cores=6, processes=2, memory="4GB", scheduler_options=here) as cluster:
        assert worker_size(cluster) == (3, 2e9, 2)


def test_an_unknown_kind_of_cluster_tells_nothing():
    assert worker_size(object()) == (None, None, 1)
