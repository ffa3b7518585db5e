"""The manual's `sh` examples that deploy a study, which need a process that keeps running."""

import json
import shlex

import numpy as np
import pytest

from prefect_ensemble import open_results
from tests.conftest import ROOT
from tests.integration.harness import EXAMPLES, background, serving
from tests.manual import BLOCK

pytestmark = pytest.mark.xdist_group("deploy")


def commands_of(page, folder):
    """Save the page's files, and give a way to find a command by its first words."""
    lines = []
    for name, language, text in BLOCK.findall((ROOT / "docs/guides" / page).read_text()):
        if name:
            (folder / name).write_text(text)
        elif language == "sh":
            lines += text.splitlines()
    return lambda start: shlex.split(next(line for line in lines if line.startswith(start)))


def served(api, folder, command):
    _, _, study, *options = command
    return serving(api, [folder / study], *options)


def run(api, folder, command):
    with background(api, folder, "-m", *command) as process:
        assert process.wait(240) == 0


@pytest.mark.slow
def test_a_program_sends_a_sweep_to_a_served_study(api, tmp_path):
    command = commands_of("deploying.md", tmp_path)
    with served(api, tmp_path, command("prefect-ensemble serve")):
        run(api, tmp_path, command("prefect deployment run"))
    assert list(open_results(tmp_path / "results/epidemic.zarr").beta) == [0.5, 0.6]


@pytest.mark.slow
def test_a_study_is_deployed_to_the_kind_of_pool_that_is_tested(api, tmp_path):
    command = commands_of("deploying.md", tmp_path)
    template = json.loads((EXAMPLES / "work-pool.json").read_text())
    del template["variables"]["description"]
    assert json.loads((tmp_path / "work-pool.json").read_text()) == template
    # Not with `prefect work-pool create`, which looks its type up on the internet.
    api.call("POST", "/work_pools/", name="ensembles", type="process", base_job_template=template)
    try:
        run(api, tmp_path, command("prefect deploy --all"))
        assert api.deployment("epidemic")["work_pool_name"] == "ensembles"
    finally:
        api.remove("epidemic")
        api.call("DELETE", "/work_pools/ensembles")


@pytest.mark.slow
def test_a_scheduled_run_advances_to_its_own_night(api, tmp_path):
    command = commands_of("schedules.md", tmp_path)
    with served(api, tmp_path, command("prefect-ensemble serve river")):
        night = api.start("river", at="2025-03-04T02:00:00+01:00")
        assert api.ended(night)["state_type"] == "COMPLETED"
    assert open_results(tmp_path / "results/river.zarr").time[-1] == np.datetime64("2025-03-04")


@pytest.mark.slow
def test_a_missed_date_is_filled_in(api, tmp_path):
    command = commands_of("schedules.md", tmp_path)
    with served(api, tmp_path, command("prefect-ensemble serve outlook")):
        run(api, tmp_path, command("prefect deployment run"))
    outlook = open_results(tmp_path / "results/outlook-2025-03-01.zarr")
    assert outlook.time[-1] == np.datetime64("2025-03-11")
