"""The examples of docs/object-storage.md, through Prefect and Dask."""

import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from prefect_ensemble import Study, open_results, simulate
from prefect_ensemble.store.place import locate, storage_options
from tests.engine.support import assert_same_members, write
from tests.objects.minio import KEY, SECRET
from tests.objects.test_runs import everything

pytestmark = pytest.mark.xdist_group("objects")

MANUAL = (Path(__file__).parents[2] / "docs" / "object-storage.md").read_text(encoding="utf-8")


def example(language, folder):
    text = re.search(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]
    return text.replace("s3://science", folder)


def test_the_run_command_gives_the_numbers_of_a_local_run(url, folder, tmp_path, prefect_api):
    study = write(tmp_path, study_yaml=example("yaml", folder))
    command = [sys.executable, "-m", "prefect_ensemble", "run", study, "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert (summary["store"], summary["computed"]) == (f"{folder}/sir.zarr", 20)
    local = simulate(Study.from_file(study).replace(checkpoint={}))
    assert_same_members(open_results(summary["store"]).load(), local)
    assert list(tmp_path.iterdir()) == [study]


def test_workers_without_credentials(folder, minio, tmp_path, monkeypatch, prefect_api, capfd):
    study = write(tmp_path, study_yaml=example("yaml", folder))
    monkeypatch.chdir(tmp_path)
    names = {"key": KEY, "secret": SECRET, "endpoint": minio.endpoint}
    exec(example("python", folder), names)
    local = simulate(Study.from_file(study).replace(checkpoint={}))
    assert_same_members(names["results"].load(), local)

    with storage_options(**minio.options):
        stored = everything(locate(f"{folder}/sir.zarr"))
    assert any(key.startswith("archive/") for key in stored)
    newest = {"flow_runs": "START_TIME_DESC", "task_runs": "EXPECTED_START_TIME_DESC"}
    recorded = [
        httpx.post(f"{prefect_api}/{kind}/filter", json={"sort": order}).raise_for_status().text
        for kind, order in (newest | {"logs": "TIMESTAMP_DESC"}).items()
    ]
    assert SECRET not in repr([stored, recorded, capfd.readouterr()])
