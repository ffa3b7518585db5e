"""Any history of runs, crashes, widening, extension and edits ends as a plain loop does."""

import contextlib

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from prefect_ensemble import InputError, Process, Study, param, state
from prefect_ensemble.store.catalog import find_catalog
from prefect_ensemble.store.status import is_whole, read_status
from tests.engine.faults import Crash, dying
from tests.support import clock, in_memory, results, run


class Chaos(Process):
    rate: float = param(3.6)
    start: float = param(0.2)
    x: float = state()

    def initialize(self, ctx):
        self.x, self.previous = self.start, 0.0

    def step(self, ctx):
        self.x, self.previous = self.rate * self.x * (1 - self.x) - self.previous / 100, self.x
        if self.x > 0.96:
            ctx.stop()


def plain_loop(rate, start, steps):
    series, previous = [start], 0.0
    while len(series) <= steps and (len(series) == 1 or series[-1] <= 0.96):
        x = series[-1]
        series.append(rate * x * (1 - x) - previous / 100)
        previous = x
    return series + [np.nan] * (steps + 1 - len(series))


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.place, self.rates, self.stop, self.start = in_memory(), [3.6], 4, 0.2
        self.every = 3

    def study(self):
        return Study(
            model=Chaos,
            clock=clock(self.stop),
            parameters={"start": self.start},
            sweep={"rate": self.rates},
            checkpoint={"every_steps": self.every},
        )

    @rule(rates=st.lists(st.integers(350, 390), min_size=1, max_size=30))
    def widen(self, rates):
        self.rates = [rate / 100 for rate in rates] + self.rates

    @rule()
    def narrow(self):
        self.rates = self.rates[::2]

    @rule(steps=st.integers(-3, 40))
    def extend(self, steps):
        self.stop = max(self.stop + steps, 1)

    @rule(every=st.sampled_from([None, 5, 16]))
    def checkpoint_otherwise(self, every):
        self.every = every

    @rule(operation=st.integers(0, 90), lose=st.sampled_from(["nothing", "all", "some"]))
    def crash(self, operation, lose):
        doomed = dying(self.place, operation)
        with contextlib.suppress(Crash):
            run(self.study(), doomed)
        doomed.volume.bury(self.place.lock, lose)

    def has_results(self):
        catalog = find_catalog(self.place)
        return catalog and is_whole(read_status(self.place, catalog)).any()

    @precondition(has_results)
    @rule()
    def edit(self):
        self.start += 0.01
        untouched = dict(self.place.volume.contents)
        with pytest.raises(InputError, match="the parameter start"):
            run(self.study(), self.place)
        assert self.place.volume.contents == untouched
        run(self.study(), self.place, overwrite=True)

    @rule()
    def run_and_compare(self):
        summary = run(self.study(), self.place)
        assert summary.computed + summary.cached == len(set(self.rates))
        assert run(self.study(), self.place).computed == 0
        stored = results(self.place)
        whole = stored.isel(member=is_whole(stored.status.values))
        assert set(self.rates) <= set(whole.rate.values)
        assert stored.time[-1] >= self.stop
        expected = [
            plain_loop(rate, self.start, stored.time.size - 1) for rate in whole.rate.values
        ]
        np.testing.assert_array_equal(whole.x, expected)

    def teardown(self):
        self.run_and_compare()


TestHistory = History.TestCase
TestHistory.settings = settings(max_examples=15, stateful_step_count=12)
