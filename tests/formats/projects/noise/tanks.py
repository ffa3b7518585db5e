"""Tanks under random rain. `kept` is a helper that the steps change."""

from prefect_ensemble import Process, param, state


class Tank(Process):
    leak: float = param(0.5, ge=0, le=1)
    gain: float = param(1.0)
    level: float = state()

    def initialize(self, ctx):
        self.level, self.kept = 8 + 0 * self.leak, 0 * self.leak

    def step(self, ctx):
        self.kept = 0.5 * self.kept + ctx.rng.random()
        self.level = self.level * (1 - self.leak) + self.gain * self.kept


class Tanks(Tank):
    vectorized = True


class Compiled(Tank):
    compiled = True
