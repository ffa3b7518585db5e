"""Deployments whose code Prefect copies or clones."""

import json
import tempfile
from pathlib import Path

import pytest
from prefect import flow

from prefect_ensemble import InputError, Study
from prefect_ensemble.engine.planning.decision import decide
from prefect_ensemble.engine.planning.setup import Setup
from tests.integration.harness import EXAMPLES, background
from tests.support import write

STUDY = "{model: sir, clock: {stop: 2, step: 1}, store: results/flu.zarr}"
FLOWS = "from prefect_ensemble.flows import study_flow\nflu = study_flow('flu.yaml')\n"


def test_a_study_is_found_beside_the_file_that_from_source_loads(tmp_path, monkeypatch):
    (code := tmp_path / "code").mkdir()
    write(code, flu_yaml=STUDY, copied_studies_py=FLOWS)
    monkeypatch.chdir(tmp_path)
    assert "sweep" in flow.from_source(code, "copied_studies.py:flu").parameters.properties


def test_only_what_would_be_kept_in_the_temporary_folder_is_refused(tmp_path):
    with tempfile.TemporaryDirectory(prefix="prefect-flow-run-", dir=tmp_path) as folder:
        study = Study.from_file(write(Path(folder), flu_yaml=STUDY))
        with pytest.raises(InputError, match=r"store: .* would be lost.*store_block"):
            decide(Setup(study), here=True)
        study = study.replace(store=tmp_path / "flu.zarr")
        assert decide(Setup(study), here=True).cached == 0
        with pytest.raises(InputError, match=r"archive: .* would be lost"):
            decide(Setup(study.replace(checkpoint={"archive": "kept"})), here=True)


@pytest.mark.slow
def test_a_worker_that_copies_the_code_for_each_run_refuses_a_store_in_the_copy(api, tmp_path):
    write(tmp_path, flu_yaml=STUDY, studies_py=FLOWS)
    name = f"copied-{tmp_path.stat().st_mtime_ns}"
    copy = {"prefect.deployments.steps.run_shell_script": {"script": f"cp -R '{tmp_path}/.' ."}}
    template = json.loads((EXAMPLES / "work-pool.json").read_text())
    api.call("POST", "/work_pools/", name=name, type="process", base_job_template=template)
    try:
        deployment = {"entrypoint": "studies.py:flu", "pull_steps": [copy], "work_pool_name": name}
        flow_id = api.call("POST", "/flows/", name="run-ensemble")["id"]
        api.call("POST", "/deployments/", name=name, flow_id=flow_id, **deployment)
        with background(api, tmp_path, "-m", "prefect", "worker", "start", "-p", name):
            run = api.ended(api.start(name))
    finally:
        api.remove(name)
        api.call("DELETE", f"/work_pools/{name}")
    assert run["state_type"] == "FAILED"
    assert "would be lost" in run["state"]["message"]
