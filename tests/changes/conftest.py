import sys

import pytest

from prefect_ensemble.model.code import Code
from tests.changes.support import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Code().activate()  # as in a new process
    yield (project := Project(folder))
    project.forget()
    Code().activate()
