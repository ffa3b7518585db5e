"""A reservoir that is fed by an uncertain river."""

import math

from prefect_ensemble import Context, Process, param, state


class Reservoir(Process):
    """Wet and dry spells persist, so a forecast depends on the state that it starts from."""

    capacity: float = param(100.0, units="hm3", gt=0, description="What the reservoir can hold")
    demand: float = param(1.0, units="hm3/d", ge=0, description="Water drawn from it")
    usual_inflow: float = param(1.0, units="hm3/d", gt=0, description="Median flow of the river")
    memory: float = param(20.0, units="d", gt=0, description="How long a wet or dry spell lasts")

    inflow: float = state(units="hm3/d")
    storage: float = state(units="hm3")

    def initialize(self, ctx: Context) -> None:
        self.wetness = 0.0
        self.inflow = self.usual_inflow
        self.storage = self.capacity / 2

    def step(self, ctx: Context) -> None:
        kept = math.exp(-ctx.dt / self.memory)
        self.wetness = kept * self.wetness + math.sqrt(1 - kept**2) * ctx.rng.normal(0, 0.4)
        self.inflow = self.usual_inflow * math.exp(self.wetness)
        self.storage += (self.inflow - self.demand) * ctx.dt
        self.storage = min(max(self.storage, 0), self.capacity)
