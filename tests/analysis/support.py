"""Models whose scores can be worked out by hand, and running them without Prefect."""

import numpy as np
import xarray as xr

from prefect_ensemble import Process, Study, index, param, state
from prefect_ensemble.analysis.runner import AnalysisRunner
from tests.conftest import ROOT

SCHOOL = ROOT / "deployments" / "boarding_school" / "study.yaml"


class Line(Process):
    """height = slope * time + level, until it stops or fails."""

    slope: float = param(1.0)
    level: float = param(0.0)
    stop_at: float = param(np.inf)
    steepest: float = param(np.inf)
    height: float = state(units="m")
    whole: int = state()

    def initialize(self, ctx):
        self.height, self.whole = self.level, 0

    def step(self, ctx):
        if self.slope > self.steepest:
            raise ValueError("too steep")
        self.height += self.slope * ctx.dt
        self.whole += 1
        if ctx.step + 1 >= self.stop_at:
            ctx.stop()


class Plane(Process):
    """depth = slope * time + x + 10 y"""

    slope: float = param(1.0)
    size: int = param(3)
    x: np.ndarray = index()
    y: np.ndarray = index()
    depth: np.ndarray = state(dims=("y", "x"))

    def initialize(self, ctx):
        self.x, self.y = np.arange(self.size) / 3, np.arange(self.size) * 1.0
        self.depth = self.x + 10 * self.y[:, None]

    def step(self, ctx):
        self.depth = self.depth + self.slope * ctx.dt


class Ishigami(Process):
    vectorized = True

    x1: float = param(0.0)
    x2: float = param(0.0)
    x3: float = param(0.0)
    y: float = state()

    def initialize(self, ctx):
        self.y = np.sin(self.x1) * (1 + 0.1 * self.x3**4) + 7 * np.sin(self.x2) ** 2


class Counting(AnalysisRunner):
    """Counts the parts that it is given to read."""

    def __init__(self):
        super().__init__()
        self.parts = []

    def map(self, function, parts, bytes_read):
        self.parts += parts
        return super().map(function, parts, bytes_read)


def series(values, times=None):
    times = np.arange(len(values)) if times is None else times
    return xr.DataArray(np.array(values, float), {"time": times}, ["time"])


def gauge(values=(0, 2, 4, 6, 8), times=None, **keys):
    return {"name": "gauge", "data": series(values, times), "compare": "height"} | keys


def line(*sets, slopes=(1, 2, 4), **keys):
    keys = {"clock": {"stop": 4, "step": 1}, "sweep": {"slope": list(slopes)}} | keys
    return Study(model=Line, validation=list(sets) or [gauge()], **keys)
