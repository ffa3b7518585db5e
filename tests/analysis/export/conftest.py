import pytest
from distributed import Client

from prefect_ensemble.analysis.export import source as export_source
from prefect_ensemble.analysis.export import tables as export_tables
from prefect_ensemble.runtime.executors.processes import ProcessExecutor
from tests.analysis.export.models import menagerie
from tests.support import run


@pytest.fixture(scope="package")
def client(dask_scheduler):
    with Client(dask_scheduler, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="package")
def executor():
    """Two worker processes, shared by all these tests."""
    with ProcessExecutor(2) as executor:
        yield executor


@pytest.fixture(scope="package")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    studies = {
        "whole": menagerie(),
        "gaps": menagerie([1, -1, 3, 0, 2]),
        "360_day": menagerie([1, 3], calendar="360_day"),
        "noleap": menagerie([1, -1, 3], calendar="noleap"),
    }
    for name, study in studies.items():
        run(study, folder / name)
    return {name: folder / name for name in studies}


@pytest.fixture
def small_pieces(monkeypatch):
    """So that even these stores make many, and workers meet at the lock."""
    monkeypatch.setattr(export_source, "PIECE_BYTES", 200)
    monkeypatch.setattr(export_tables, "PIECE_BYTES", 4000)
