"""The SIR epidemic model of Kermack and McKendrick."""

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble import Context, Process, param, state

People = NDArray[np.float64]


class SIR(Process):
    """Susceptible, infected and recovered people in a closed population, by classical RK4."""

    vectorized = True
    model_version = "1"

    beta: float = param(0.5, units="1/d", ge=0, description="infectious contacts a person has")
    gamma: float = param(0.2, units="1/d", ge=0, description="rate of recovery")
    population: float = param(1000.0, units="people", gt=0, description="size of the population")
    infected0: float = param(1.0, units="people", ge=0, description="infected at the start")

    susceptible: People = state(dims=(), units="people")
    infected: People = state(dims=(), units="people")
    recovered: People = state(dims=(), units="people")

    def initialize(self, ctx: Context) -> None:
        self.infected = np.array(self.infected0)
        self.susceptible = self.population - self.infected
        self.recovered = np.zeros_like(self.infected)
        if (self.susceptible < 0).any():
            raise ValueError("infected0 is larger than population")

    def step(self, ctx: Context) -> None:
        dt, contact = ctx.dt, self.beta / self.population
        s, i = self.susceptible, self.infected

        def flows(elapsed: float, new: People, gone: People) -> tuple[People, People]:
            """Infections and recoveries, after these two rates have acted for a while."""
            infected = i + elapsed * (new - gone)
            return contact * (s - elapsed * new) * infected, self.gamma * infected

        k1 = contact * s * i, self.gamma * i
        k2 = flows(dt / 2, *k1)
        k3 = flows(dt / 2, *k2)
        k4 = flows(dt, *k3)
        new, gone = (
            dt / 6 * (a + 2 * (b + c) + d) for a, b, c, d in zip(k1, k2, k3, k4, strict=True)
        )
        self.susceptible = s - new
        self.infected = i + (new - gone)
        self.recovered = self.recovered + gone
