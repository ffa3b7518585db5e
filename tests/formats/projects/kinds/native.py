import numpy as np
from physics import drained

from prefect_ensemble import Model, Process, diagnostic, index, link, param, state


class Tank(Process):
    leak: float = param(0.5)
    rain: float = param(0.0)
    level: float = state(units="m")

    def initialize(self, ctx):
        self.level = 8.0

    def step(self, ctx):
        self.level = drained(self.level, self.leak) + self.rain + ctx.rng.normal()


class Tanks(Tank):
    vectorized = True


class Gauges(Process):
    gains = param([1.0, 2.0], dims="gauge")
    gauge = index()
    level = link(Tank)
    total = state(dims="gauge", encoding={"dtype": "float32", "compressor": "zstd"})

    @diagnostic
    def highest(self):
        return self.total.max()

    def initialize(self, ctx):
        self.gauge, self.total = ["north", "south"], np.zeros(2)
        self.dice = ctx.rng

    def step(self, ctx):
        self.total += self.gains * self.level + self.dice.random()


composed = Model(tank=Tank, gauges=Gauges)
