"""A deployment of a study's flow names a place from which each run can import it."""

import importlib
import sys

import pytest
from prefect.flows import load_flow_from_entrypoint
from prefect.types.entrypoint import EntrypointType

from prefect_ensemble.flows import study_flow
from tests.support import write

STUDY = "model: sir\nclock: {stop: 1, step: 1}\nstore: flu.zarr"
FLOWS = "from prefect_ensemble.flows import study_flow\nflu = study_flow('study.yaml')"


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    write(tmp_path, study_yaml=STUDY, offered_py=FLOWS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("offered", None)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [(EntrypointType.FILE_PATH, "offered.py:flu"), (EntrypointType.MODULE_PATH, "offered.flu")],
)
def test_the_entry_point_is_the_variable_that_holds_the_flow(kind, expected, caplog):
    deployment = importlib.import_module("offered").flu.to_deployment("a", entrypoint_type=kind)
    assert deployment.entrypoint == expected
    assert load_flow_from_entrypoint(expected).name == "run-ensemble"
    assert "will not find" not in caplog.text


def test_a_flow_that_no_file_holds_is_warned_of(caplog):
    study_flow("study.yaml").to_deployment("a")
    assert "will not find their flow" in caplog.text
