"""How set-up times a quick member of a large study, beyond the steps that every trial takes."""

import time

import numpy as np

from prefect_ensemble import Process, Study, param, state
from prefect_ensemble.engine.planning.decision import decide
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.store.place import in_memory
from tests.support import calls, clock, results, run


class Brittle(Process):
    load: int = param()
    strain: float = state()

    def initialize(self, ctx):
        self.strain = 0.0

    def step(self, ctx):
        if (self.load, ctx.step) == (1, 5):
            raise RuntimeError("snapped")
        self.strain += self.load


class Slowing(Brittle):
    def step(self, ctx):
        if ctx.step >= 5:
            calls["slow steps"] += 1
            time.sleep(0.05)


def test_timing_ends_where_the_steps_turn_slow():
    study = Study(model=Slowing, clock=clock(100), sweep={"load": np.arange(1, 1002)})
    decide(Setup(study, in_memory()), here=True)
    assert calls["slow steps"] < 50


def test_a_member_that_fails_while_it_is_timed_costs_only_itself():
    loads, place = np.arange(1, 1002), in_memory()
    summary = run(Study(model=Brittle, clock=clock(8), sweep={"load": loads}, retries=0), place)
    assert (summary.computed, summary.failed) == (1000, 1)
    np.testing.assert_array_equal(results(place).strain[1:, -1], 8 * loads[1:])
