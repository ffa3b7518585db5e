"""A line whose answer cannot be Python's is refused before the run, and a harmless one is not."""

import math

import numba
import numpy as np
import pytest

from prefect_ensemble import InputError, Process, Study, simulate, state
from tests.support import clock, write

MODEL = """
import numpy as np
from prefect_ensemble import Process, state

def inside(array):
    return array[1:]

def bump(array):
    array[1] += 1

class Late(Process):
    compiled = True
    x: float = state()

    def initialize(self, ctx):
        self.x, self.level = 0.0, 0.0
        self.u, self.v, self.part = np.ones(3), np.ones(3), np.ones(2)
        self.single, self.cells = np.ones(3, np.float32), np.ones(3, np.uint8)

    def step(self, ctx):
        if ctx.step == 150:
            {}
        {}
"""


def refusal_of(folder, late, always="self.x += self.level"):
    path = write(folder, late_py=MODEL.format(late, always))
    with pytest.raises(InputError) as refusal:
        simulate(Study(model=f"{path}:Late", clock=clock(200)))
    assert f"line 22, in step\n    {late}" in str(refusal.value)
    return str(refusal.value)


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("self.level = self.u[0]; self.x = round(self.level, 1)", "round differently"),
        ("self.level = self.u[0]; self.x = (self.level > 0) + (self.x > 0)", "may be either"),
        ("self.level += self.single[0]", "may be either"),
        ("self.level = self.single[0]", "float32 is kept where one of type float64"),
        ("self.x = max(self.cells[0], 0) * 300", "uint8 is kept where one of type int64"),
        ("self.single = self.u + 1", "stores float64 where float32 is kept"),
        ("self.u = np.arange(3); self.u[0] = 0.5", "Start with the wider type"),
        ("self.x = float(np.sqrt(self.cells[0]))", "in float16"),
        ("self.x = (self.u[0] > 0) - (self.u[1] > 0)", "NumPy refuses this"),
        ("self.x = np.argsort(self.u)[0]", "equal values in different orders"),
        ("self.x = np.histogram(self.single)[0][0]", "bins in float32"),
    ],
)
@pytest.mark.slow
def test_a_type_or_an_order_that_only_the_interpreter_knows(tmp_path, statement, reason):
    assert reason in refusal_of(tmp_path, statement)


@pytest.mark.parametrize(
    ("late", "always", "names"),
    [
        ("self.part = self.u[1:]", "self.u[1] = self.x", "'u' and 'part'"),
        ("self.part = inside(self.u)", "bump(array=self.part)", "'u' and 'part'"),
        ("self.u = self.v = np.zeros(3)", "self.v.fill(2.0)", "'u' and 'v'"),
        ("self.part = self.u[::2]; self.u[0] = 5; self.u = self.v + 1", "pass", "'u' and 'part'"),
    ],
)
@pytest.mark.slow
def test_an_array_that_is_shared_from_a_late_step_and_changed(tmp_path, late, always, names):
    assert f"{names} share memory" in refusal_of(tmp_path, late, always)


def both(first, second):
    return first + 1, second + 2


@numba.njit
def numbas_own(value):
    return round(0.15, 1) + max(0.0, math.sqrt(-value))


class Harmless(Process):
    x: float = state()
    u: np.ndarray = state(dims="cell")
    old: np.ndarray = state(dims="cell")

    def initialize(self, ctx):
        self.x = 0.0
        self.u, self.spare = np.arange(3.0), np.zeros(3)
        self.old = self.first = np.ones(3)

    def step(self, ctx):
        self.spare[0] = self.u[2] + self.old[1] + self.first[0]
        if ctx.step % 3:
            self.u, self.spare = self.spare, self.u
        self.u, self.spare = both(self.u, self.spare)
        self.x += numbas_own(self.u[0])
        self.old = self.u

    def finalize(self, ctx):
        self.first = self.spare


class CompiledHarmless(Harmless):
    compiled = True


@pytest.mark.slow
def test_swapped_arrays_are_accepted_and_a_users_numba_function_keeps_its_ways():
    plain, compiled = (
        simulate(Study(model=e, clock=clock(7))) for e in (Harmless, CompiledHarmless)
    )
    assert all(compiled[name].equals(plain[name]) for name in ("x", "u", "old"))
