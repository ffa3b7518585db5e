"""`simulate`, with workers, as a command and in a notebook."""

import linecache
import os
import re
import signal
import subprocess
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
from jupyter_client.manager import run_kernel

from prefect_ensemble import (
    EnsembleError,
    InputError,
    Process,
    Study,
    check,
    debug,
    param,
    simulate,
    state,
)
from prefect_ensemble.model.code import Code, unpack
from prefect_ensemble.model.failures import user_traceback
from tests.conftest import ROOT
from tests.manual import BLOCK, compare
from tests.support import Walk, assert_same_members, calls, clock, walk, write


class Sleeper(Process):
    seconds: float = param(0.0)
    process: int = state()

    def initialize(self, ctx):
        self.process = os.getpid()
        time.sleep(self.seconds)


@pytest.mark.slow
@pytest.mark.parametrize("store", [None, "s.zarr"])
def test_workers_do_not_change_the_numbers(tmp_path, store):
    study = walk(drift=range(10), replicates=2)
    assert_same_members(simulate(study, store and tmp_path / store, workers=2), simulate(study))


@pytest.mark.slow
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


class Interrupted(Walk):
    def after_step(self, ctx):
        if ctx.step >= 5 and calls["interrupts"]:
            calls["interrupts"] -= 1
            calls["armed"] = 1
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.05 * calls["armed"])


@pytest.mark.slow
@pytest.mark.parametrize("interrupts", [1, 2])
def test_the_first_interrupt_takes_a_checkpoint_and_the_second_does_not_wait(tmp_path, interrupts):
    study = walk(200, drift=[0], model=Interrupted)
    calls.clear()
    calls["interrupts"] = interrupts
    former = signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored in a shell's job
    try:
        with pytest.raises(KeyboardInterrupt):
            simulate(study, tmp_path / "s.zarr")
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, former)
    calls.clear()
    resumed = simulate(study, tmp_path / "s.zarr")
    assert (0 < calls["steps"] < 200) == (interrupts == 1)
    assert_same_members(resumed, simulate(study))


def test_a_study_that_keeps_an_edited_definition_says_so(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "__main__", session := types.ModuleType("__main__"))
    cell = "def fall(height=2.0): return {'seconds': (2 * height / %s) ** 0.5}"
    exec(cell % 1, vars(session))
    study = Study(model=session.fall)
    for gravity, is_edited in [(1, False), (4, True)]:
        exec(cell % gravity, vars(session))
        assert simulate(study).seconds.item() == 2
        assert ("fall has been edited" in caplog.text) == is_edited


def test_code_that_is_sent_to_a_worker_keeps_the_lines_of_its_cell(monkeypatch):
    lines = ["def invert(x):\n", "    return 1 / x\n"]
    monkeypatch.setitem(linecache.cache, "cell-1.py", (0, None, lines, "cell-1.py"))
    exec(compile("".join(lines), "cell-1.py", "exec"), session := {"__name__": "__main__"})
    packed = Code().pack(session["invert"])
    del linecache.cache["cell-1.py"]
    with pytest.raises(ZeroDivisionError) as caught:
        unpack(packed)(0)
    assert 'File "cell-1.py", line 2, in invert\n    return 1 / x' in user_traceback(caught.value)


def test_a_failure_names_the_call_that_repeats_it():
    study = Study(model="sir", clock=clock(1), sweep={"infected0": [1, 2000]}, replicates=2)
    with pytest.warns(RuntimeWarning, match=r"debug\(study, 2\) runs"):
        simulate(study.replace(retries=0))
    with pytest.raises(ValueError, match=r"In member 2 \(infected0=2000.0, replicate=0\)"):
        debug(study, 2)


@pytest.mark.slow
def test_check_raises_when_a_checkpoint_loses_state():
    class Forgetful(Walk):
        def save_state(self):
            return None

        def load_state(self, saved):
            pass

    with pytest.raises(EnsembleError, match="Restored at step 4, the run differs in 'position'"):
        check(walk(model=Forgetful))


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


@pytest.mark.slow
def test_a_notebook_gets_a_bar_no_chatter_and_a_short_refusal():
    messages = []
    with run_kernel() as kernel:  # on loopback
        kernel.execute_interactive(CELL, output_hook=messages.append, timeout=120)

    def of(kind):
        return [each["content"] for each in messages if each["msg_type"] == kind]

    assert "".join(each["text"] for each in of("stream")) == "[3. 6.]\n"
    *_, bar, counts = (each["data"] for each in of("update_display_data"))
    assert '<progress value="2.00" max="2">' in bar["text/html"]
    assert counts == {"text/plain": "2 members: 2 computed, 0 cached, 0 failed"}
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
