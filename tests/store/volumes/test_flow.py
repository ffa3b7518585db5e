"""The examples of docs/guides/object-storage.md, through Prefect and Dask."""

import re

import httpx
import numpy as np
import pytest

from prefect_ensemble import Study, simulate, storage_options
from prefect_ensemble.store.place import locate
from tests.conftest import ROOT
from tests.store.volumes.minio import KEY, SECRET
from tests.store.volumes.test_runs import everything
from tests.support import assert_same_members, write

pytestmark = pytest.mark.xdist_group("objects")

MANUAL = (ROOT / "docs/guides/object-storage.md").read_text(encoding="utf-8")


def example(language, folder):
    text = re.search(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]
    return text.replace("s3://science", folder)


@pytest.mark.slow
def test_workers_without_credentials_run_and_score(
    folder, minio, tmp_path, monkeypatch, prefect_api, capfd
):
    scored = "validation: {name: zero, file: zero.csv, compare: infected, metrics: [bias, crps]}"
    study = write(
        tmp_path, zero_csv="time,infected\n9,0\n", study_yaml=example("yaml", folder) + scored
    )
    monkeypatch.setattr("prefect_ensemble.analysis.runner.LITTLE_BYTES", 0)
    monkeypatch.chdir(tmp_path)
    for name, value in {"KEY": KEY, "SECRET": SECRET, "ENDPOINT": minio.endpoint}.items():
        monkeypatch.setenv(f"LAB_{name}", value)
    exec(example("python", folder), names := {})
    local = simulate(Study.from_file(study).replace(checkpoint={}))
    results = names["results"].load()
    assert f"# {results.infected.shape}" in MANUAL
    assert_same_members(results, local)
    assert sorted(tmp_path.iterdir()) == [study, tmp_path / "zero.csv"]
    np.testing.assert_array_equal(results.zero__infected__bias, results.infected.sel(time=9))

    with storage_options(**minio.options):
        stored = everything(locate(f"{folder}/sir.zarr"))
    assert stored["sir-scores.png"].startswith(b"\x89PNG")
    assert any(key.startswith("archive/") for key in stored)
    newest = {"flow_runs": "START_TIME_DESC", "task_runs": "EXPECTED_START_TIME_DESC"}
    recorded = [
        httpx.post(f"{prefect_api}/{kind}/filter", json={"sort": order}).raise_for_status().text
        for kind, order in (newest | {"logs": "TIMESTAMP_DESC"}).items()
    ]
    assert SECRET not in repr([stored, recorded, capfd.readouterr()])
