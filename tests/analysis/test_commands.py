"""The commands that score and search, with their pictures and artifacts."""

import json
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.sorting import ArtifactSort

from prefect_ensemble import open_results
from prefect_ensemble.flows import calibration_flow, score
from tests.analysis.support import SCHOOL

pytestmark = pytest.mark.xdist_group("analysis")

STUDY = """
model: sir
clock: {start: 0, stop: 14, step: 0.1}
parameters: {population: 763}
sweep:
  beta: {linspace: [1.5, 1.8, 7]}
  gamma: {linspace: [0.35, 0.55, 5]}
store: results/flu.zarr
cluster: {workers: 1}
calibrate:
  ranges: {beta: [0.5, 3], gamma: [0.1, 1]}
  tolerance: 0.01
sensitivity:
  ranges: {beta: [1.2, 2.2], gamma: [0.3, 0.6]}
  n: 256
  of: {variable: infected, reduce: max}
validation:
  - name: school
    file: observed.csv
    compare: {infected: in_bed}
    metrics: [rmse, nse, "fit.py:peak_error", crps]
  - {name: decline, file: observed.csv, compare: {infected: in_bed}, window: [8, 14], metrics: mae}
"""
RERUN = """
  - name: larger-school
    file: observed.csv
    compare: {infected: in_bed}
    rerun: {best: 5, parameters: {population: 900}, clock: {start: 0, stop: 10, step: 0.1}}
"""
METRIC = "def peak_error(simulated, observed): return abs(simulated.max() - observed.max())"
PNG = b"\x89PNG"


@pytest.fixture
def study(tmp_path, prefect_api):
    shutil.copy(SCHOOL.with_name("observed.csv"), tmp_path)
    (tmp_path / "fit.py").write_text(METRIC)
    file = tmp_path / f"flu-{uuid.uuid4().hex[:8]}.yaml"
    file.write_text(STUDY)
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
    assert best == "Best by school__infected__rmse: beta=1.65, gamma=0.45 (member 17)"
    assert (first := picture.read_bytes()).startswith(PNG)

    study.write_text(STUDY + RERUN)
    card = score(str(study))
    assert picture.read_bytes() != first
    rerun = open_results(card.store)["larger-school__infected__rmse"].dropna("member")
    assert set(rerun.member.values) == {each.member for each in card.best[:5]}
    report = latest_artifact(f"{study.stem}-scores")
    assert "| 17 | 1.65 | 0.45 |" in report
    assert all(part in report for part in ("| larger-school infected mae |", "crps", "image/png"))


@pytest.mark.slow
def test_the_calibrate_command(study):
    settings = (
        "--set",
        "calibrate.budget=64",
        "--set",
        "calibrate.method=cmaes",
        "--store",
        study.with_name("typed.zarr"),
    )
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


@pytest.mark.slow
def test_a_search_without_a_server(study, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", "http://127.0.0.1:1/api")
    lines = command("calibrate", study, "--set", "calibrate.budget=12", "--workers", "2")
    assert "12 members (12 computed, 0 failed)" in lines


@pytest.mark.slow
def test_a_deployed_search_takes_its_budget_and_seed_from_the_form(study):
    state = calibration_flow(study)(budget=12, seed=3, return_state=True)
    result = state.result()
    assert (result.members, Path(result.store).name) == (12, "flu-calibration-seed-3.zarr")
    with get_client(sync_client=True) as client:
        name = client.read_flow_run(state.state_details.flow_run_id).name
    assert name == f"{study.stem}: calibration, what-if, budget=12, seed=3"
    assert latest_artifact(f"{study.stem}-what-if-calibration-progress") == 100
    assert "\n11\t" in latest_artifact(f"{study.stem}-what-if-calibration-results")
    report = latest_artifact(f"{study.stem}-what-if-calibration")
    for part in (
        "departs from the study: budget=12; seed=3.",
        f"`{study.stem}-what-if-calibration-results`",
        "| member | beta",
        "image/png",
        result.store,
        "| beta | 0.5 to 3 | 1/d |",
    ):
        assert part in report.replace("\\", "")
