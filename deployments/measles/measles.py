"""A chain-binomial epidemic in a closed town, of whose cases a share is reported."""

import math

from prefect_ensemble import Context, Process, param, state


class Measles(Process):
    compiled = True

    beta: float = param(3.6, units="1/week", gt=0, description="infectious contacts a person has")
    gamma: float = param(2.0, units="1/week", gt=0, description="rate of recovery")
    rho: float = param(0.056, ge=0, le=1, description="share of the cases that is reported")
    eta: float = param(0.61, ge=0, le=1, description="share that is susceptible at the start")
    population: int = param(38_000, units="people", gt=0)

    susceptible: int = state(units="people")
    infected: int = state(units="people")
    reports: float = state(units="cases", description="to be expected from this step's recoveries")

    def initialize(self, ctx: Context) -> None:
        self.susceptible = round(self.eta * self.population)
        self.infected = 1
        self.reports = 0.0

    def step(self, ctx: Context) -> None:
        weeks = ctx.dt / 7
        pressure = self.beta * self.infected / self.population
        new = ctx.rng.binomial(self.susceptible, 1 - math.exp(-pressure * weeks))
        recovered = ctx.rng.binomial(self.infected, 1 - math.exp(-self.gamma * weeks))
        self.susceptible -= new
        self.infected += new - recovered
        self.reports = self.rho * recovered
