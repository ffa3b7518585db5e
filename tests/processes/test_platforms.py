"""Long temporary paths, what a kill leaves behind, and starting workers as macOS must."""

import os
import signal
import subprocess
import sys

import pytest

from prefect_ensemble.processes.child import START_VARIABLE
from tests.conftest import wait_until
from tests.flows.support import assert_no_orphans, finish
from tests.runtime import test_faults

_IN_MEMORY = "import sys, prefect_ensemble as pe; pe.simulate(sys.argv[1], workers=2)"


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Too long for the path of a Unix socket."""
    folder = tmp_path / ("long" * 30)
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.mark.slow
def test_a_killed_simulation_leaves_nothing_in_a_long_temporary_folder(project, scratch):
    study = project("simulate")
    (study.folder / "slowly").touch()
    process = subprocess.Popen([sys.executable, "-c", _IN_MEMORY, study.file], process_group=0)
    study.started.append(process)
    wait_until(lambda: any(step > 5 for *_, step in study.steps()) or process.poll() is not None)
    assert list(scratch.glob("*/store.zarr"))
    os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: not list(scratch.iterdir()), 30, "an empty folder")


@pytest.mark.slow
def test_a_killed_flow_leaves_nothing_in_a_long_temporary_folder(project, scratch):
    study = project(stop=12)
    process = study.start_slowly(until_step=6)
    os.killpg(process.pid, signal.SIGKILL)
    assert_no_orphans(process)
    wait_until(lambda: not list(scratch.iterdir()), 30, "an empty folder")
    study.hurry()
    assert finish(study.start())[0]["computed"] == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "arguments"),
    [
        (test_faults.test_members_that_raise_crash_or_hang_cost_only_themselves, []),
        (test_faults.test_kill_9_repeats_at_most_one_interval_for_each_batch, ["worker"]),
        (test_faults.test_a_request_to_stop_takes_a_checkpoint_and_repeats_nothing, ["Ctrl-C"]),
    ],
    ids=["faulty members", "a killed worker", "Ctrl-C"],
)
def test_the_flows_scenarios_with_spawned_workers(project, monkeypatch, scenario, arguments):
    monkeypatch.setenv(START_VARIABLE, "spawn")
    scenario(project, "run", *arguments)
