"""After t steps a tank holds start * (1 - leak) ** t."""

import random
from pathlib import Path

from prefect_ensemble import Process, index, param, state


class Tank(Process):
    start: float = param(8.0)
    leak: float = param(0.5)
    rain: float = param(0.0)
    level: float = state(units="m")
    luck: float = state()

    def initialize(self, ctx):
        self.level, self.luck = self.start, 0.0

    def step(self, ctx):
        self.level = self.level * (1 - self.leak) + self.rain
        self.luck = self.luck + ctx.rng.random()


class Tanks(Tank):
    vectorized = True


class Compiled(Tank):
    compiled = True


class Traced(Tank):
    """It prints each step, which shows where a run took it up."""

    def step(self, ctx):
        print(ctx.step)
        super().step(ctx)


class Careless(Traced):
    def step(self, ctx):
        super().step(ctx)
        self.luck += random.random()


class Reading(Traced):
    """It opens its file later than set-up looks."""

    def step(self, ctx):
        super().step(ctx)
        if ctx.step == 4:
            self.luck += float(Path(__file__).with_name("bonus.txt").read_text())


class Drawn(Tank):
    """Whole numbers, as the last bit of a quantile may depend on the machine and on SciPy."""

    a: int = param(0)
    b: int = param(0)
    c: int = param(0)
    d: int = param(0)
    e: int = param(0)


class Labelled(Tank):
    setting = param(None)


class Row(Traced):
    x = index()
    levels = state(dims="x")

    def initialize(self, ctx):
        super().initialize(ctx)
        self.x, self.levels = [0, 1, 2], [self.start] * 3
