import os
import time

from prefect_ensemble import Context, Process, param, state


class Snowpack(Process):
    """A degree-day model. With this weather, 100 mm fall and then 2 * melt_factor go each day."""

    temperature: float = param(units="degC")
    snowfall: float = param(units="mm/d")
    melt_factor: float = param(3.0, units="mm/degC/d", ge=0)
    snow: float = state(units="mm")

    def initialize(self, ctx: Context) -> None:
        self.snow = 0.0

    def step(self, ctx: Context) -> None:
        self.snow += (self.snowfall - self.melt_factor * max(self.temperature, 0)) * ctx.dt
        # The last member waits here, so that the run can be killed when it is partly done.
        if self.melt_factor == 10 and ctx.step == 5 and "HOLD" in os.environ:
            time.sleep(300)
