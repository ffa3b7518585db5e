"""HYMOD, a conceptual model of the runoff from one catchment."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.model.context import Context
from prefect_ensemble.model.process import Process
from prefect_ensemble.model.variables import param, state

_QUICK_RESERVOIRS = 3
# One millimetre on a square kilometre is a million litres.
_LITRES_A_SECOND = 1e6 / 86_400


class Hymod(Process):
    """Rain fills the soil, and what overflows drains through a slow and three quick reservoirs.

    Every store starts empty, so allow for a warm-up. Time is in days. A snapshot holds the mean
    discharge of the step that ends there: that of 1 March is labelled 2 March.
    """

    vectorized = True
    model_version = "1"

    rain: float = param(units="mm/d", ge=0, description="Precipitation")
    evaporation: float = param(units="mm/d", ge=0, description="Potential evaporation")
    cmax: float = param(250.0, units="mm", gt=0, description="Largest capacity of the soil")
    bexp: float = param(0.5, ge=0, description="How unevenly capacity is spread")
    alpha: float = param(0.5, ge=0, le=1, description="Share of runoff that takes the quick way")
    Ks: float = param(0.05, ge=0, le=1, description="Share of the slow reservoir drained in a day")
    Kq: float = param(0.5, ge=0, le=1, description="Share of a quick reservoir drained in a day")
    area: float = param(1.783, units="km2", gt=0, description="Area of the catchment")

    discharge: Any = state(
        units="l/s", ge=0, description="Mean discharge in the step that ends here"
    )
    soil: Any = state(units="mm", ge=0, saved=False, description="Water in the soil")
    slow: Any = state(units="mm", ge=0, saved=False, description="Water in the slow reservoir")

    def initialize(self, ctx: Context) -> None:
        self.discharge = np.zeros_like(self.cmax)
        self.soil = np.zeros_like(self.cmax)
        self.slow = np.zeros_like(self.cmax)
        self.quick: list[Any] = [np.zeros_like(self.cmax) for _ in range(_QUICK_RESERVOIRS)]

    def step(self, ctx: Context) -> None:
        runoff = self._wet_soil(self.rain * ctx.dt, self.evaporation * ctx.dt)
        self.slow, slow_flow = _drain(self.slow + (1 - self.alpha) * runoff, self.Ks, ctx.dt)
        quick_flow = self.alpha * runoff
        for number, stored in enumerate(self.quick):
            self.quick[number], quick_flow = _drain(stored + quick_flow, self.Kq, ctx.dt)
        self.discharge = (slow_flow + quick_flow) / ctx.dt * self.area * _LITRES_A_SECOND

    def _wet_soil(self, rain: float, demand: float) -> NDArray[np.float64]:
        """Take in rain, give up evaporation, and return the runoff, all in mm.

        The share of the catchment whose capacity is below c is 1 - (1 - c / cmax) ** bexp. With
        every point filled up to the level c, the soil holds
        full * (1 - (1 - c / cmax) ** (bexp + 1)), and rain raises that level by its own depth.
        """
        power = self.bexp + 1
        full = self.cmax / power
        headroom = np.maximum(1 - self.soil / full, 0) ** (1 / power)
        wetted = full * (1 - np.maximum(headroom - rain / self.cmax, 0) ** power)
        runoff: NDArray[np.float64] = np.maximum(rain - (wetted - self.soil), 0)
        self.soil = wetted * np.maximum(1 - demand / full, 0)
        return runoff


def _drain(stored: Any, daily_share: float, days: float) -> tuple[Any, Any]:
    """What stays in a linear reservoir, and what leaves it."""
    kept = stored * (1 - daily_share) ** days
    return kept, stored - kept
