"""The examples of docs/guides/scoring.md, run as they are printed."""

import json
import re
import shutil
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

import pytest
from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.sorting import ArtifactSort

from prefect_ensemble import open_results
from prefect_ensemble.flows import score
from prefect_ensemble.study.inputs.spec import InputSpec
from prefect_ensemble.study.observations.sections import ValidationSet
from prefect_ensemble.study.searches import Calibration, Sensitivity
from tests.analysis.support import SCHOOL
from tests.conftest import ROOT

pytestmark = pytest.mark.xdist_group("analysis")

MANUAL = (ROOT / "docs/guides/scoring.md").read_text(encoding="utf-8")
STUDY, METRIC, OUTPUT, RERUN = re.findall(r"```\w+\n(.*?)```", MANUAL, re.DOTALL)
PNG = b"\x89PNG"


@pytest.fixture
def study(tmp_path, prefect_api):
    shutil.copy(SCHOOL.with_name("observed.csv"), tmp_path)
    (tmp_path / "fit.py").write_text(METRIC)
    file = tmp_path / f"flu-{uuid.uuid4().hex[:8]}.yaml"
    file.write_text(STUDY + "cluster: {workers: 1}\n")
    return file


def command(*words):
    done = subprocess.run(
        [sys.executable, "-m", "prefect_ensemble", *words], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def latest_artifact(key):
    with get_client(sync_client=True) as client:
        wanted = ArtifactFilter(key={"any_": [key]})
        return client.read_artifacts(artifact_filter=wanted, sort=ArtifactSort.CREATED_DESC)[0].data


@pytest.mark.slow
def test_a_run_ends_with_the_best_member_and_another_set_is_scored_afterwards(study):
    *_, best, picture = command("run", study).splitlines()
    picture = Path(picture.removeprefix("Picture: "))
    assert best == OUTPUT.strip()
    assert (first := picture.read_bytes()).startswith(PNG)

    added = textwrap.indent(RERUN, "  ")
    study.write_text(study.read_text().replace("calibrate:", f"{added}calibrate:"))
    card = score(str(study))
    assert picture.read_bytes() != first
    rerun = open_results(card.store)["larger-school__infected__rmse"].dropna("member")
    assert set(rerun.member.values) == {each.member for each in card.best[:5]}
    report = latest_artifact(f"{study.stem}-scores")
    assert "| 17 | 1.65 | 0.45 |" in report
    assert all(part in report for part in ("| larger-school infected mae |", "crps", "image/png"))


@pytest.mark.slow
def test_the_calibrate_command(study):
    settings = "--set", "calibrate.budget=64", "--store", study.with_name("typed.zarr")
    result = json.loads(command("calibrate", study, *settings, "--json"))
    stored = open_results(study.with_name("typed.zarr"))
    assert (result["rounds"], result["computed"], stored.sizes["member"]) == (2, 64, 64)
    assert result["score"] == stored.school__infected__rmse.min()
    assert result["parameters"] == result["scores"]["best"][0]["parameters"]


@pytest.mark.slow
def test_the_sensitivity_command(study):
    lines = command("sensitivity", study).splitlines()
    assert lines[0] == "max of infected"
    assert {line.split()[0] for line in lines[2:4]} == {"beta", "gamma"}
    assert Path(lines[-1].removeprefix("Picture: ")).read_bytes().startswith(PNG)
    assert lines[2].split()[1] in latest_artifact(f"{study.stem}-sensitivity")


def test_every_key_is_described():
    keys = ValidationSet.model_fields.keys() - InputSpec.model_fields.keys()
    keys |= {*Calibration.model_fields, *Sensitivity.model_fields}
    assert not [key for key in keys if f"`{key}`" not in MANUAL]
