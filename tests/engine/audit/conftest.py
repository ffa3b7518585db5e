import pytest

from tests.changes.conftest import project  # noqa: F401


@pytest.fixture(autouse=True)
def _audited(audited):
    pass
