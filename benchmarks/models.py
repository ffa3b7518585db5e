"""The workloads as a user of this package would write them."""

import time

import numpy as np
from workloads import burn, diffuse, random_field

from prefect_ensemble import Context, Process, param, state


class Small(Process):
    value: float = param()
    susceptible: float = state()
    infected: float = state()
    recovered: float = state()

    def initialize(self, ctx: Context) -> None:
        self.susceptible, self.infected, self.recovered = 0.99, 0.01, 0.0

    def step(self, ctx: Context) -> None:
        s, i = self.susceptible, self.infected
        new, gone = self.value * s * i * ctx.dt, 0.3 * i * ctx.dt
        self.susceptible, self.infected, self.recovered = (
            s - new,
            i + (new - gone),
            self.recovered + gone,
        )


class Noisy(Small):
    """A search of it never converges."""

    def initialize(self, ctx: Context) -> None:
        super().initialize(ctx)
        self.infected *= ctx.rng.uniform(0.01, 20)


class Compiled(Small):
    compiled = True


class Runoff(Process):
    """A soil that overflows into two reservoirs. `runoff_by_hand` is its twin in Numba."""

    compiled = True
    rain: float = param()
    demand: float = param()
    observed: float = param()
    capacity: float = param()
    quick_share: float = param(0.6)
    flow: float = state()
    squared_error: float = state()

    def initialize(self, ctx: Context) -> None:
        self.soil = self.quick = self.slow = self.flow = self.squared_error = 0.0

    def step(self, ctx: Context) -> None:
        self.soil += self.rain
        if self.soil > self.capacity:
            excess, self.soil = self.soil - self.capacity, self.capacity
            self.quick += self.quick_share * excess
            self.slow += (1 - self.quick_share) * excess
        if self.soil > 0.5 * self.capacity:
            self.soil -= self.demand
        else:
            self.soil -= self.demand * self.soil / (0.5 * self.capacity)
        from_quick, from_slow = 0.4 * self.quick, 0.02 * self.slow
        self.quick -= from_quick
        self.slow -= from_slow
        self.flow = from_quick + from_slow
        error = self.flow - self.observed
        self.squared_error += error * error


class Field(Process):
    value: float = param()
    u: np.ndarray = state(dims=("y", "x"))

    def initialize(self, ctx: Context) -> None:
        self.u = random_field()

    def step(self, ctx: Context) -> None:
        diffuse(self.u, self.value)


class Heavy(Process):
    value: float = param()
    seconds: float = state()

    def initialize(self, ctx: Context) -> None:
        self.seconds = self.value

    def step(self, ctx: Context) -> None:
        burn(self.value * ctx.dt)


class Waiting(Heavy):
    def step(self, ctx: Context) -> None:
        time.sleep(self.value * ctx.dt)
