"""The model of the store beside this file. Changing its code would be a change to that study."""

from prefect_ensemble import Process, param, state


class Walk(Process):
    drift: float = param(0.0)
    weights = param([0.0, 0.0, 0.0], dims="slot")
    position: float = state(units="m")
    window = state(dims="slot")

    def initialize(self, ctx):
        self.position, self.window, self.history = 0.0, self.weights * 1, []
        self.newest = self.window[2:]

    def step(self, ctx):
        self.history.append(ctx.rng.random())
        self.position += self.drift + self.history[0] + self.history[-1]
        self.window[:2] = self.window[1:]
        self.newest[:] = self.position
