"""Only the run that starts a scheduler or a worker gets in."""

import os

import pytest
from distributed import Client, LocalCluster

from prefect_ensemble.runtime.dask.connect import connection_to, worker_processes
from prefect_ensemble.study.cluster import Cluster
from prefect_ensemble.tasks import EnsembleTaskRunner
from tests.stranger import listening_ports, what_admits_a_stranger

pytestmark = pytest.mark.slow


@pytest.fixture
def new_ports():
    before = listening_ports(os.getpid())
    return lambda: listening_ports(os.getpid()) - before


def test_the_stranger_gets_into_a_cluster_that_has_no_key(new_ports):
    here = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, processes=False, **here):
        assert sorted(what_admits_a_stranger(new_ports())) == ["Dask", "Dask's pages"]


def test_the_local_scheduler_and_its_worker_admit_no_stranger(new_ports):
    with connection_to(Cluster(workers=1)) as connection:
        assert connection.client.submit(abs, -3).result() == 3
        assert what_admits_a_stranger(new_ports()) == []
        assert len(new_ports()) == 2


def test_the_workers_for_a_flows_own_tasks_admit_no_stranger(new_ports, monkeypatch):
    monkeypatch.setattr("prefect_ensemble.runtime.dask.connect.usable_cores", lambda: 1)

    def through_a_client_of_its_own(address):
        with Client(address, set_as_default=False) as client:
            return len(client.nthreads())

    with worker_processes(Client) as client:
        assert client.submit(through_a_client_of_its_own, client.scheduler.address).result() == 1
        assert what_admits_a_stranger(new_ports()) == []


def test_a_cluster_class_gets_a_key_unless_its_options_say_otherwise(new_ports):
    options = {"n_workers": 1, "processes": False, "host": "127.0.0.1"}
    with EnsembleTaskRunner(cluster_class=LocalCluster, cluster_kwargs=options) as runner:
        assert runner.client.submit(abs, -3).result() == 3
        assert what_admits_a_stranger(new_ports()) == []
    options |= {"protocol": "tcp://"}
    with EnsembleTaskRunner(cluster_class=LocalCluster, cluster_kwargs=options) as runner:
        assert runner.client.scheduler.address.startswith("tcp://")
