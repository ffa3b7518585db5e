import numpy as np
import pytest

from prefect_ensemble import Process, Study, simulate, state
from tests.support import clock


class Climate(Process):
    compiled = True
    mean: float = state()

    def initialize(self, ctx):
        self.air = np.full(300_000, 288.15, np.float32)

    def step(self, ctx):
        self.mean = self.air.mean()


@pytest.mark.slow
def test_a_mean_in_single_precision_keeps_its_digits_and_passes_the_audit(audited):
    found = simulate(Study(model=Climate, clock=clock(1)))["mean"][0, -1]
    assert found == np.float32(288.15)
