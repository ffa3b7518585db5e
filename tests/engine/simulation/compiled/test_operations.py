"""Where Numba's integers would differ from Python's, the member fails."""

import math

import pytest

from prefect_ensemble import Process, Study, param, state
from tests.support import clock, in_memory, results, run


class Sums(Process):
    operation: int = param()
    number: int = param()
    result: int = state()

    def step(self, ctx):
        self.result, n = 0, self.number
        if ctx.step < 4:  # after those that set-up tries
            return
        if self.operation == 0:
            self.result = n + 2**62
        elif self.operation == 1:
            self.result = -(2**62) - 1 - n
        elif self.operation == 2:
            self.result = n
            self.result *= -3
        elif self.operation == 3:
            self.result = n**3
        elif self.operation == 4:
            self.result = n << 2
        elif self.operation == 5:
            self.result = int(n * 2.5)
        else:
            self.result = math.floor(n * -2.5)


class CompiledSums(Sums):
    compiled = True


@pytest.mark.slow
def test_an_integer_is_exact_or_an_error():
    sweep, outputs = (
        {"operation": range(7), "number": [7, 2**62]},
        {"variables": "result", "at": "end"},
    )
    study = Study(model=CompiledSums, clock=clock(5), sweep=sweep, outputs=outputs, retries=0)
    run(study, place := in_memory())
    found = results(place, mask=False)
    assert found.result.values[::2].tolist() == [2**62 + 7, -(2**62) - 8, -21, 343, 28, 17, -18]
    assert ["beyond 64 bits" in error for error in found.error.values] == [False, True] * 7
