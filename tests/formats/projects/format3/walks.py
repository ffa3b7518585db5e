from prefect_ensemble import Process, param, state


class Walks(Process):
    """A random walk with a drift, whose likelihood takes a particle filter."""

    vectorized = True
    slope: float = param(0.0)
    level: float = state()

    def initialize(self, ctx):
        self.level = 8 + 0 * self.slope

    def step(self, ctx):
        self.level = self.level + self.slope + 2 * ctx.rng.normal()
