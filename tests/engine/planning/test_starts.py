"""N costly members cost N starts: what set-up has to run is kept, and runs side by side."""

import json

import numpy as np
import pytest

from prefect_ensemble import EnsembleError, InputError, Process, Study, simulate, state
from prefect_ensemble.cli import main
from tests.support import assert_same_members, write

NEVER_REPLAYED = {"repeat_within": 0}
NOTE = "def note(what): print(what, file=open(__file__ + '.log', 'a'), flush=True)\n"
FUNCTION = f"""{NOTE}
def f(a, rng):
    note(a)
    return {{"y": a + rng.normal()}}
"""
STEPPING = f"""{NOTE}
from prefect_ensemble import Process, param, state

class M(Process):
    a: float = param()
    x: float = state()

    def initialize(self, ctx):
        self.x, self.past = 0.0, []

    def step(self, ctx):
        note((self.a, ctx.step))
        self.past.append(self.a + ctx.rng.normal())
        self.x = sum(self.past)
"""
# It ends only once three have started, so they must run side by side.
WAITING = """#!/bin/sh
echo >> {folder}/starts
for i in $(seq 600); do [ $(wc -l < {folder}/starts) -ge {together} ] && break; sleep 0.1; done
[ $(wc -l < {folder}/starts) -ge {together} ] && cp in.json out.json
"""
PROGRAM = """
from prefect_ensemble import ExternalProgram
model = ExternalProgram(["./solver"], templates=["in.json"], results=["{result}"])
"""


@pytest.fixture(autouse=True)
def _no_remembered_outputs(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(("name", "text", "steps"), [("f", FUNCTION, 1), ("M", STEPPING, 5)])
def test_nothing_is_computed_twice_and_the_numbers_are_the_same(
    tmp_path, name, text, steps, workers
):
    keys = {"model": f"{write(tmp_path, m_py=text)}:{name}", "sweep": {"a": [1.0, 2.0, 3.0]}}
    if name == "M":
        outputs = ["x", {"variables": "x", "reduce": "mean", "every": 2, "dim": "spell"}]
        keys |= {"clock": {"stop": steps, "step": 1}, "outputs": outputs}
    found = simulate(Study(watch=NEVER_REPLAYED, **keys), tmp_path / "s.zarr", workers=workers)
    lines = (tmp_path / "m.py.log").read_text().splitlines()
    assert len(lines) == len(set(lines)) == 3 * steps
    assert_same_members(found.load(), simulate(Study(**keys)))


def program(folder, together=1, result="out.json", members=3):
    (solver := folder / "solver").write_text(WAITING.format(folder=folder, together=together))
    solver.chmod(0o755)
    (folder / "starts").touch()
    study = {"model": "m.py:model", "sweep": {"a": list(range(members))}, "store": "s.zarr"}
    study |= {"watch": NEVER_REPLAYED, "retries": 0}
    files = {"m_py": PROGRAM.format(result=result), "in_json": '{"y": {{ a }}}'}
    return write(folder, **files, s_yaml=json.dumps(study))


def starts(folder):
    return len((folder / "starts").read_text())


@pytest.mark.slow
def test_a_program_starts_once_for_each_member_and_side_by_side_from_the_first(tmp_path):
    study = program(tmp_path, together=3, members=4)
    np.testing.assert_array_equal(simulate(study, tmp_path / "s.zarr", workers=3).y, range(4))
    assert starts(tmp_path) == 4
    write(tmp_path, in_json='{"y": {{ 2 * a }}}')
    with pytest.raises(InputError, match=r"the template in\.json"):
        simulate(study, tmp_path / "s.zarr")
    assert starts(tmp_path) == 4


def test_a_plan_starts_no_program(tmp_path, capfd):
    assert main(["plan", str(program(tmp_path)), "--json"]) == 0
    assert (json.loads(capfd.readouterr().out)["members"], starts(tmp_path)) == (3, 0)


def test_a_misspelt_result_costs_two_starts(tmp_path):
    with pytest.raises(EnsembleError, match=r"did not write output\.json"):
        simulate(program(tmp_path, result="output.json", members=300))
    assert starts(tmp_path) == 2


class Extending(Process):
    total: float = state()

    def initialize(self, ctx):
        self.total, self.past = 0.0, []

    def step(self, ctx):
        self.past.append(1.0)
        self.total = sum(self.past)

    def save_state(self):
        return self.past

    def load_state(self, saved):
        self.past.extend(saved)


class Unloadable(Process):
    total: float = state()

    def initialize(self, ctx):
        self.total, self.solver = 0.0, Solver()

    def step(self, ctx):
        self.total += 1


class Solver:
    def __reduce__(self):
        return int, ("no number",)


@pytest.mark.parametrize("model", [Extending, Unloadable])
def test_a_model_that_cannot_go_on_from_its_trial_starts_again(model):
    study = Study(model=model, clock={"stop": 4, "step": 1}, watch=NEVER_REPLAYED, retries=0)
    assert simulate(study).total.values.tolist() == [[0, 1, 2, 3, 4]]
