"""After t steps the tank holds start * (1 - leak) ** t."""

from prefect_ensemble import Process, param, state


class Tank(Process):
    start: float = param(8.0)
    leak: float = param(0.5)
    level: float = state(units="m")

    def initialize(self, ctx):
        self.level = self.start

    def step(self, ctx):
        self.level *= 1 - self.leak
