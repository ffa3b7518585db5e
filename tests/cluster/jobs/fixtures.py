"""Fixtures for real Grid Engine and Slurm; `sites.py` tells how to run a command beside them.

Mark tests that use them with `pytest.mark.xdist_group("queues")`, so that each starts only once.
"""

import pytest

from tests.cluster.jobs.sites import GridEngineSite, SlurmSite


@pytest.fixture(scope="session")
def gridengine(tmp_path_factory):
    with GridEngineSite(tmp_path_factory.mktemp("sge")) as site:
        yield site


@pytest.fixture(scope="session")
def slurm(tmp_path_factory):
    with SlurmSite(tmp_path_factory.mktemp("slurm")) as site:
        yield site


@pytest.fixture(params=["gridengine", "slurm"])
def site(request):
    """Each scheduler in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["gridengine", "slurm", "local"])
def queue_system(request, monkeypatch):
    """The name of each queue system in turn, made the one that this process submits to."""
    if request.param == "local":
        return "local"
    site = request.getfixturevalue(request.param)
    site.connect(monkeypatch)
    return site.queue_system


@pytest.fixture
def private_jobs(tmp_path, monkeypatch):
    """No test writes to the home folder, or reaches a cluster that the machine belongs to."""
    monkeypatch.setenv("PREFECT_ENSEMBLE_JOBS_FOLDER", str(tmp_path / "job records"))
    monkeypatch.setenv("PREFECT_ENSEMBLE_QUEUE_SYSTEM", "local")
    monkeypatch.chdir(tmp_path)
