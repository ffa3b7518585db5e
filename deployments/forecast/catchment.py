"""An invented catchment whose river passes a gauge and then fills a reservoir."""

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble import Context, Process, diagnostic, param, state

Values = NDArray[np.float64]
_SECONDS_A_DAY = 86_400


class SyntheticCatchment(Process):
    """The wetter the soil, the more rain runs off. So a forecast depends on where it starts."""

    vectorized = True

    rain: Values = param(units="mm/d", ge=0)
    evaporation: Values = param(units="mm/d", ge=0, description="From a soil that is full")
    rain_error: Values = param(0.3, ge=0, description="Deviation of the logarithm of the true rain")
    recession: Values = param(
        0.3, units="1/d", gt=0, le=1, description="Share of the river's water that leaves in a day"
    )
    area: Values = param(400.0, units="km2", gt=0, description="Area above the gauge")
    soil_capacity: Values = param(150.0, units="mm", gt=0, description="What the soil can hold")
    capacity: Values = param(100.0, units="hm3", gt=0, description="What the reservoir can hold")
    demand: Values = param(1.0, units="hm3/d", ge=0, description="Water drawn from the reservoir")

    soil: Values = state(units="mm", ge=0, description="Water in the soil")
    river: Values = state(units="mm", gt=0, saved=False, description="Water on its way down")
    storage: Values = state(units="hm3", ge=0, description="Water in the reservoir")

    # The river fills its banks at 20 m3/s, and floods the valley at 40.
    @diagnostic(units="m3/s", description="Flow at the gauge", attrs={"thresholds": [20, 40]})
    def flow(self) -> Values:
        return self.recession * self.river * self.area * 1000 / _SECONDS_A_DAY

    def initialize(self, ctx: Context) -> None:
        self.soil = self.soil_capacity * ctx.rng.uniform(0.5, 0.9)
        self.river = ctx.rng.uniform(5, 20)
        self.storage = self.capacity / 2

    def step(self, ctx: Context) -> None:
        # Members part because neither the rain nor the model is exact.
        rain = self.rain * ctx.dt * np.exp(self.rain_error * ctx.rng.normal(-self.rain_error / 2))
        misfit = np.exp(ctx.rng.normal(0, 0.1 * ctx.dt**0.5))
        wetness = np.minimum(self.soil / self.soil_capacity, 1)
        runoff = rain * wetness**2 + self.soil * 0.005 * ctx.dt
        outflow = self.river * (1 - (1 - self.recession) ** ctx.dt)
        self.soil = np.maximum(self.soil + rain - runoff - self.evaporation * wetness * ctx.dt, 0)
        self.river = (self.river - outflow + runoff) * misfit
        change = outflow * self.area / 1000 - self.demand * ctx.dt
        self.storage = np.clip(self.storage + change, 0, self.capacity)
