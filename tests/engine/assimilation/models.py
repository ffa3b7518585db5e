"""Models with known answers under a filter, and studies of them."""

import os

import numpy as np
import xarray as xr

from prefect_ensemble import Process, Study, diagnostic, index, param, state


class Level(Process):
    """A random walk, for which the Kalman filter is exact."""

    noise: float = param(1.0)
    prior: float = param(3.0)
    start: float = param(0.0)
    level: float = state()

    def initialize(self, ctx):
        self.level = ctx.rng.normal(self.start, self.prior)

    def step(self, ctx):
        self.level = self.level + ctx.rng.normal(0, self.noise)


class Levels(Level):
    vectorized = True


class Tank(Process):
    """It has a parameter to learn, a bound, a helper, a diagnostic and ways to fail."""

    leak: float = param(0.3, ge=0, le=1)
    breaks_at: float = param(-1.0)
    crashes: bool = param(False)
    storage: float = state(ge=0)

    @diagnostic
    def flow(self):
        return self.leak * self.storage

    def initialize(self, ctx):
        self.storage, self.wetness = ctx.rng.uniform(0, 10), 0.0

    def step(self, ctx):
        self.wetness = 0.5 * self.wetness + ctx.rng.uniform(0, 1)
        self.storage = self.storage + self.wetness - self.leak * self.storage
        if np.any(
            (ctx.time == self.breaks_at) & (self.leak == np.max(self.leak)) & (self.leak > 0.8)
        ):
            if np.any(self.crashes):
                os._exit(1)
            raise ValueError("burst")


class Tanks(Tank):
    vectorized = True


class Lorenz96(Process):
    vectorized = True

    x = index()
    u: np.ndarray = state(dims="x")

    def initialize(self, ctx):
        self.x = np.arange(40)
        self.u = np.eye(40)[0] + ctx.rng.normal(0, 0.001**0.5, (len(ctx.rng.random()), 40))

    def step(self, ctx):
        self.u = runge_kutta(self.u, ctx.dt)


def runge_kutta(u, dt):
    def slope(u):
        return (np.roll(u, -1, -1) - np.roll(u, 2, -1)) * np.roll(u, 1, -1) - u + 8

    first = slope(u)
    second = slope(u + dt / 2 * first)
    third = slope(u + dt / 2 * second)
    return u + dt / 6 * (first + 2 * second + 2 * third + slope(u + dt * third))


def series(values, times=None):
    times = np.arange(len(values)) if times is None else times
    return xr.DataArray(np.array(values, float), {"time": times}, ["time"])


FLOWS = series([1.2, 0.9, np.nan, 1.1, 1.0, 0.8], [0, 2, 3, 4, 5, 8])


def tank(stop=9, model=Tank, method="kalman", observed=FLOWS, block=None, **keys):
    """With `block`, the members are spread as those of a large ensemble are."""
    gauge = {"name": "gauge", "data": observed, "compare": "flow", "error": {"normal": 0.5}}
    defaults = {
        "sweep": {"leak": [0.1, 0.2, 0.3, 0.4, 0.5, 0.9]},
        "outputs": ["storage", "flow"],
        "validation": [gauge],
        "assimilate": {"observations": "gauge", "update": ["storage", "leak"], "method": method},
        "encoding": {"flow": {"chunks": {"member": block}}} if block else {},
    }
    return Study(model=model, clock={"stop": stop, "step": 1}, **defaults | keys)
