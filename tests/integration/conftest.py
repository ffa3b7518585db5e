import pytest

from tests.integration.harness import Api


@pytest.fixture
def api(prefect_api):
    return Api(prefect_api)
