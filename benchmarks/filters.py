"""The models that take in observations."""

import numpy as np
from workloads import lorenz

from prefect_ensemble import Context, Process, index, state


class Lorenz96(Process):
    vectorized = True

    x = index()
    u: np.ndarray = state(dims="x")

    def initialize(self, ctx: Context) -> None:
        self.x, members = np.arange(40), np.size(ctx.rng.random())
        self.u = np.eye(40)[0] + ctx.rng.normal(0, 0.001**0.5, (members, 40))

    def step(self, ctx: Context) -> None:
        self.u = lorenz(self.u, ctx.dt)


class Sheet(Process):
    y = index()
    x = index()
    u: np.ndarray = state(dims=("y", "x"))

    def initialize(self, ctx: Context) -> None:
        self.y = self.x = np.arange(1000)
        self.u = ctx.rng.normal() + ctx.rng.normal(0, 0.3, (1000, 1000))

    def step(self, ctx: Context) -> None:
        self.u += ctx.rng.normal(0, 0.3)
