import pytest


@pytest.fixture(autouse=True)
def _keep_jobs_private(private_jobs):
    pass
