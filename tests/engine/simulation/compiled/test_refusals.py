"""What cannot be compiled is refused before the run, in the user's own terms."""

import numpy as np
import pytest

from prefect_ensemble import InputError, Model, Process, Study, param, simulate, state
from tests.support import clock, write

MODEL = """
import random
import numpy as np
from scipy import stats
from prefect_ensemble import Process, state

def helper(x):
    return float(stats.norm.cdf(x))

class Broken(Process):
    compiled = True
    x: float = state()

    def initialize(self, ctx):
        self.x, self.count = 0.0, 0

    def step(self, ctx):
        self.x += 1
        if ctx.step > 5:
            {}
"""


@pytest.mark.parametrize(
    ("statement", "reason", "line"),
    [
        ("self.log = [self.x]", "'log' must hold a number", 20),
        ("self.count = self.x", "stores a float where a whole number is kept", 20),
        ("self.x = np.random.normal()", "Draw from ctx.rng", 20),
        ("self.x = random.random()", "Draw from ctx.rng", 20),
        ("self.x = ctx.clock[0]", "ctx has no 'clock'", 20),
        ("self.x = len(open('file').read())", "cannot use 'open'", 20),
        ("self.x = 2.0 * hasattr(self, 'count')", "self can be passed only to your own", 20),
        ("self.x = round(1.25, ndigits=1)", "Keyword arguments are not supported", 17),
        ("import math", "does not offer this statement", 20),
        ("self.x = helper(self.x)", "Numba ", 8),
    ],
)
def test_a_refusal_has_the_line_and_no_dump(tmp_path, statement, reason, line):
    path = write(tmp_path, broken_py=MODEL.format(statement))
    with pytest.raises(InputError, match=reason) as refusal:
        simulate(Study(model=f"{path}:Broken", clock=clock(9)), tmp_path / "out.zarr")
    text = str(refusal.value)
    assert f'broken.py", line {line}' in text
    assert path.read_text().splitlines()[line - 1].strip() in text
    assert len(text.splitlines()) == 4
    assert not (tmp_path / "out.zarr" / "x").exists()


class Growing(Process):
    compiled = True
    trail: np.ndarray = state(dims="mark")

    def step(self, ctx):
        self.trail = np.zeros(ctx.step + 1)


class Aliased(Process):
    compiled = True
    u: np.ndarray = state(dims="x")

    def initialize(self, ctx):
        self.u = np.zeros(4)
        self.inner = self.u[1:-1]

    def step(self, ctx):
        self.inner[0] += 1


@pytest.mark.parametrize(
    ("model", "reason"), [(Growing, "changes its shape"), (Aliased, "'u' and 'inner' share memory")]
)
def test_arrays_that_a_record_cannot_hold_are_refused(model, reason):
    with pytest.raises(InputError, match=reason):
        simulate(Study(model=model, clock=clock(9)))


def test_all_processes_are_compiled_or_none():
    with pytest.raises(InputError, match="Some processes are compiled, but not plain"):
        Model(fast=Growing, plain=Process)


def test_a_variable_cannot_be_called_compiled():
    with pytest.raises(InputError, match="'compiled', but Process uses that name"):

        class Old(Process):
            compiled: bool = param(True)
