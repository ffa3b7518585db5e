import pytest


@pytest.fixture
def project(tmp_path, request):
    from tests.flows.support import Project

    made = []

    def make(command="run", **keys):
        if command == "run":
            request.getfixturevalue("prefect_api")
        made.append(Project(tmp_path, command, **keys))
        return made[-1]

    yield make
    for each in made:
        each.end()


@pytest.fixture(scope="session")
def dask_scheduler():
    """Two worker processes that outlive any one run."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        yield cluster.scheduler_address
