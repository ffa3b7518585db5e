"""A plain model's own Numba functions run with the constants of today."""

import subprocess
import sys

import numba
import pytest

from prefect_ensemble import Process, Study, simulate, state
from tests.support import clock, write

HELPERS = """
import numba
import rates

@numba.njit("float64(float64)", cache=True)
def at_import(x):
    return x * rates.DECAY

@numba.njit(cache=True)
def at_first_call(x):
    return at_import(x) + rates.inflow()
"""
RATES = """
from numba.extending import register_jitable
DECAY = {}

@register_jitable
def inflow():
    return {}
"""
MODEL = """
from helpers import at_first_call

def lake(level: float = 8.0):
    return {"next": at_first_call(level)}
"""
BY_NAME = """
import sys
from prefect_ensemble import Study, simulate
assert "numba" not in sys.modules
print(simulate(Study(model="lake.py:lake")).next.item())
"""
WARMED_UP = """
from lake import lake
from prefect_ensemble import Study, simulate
lake()
print(simulate(Study(model=lake)).next.item())
"""


@pytest.mark.slow
@pytest.mark.parametrize("script", [BY_NAME, WARMED_UP], ids=["by name", "warmed up"])
def test_cached_helpers_follow_the_constants_and_functions_of_other_modules(tmp_path, script):
    def level(decay, inflow):
        write(tmp_path, rates_py=RATES.format(decay, inflow))
        return float(subprocess.check_output([sys.executable, "run.py"], cwd=tmp_path))

    def kept():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.key-*.nbc")}

    write(tmp_path, helpers_py=HELPERS, lake_py=MODEL, run_py=script)
    assert level(0.5, 1.0) == 8 * 0.5 + 1
    assert level(0.25, 30.0) == 8 * 0.25 + 30
    before = kept()
    assert len({path.name.rsplit(".", 2)[0] for path in before}) == 2  # the old keys are gone
    assert level(0.25, 30.0) == 8 * 0.25 + 30
    assert kept() == before


@pytest.mark.slow
def test_a_helper_follows_a_constant_that_is_changed_between_runs():
    gain = 2.0
    amplified = numba.njit(lambda x: x * gain)

    class Amplifier(Process):
        x: float = state()

        def step(self, ctx):
            self.x = amplified(3.0)

    assert simulate(Study(model=Amplifier, clock=clock(1))).x[0, -1] == 6
    gain = 5.0
    assert simulate(Study(model=Amplifier, clock=clock(1))).x[0, -1] == 15
