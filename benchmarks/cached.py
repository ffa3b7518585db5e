"""Time a run with nothing to compute, into the file `seconds`: `python cached.py VARIABLES`."""

import sys
import time
from pathlib import Path

from prefect_ensemble import Study, simulate

MODEL = """
from prefect_ensemble import Process, param, state

class Wide(Process):
    rate: float = param()
    {declarations}

    def initialize(self, ctx):
        {starts}

    def step(self, ctx):
        self.pool_0 += self.rate
"""

if __name__ == "__main__":
    names = [f"pool_{number}" for number in range(int(sys.argv[1]))]
    declarations = "\n    ".join(f"{name}: float = state()" for name in names)
    starts = "\n        ".join(f"self.{name} = 0.0" for name in names)
    Path("wide.py").write_text(MODEL.format(declarations=declarations, starts=starts))
    study = Study(model="wide.py:Wide", clock={"stop": 4, "step": 1}, sweep={"rate": [1, 2]})
    simulate(study, "out.zarr")
    started = time.perf_counter()
    results = simulate(study, "out.zarr")
    Path("seconds").write_text(str(time.perf_counter() - started))
    assert results.pool_0.isel(time=-1).values.tolist() == [4, 8]
