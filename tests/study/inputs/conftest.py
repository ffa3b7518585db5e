import pytest

from prefect_ensemble.study.inputs import aligned as input_aligned
from prefect_ensemble.study.inputs import opening as input_opening


@pytest.fixture
def table(tmp_path):
    """Write a table, and return its path."""

    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def all_are_large(monkeypatch):
    """Send even a tiny input down the path of large ones, in pieces of a few numbers."""
    monkeypatch.setattr(input_opening, "MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(input_aligned, "PIECE_BYTES", 16)


@pytest.fixture(params=["small", "large"])
def either_size(request):
    if request.param == "large":
        request.getfixturevalue("all_are_large")
