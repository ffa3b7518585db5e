"""deployments/aquifer and its guide, with the real MODFLOW 6."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from prefect_ensemble import Study, open_results, simulate
from prefect_ensemble.errors import EnsembleError
from tests.conftest import ROOT, wait_until
from tests.model.adapters.program.conftest import lines_in, script

pytestmark = pytest.mark.slow
RECHARGE = 0.0005 * 1600 * 2400


@pytest.fixture
def aquifer(modflow):
    example = ROOT / "deployments" / "aquifer"
    shutil.copytree(example, ".", ignore=shutil.ignore_patterns("results"), dirs_exist_ok=True)

    def study(stop, step=20, **keys):
        logk = np.random.default_rng(0).normal(size=(16, 24))
        keys = {"parameters": {"logk": logk.tolist()}, "watch": {"repeat_within": 0}} | keys
        return Study(model="aquifer.py:aquifer", clock={"stop": stop, "step": step}, **keys)

    return study


def test_in_the_end_the_river_gets_what_is_not_pumped(aquifer):
    study = aquifer(1000, 1000, parameters={"storativity": 1e-4}, sweep={"pumping": [0, 1000]})
    results = simulate(study).isel(time=-1)
    np.testing.assert_allclose(results.baseflow, [RECHARGE, RECHARGE - 1000], rtol=1e-6)
    np.testing.assert_allclose(results.drawdown[0], 0, atol=1e-6)
    assert results.drawdown[1].argmax(["y", "x"]) == {"y": 8, "x": 12}


def test_steps_equal_one_run_after_a_kill_and_after_a_later_stop(aquifer, modflow, monkeypatch):
    # It logs each start, and hangs at day 40 until the marker is there.
    script(
        "bin/mf6",
        f"""
        step=$(basename "$PWD") here={Path.cwd()}
        echo $step >> $here/starts
        [ $step = step-2 -a -d $here/a.zarr -a ! -e $here/go ] && sleep 600
        exec {modflow}/bin/mf6
        """,
    )
    monkeypatch.setenv("PATH", f"{Path.cwd() / 'bin'}{os.pathsep}{os.environ['PATH']}")
    Path("study.json").write_text(aquifer(80, store="a.zarr").model_dump_json(exclude_unset=True))
    command = [sys.executable, "-m", "prefect_ensemble", "simulate", "study.json"]
    with subprocess.Popen(command, start_new_session=True) as run:
        try:
            wait_until(lambda: list(Path().glob("a.zarr.checkpoints/*.step-2.ckpt")))
        finally:
            os.killpg(run.pid, signal.SIGKILL)
    Path("go").touch()
    for stop, steps in [(80, [2, 3]), (120, [4, 5])]:
        Path("starts").unlink()
        subprocess.run([*command, "--set", f"clock.stop={stop}"], check=True)
        assert lines_in("starts") == [f"step-{step}" for step in steps]
        stepped, whole = open_results("a.zarr"), simulate(aquifer(stop, step=stop))
        for name in ("heads", "drawdown", "baseflow"):
            np.testing.assert_array_equal(stepped[name][0, -1], whole[name][0, -1])


def test_a_run_that_does_not_converge_fails_though_its_exit_code_is_0(aquifer):
    names, solver = Path("deck/mfsim.nam"), Path("deck/valley.ims")
    names.write_text(f"BEGIN OPTIONS\n  CONTINUE\nEND OPTIONS\n{names.read_text()}")
    solver.write_text(solver.read_text().replace("INNER_MAXIMUM 300", "INNER_MAXIMUM 1"))
    with pytest.raises(EnsembleError, match="RuntimeError: MODFLOW did not converge"):
        simulate(aquifer(20, retries=0))


def test_the_guide(aquifer):
    page = ROOT / "docs/guides/programs.md"
    source = Path("aquifer.py").read_text()
    for excerpt in page.read_text().split("```py\n")[1:]:
        assert excerpt.partition("```")[0] in source
    command = [sys.executable, "-P", ROOT / "tests/manual.py", page]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
