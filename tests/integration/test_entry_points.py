"""A deployment of a study's flow names a place from which each run can import it."""

import asyncio
import importlib
import sys
import uuid

import pytest
from prefect.flows import load_flow_from_entrypoint
from prefect.types.entrypoint import EntrypointType

from prefect_ensemble.flows import study_flow
from prefect_ensemble.integration.serving import StudyServer
from tests.support import write

STUDY = "model: sir\nclock: {stop: 1, step: 1}\nstore: flu.zarr"
SEARCH = """
validation: {name: ward, file: sick.csv, compare: infected, error: poisson}
posterior: {ranges: {beta: [0, 1]}}
"""
FLOWS = """
    from prefect_ensemble.flows import posterior_flow, study_flow
    flu = study_flow("study.yaml")
    patient = study_flow("study.yaml").with_options(retries=2)
    likely = posterior_flow("study.yaml")
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    write(tmp_path, study_yaml=STUDY + SEARCH, sick_csv="time,infected\n1,2\n", offered_py=FLOWS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("offered", None)


@pytest.mark.parametrize(
    ("kind", "start"),
    [(EntrypointType.FILE_PATH, "offered.py:"), (EntrypointType.MODULE_PATH, "offered.")],
)
@pytest.mark.parametrize(
    ("variable", "name"),
    [("flu", "run-ensemble"), ("patient", "run-ensemble"), ("likely", "posterior")],
)
def test_the_entry_point_is_the_variable_that_holds_the_flow(kind, start, variable, name, caplog):
    flow = getattr(importlib.import_module("offered"), variable)
    assert flow.to_deployment("a", entrypoint_type=kind).entrypoint == start + variable
    assert load_flow_from_entrypoint(start + variable).name == name
    assert "will not find" not in caplog.text


def test_a_flow_that_no_file_holds_is_warned_of(caplog):
    study_flow("study.yaml").to_deployment("a")
    assert "will not find their flow" in caplog.text
    caplog.clear()
    asyncio.run(study_flow("study.yaml").ato_deployment("a"))
    assert "will not find their flow" in caplog.text


@pytest.mark.slow
def test_a_served_flow_needs_no_variable(api, caplog):
    StudyServer().add(name := uuid.uuid4().hex, study_flow("study.yaml"))
    assert api.deployment(name)
    api.remove(name)
    assert "will not find" not in caplog.text
