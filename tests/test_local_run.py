"""`simulate`, with workers, as a command and in a notebook."""

import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from jupyter_client.manager import run_kernel

from prefect_ensemble import InputError, Process, Study, param, simulate, state
from tests.conftest import ROOT
from tests.manual import BLOCK, compare
from tests.support import assert_same_members, walk, write


class Sleeper(Process):
    seconds: float = param(0.0)
    process: int = state()

    def initialize(self, ctx):
        self.process = os.getpid()
        time.sleep(self.seconds)


@pytest.mark.parametrize("store", [None, "s.zarr"])
def test_workers_do_not_change_the_numbers(tmp_path, store):
    study = walk(drift=range(10), replicates=2)
    assert_same_members(simulate(study, store and tmp_path / store, workers=2), simulate(study))


def test_one_worker_is_this_process_unless_a_timeout_needs_another():
    assert simulate(Study(model=Sleeper)).process.item() == os.getpid()
    study = Study(model=Sleeper, sweep={"seconds": [0, 600]}, timeout=0.2, retries=0)
    with pytest.warns(RuntimeWarning, match="timeout of 0.2 s"):
        assert simulate(study).status.values.tolist() == [1, 2]


def test_a_change_is_refused_or_accepted(tmp_path):
    simulate(walk(), tmp_path / "s.zarr")
    with pytest.raises(InputError, match="the seed"):
        simulate(walk(seed=1), tmp_path / "s.zarr")
    accepted = simulate(walk(seed=1), tmp_path / "s.zarr", accept_change=True)
    assert "the seed, from 0 to 1" in accepted.attrs["accepted_changes"]


@pytest.mark.parametrize("workers", [0, -1, 1.5, True, "2"])
def test_workers_must_be_a_count(workers):
    with pytest.raises(InputError, match="whole number"):
        simulate(walk(), workers=workers)


def test_studies_whose_files_share_names_run_side_by_side(tmp_path):
    def height(number):
        (folder := tmp_path / str(number)).mkdir()
        file = write(
            folder,
            law_py=f"HEIGHT = {number}",
            model_py="import law\ndef f(x=0): return {'y': law.HEIGHT + x}",
            study_yaml="model: model.py:f\nsweep: {x: [0, 10]}",
        )
        return simulate(file, workers=2).y.values.tolist()

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(height, range(3))) == [[0, 10], [1, 11], [2, 12]]


def test_the_command_loads_neither_prefect_nor_dasks_scheduler(tmp_path):
    write(tmp_path, s_yaml="{model: sir, clock: {stop: 2, step: 1}, store: s.zarr}")
    script = (
        "import sys; from prefect_ensemble.cli import main; code = main(['simulate', 's.yaml']);"
        "print(code, {'prefect', 'distributed'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.startswith("1 member: 1 computed")
    assert printed.endswith("0 set()\n")


CELL = """
import logging
from prefect_ensemble import *

class Drop(Process):
    g: float = param(1.0)
    speed: float = state()

    def initialize(self, ctx):
        self.speed = 0.0

    def step(self, ctx):
        logging.getLogger("some.library").info("chatter")
        self.speed += self.g

study = Study(model=Drop, clock={"stop": 3, "step": 1}, sweep={"g": [1, 2]})
print(simulate(study, workers=2).speed[:, -1].values)
simulate(study.replace(sweep={"h": [1]}))
"""


def test_a_notebook_gets_a_bar_no_chatter_and_a_short_refusal():
    messages = []
    with run_kernel() as kernel:  # on loopback
        kernel.execute_interactive(CELL, output_hook=messages.append, timeout=120)

    def of(kind):
        return [each["content"] for each in messages if each["msg_type"] == kind]

    assert "".join(each["text"] for each in of("stream")) == "[3. 6.]\n"
    assert '<progress value="2.00" max="2">' in of("update_display_data")[-1]["data"]["text/html"]
    (line,) = of("error")[0]["traceback"]
    assert line.startswith("InputError: sweep")


@pytest.mark.slow
def test_the_guide_to_notebooks_runs_in_a_kernel(tmp_path):
    page = (ROOT / "docs/guides/notebooks.md").read_text(encoding="utf-8")
    pictures = 0
    with run_kernel(cwd=tmp_path, env=os.environ | {"MPLBACKEND": "inline"}) as kernel:
        for _, _, cell in BLOCK.findall(page):
            messages = []
            kernel.execute_interactive(cell, output_hook=messages.append, timeout=120)
            contents = [each["content"] for each in messages]
            shown = [each.get("text") or "\n".join(each.get("traceback", "")) for each in contents]
            compare("".join(re.findall(r"^# (.*\n)", cell, re.MULTILINE)), "".join(shown), cell)
            pictures += sum("image/png" in each.get("data", ()) for each in contents)
    assert pictures == 1
