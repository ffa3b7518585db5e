"""One model that uses all that can be compiled, as compiling is slow."""

import math

import numpy as np
import xarray as xr

from prefect_ensemble import Model, Process, Study, diagnostic, group, index, link, param, state

WEIGHTS = np.array([0.5, 0.3, 0.2])


def clipped(value, most=9.0):
    return most if value > most else value


class Store(Process):
    def initialize(self, ctx):
        self.days = 0

    def after_step(self, ctx):
        self.days += 1


class Soil(Store):
    LOSS = 0.05
    rain: float = param()
    gain: float = param(1.0)
    limit: float = param(1e9)
    bad_layer: int = param(0)
    scheme: str = param("linear")
    layer: np.ndarray = index()
    water: np.ndarray = state(dims="layer")
    flow: float = state(groups="flows")
    wet_days: int = state()
    age: float = state()

    @diagnostic
    def total(self):
        return self.water[0] + self.water[1] + self.water[2]

    def initialize(self, ctx):
        super().initialize(ctx)
        self.layer = np.arange(3)
        self.water = np.zeros(3)
        self.flow, self.wet_days = ctx.rng.random(), 0
        self.scale = 2 * self.gain

    def step(self, ctx):
        before = self.water
        self.water = before + WEIGHTS * (self.rain * self.scale * ctx.dt)
        self.flow = self.water[0] - before[0] + math.sqrt(self.total) + ctx.time.month
        if self.rain > 1:
            self.wet_days += ctx.rng.integers(1, 3) + ctx.rng.poisson(2.0)
        for layer in range(3):
            self.drain(layer, share=self.LOSS if self.scheme == "linear" else self.LOSS**3)
        if ctx.step == 20:
            self.flow += self.water[self.bad_layer] / (self.gain - 7)
        ctx.stop(ctx.step >= self.limit)

    def drain(self, layer, share):
        self.water[layer] -= clipped(share * self.water[layer])

    def after_start_from(self, ctx):
        self.flow += self.gain
        self.days += 100

    def finalize(self, ctx):
        self.age = self.days + ctx.time.day / 100


class Gauge(Process):
    flows: tuple = group("flows")
    stored: float = link(Soil, "total")
    level: float = state()

    def step(self, ctx):
        self.level = (sum(self.flows) + self.stored) ** 3 + ctx.rng.normal()


class CompiledSoil(Soil):
    compiled = True


class CompiledGauge(Gauge):
    compiled = True


PLAIN, COMPILED = Model(soil=Soil, gauge=Gauge), Model(soil=CompiledSoil, gauge=CompiledGauge)


def catchment(model=COMPILED, stop="2012-03-10", **keys):
    days = xr.date_range("2012-01-01", periods=100)
    series = np.random.default_rng(0).exponential(1.0, (100, 2))
    rain = xr.DataArray(series, {"time": days, "replicate": [0, 1]}, ("time", "replicate"))
    sweep = {"soil__limit": [0, 9, 30, 44, 1e9], "soil__scheme": ["linear", "slow"]}
    statistics = {"every": "1mo", "reduce": ["mean", "argmax"], "dim": "month"}
    return Study(
        model=model,
        clock={"start": "2012-01-01", "stop": stop, "step": "1d"},
        parameters={"soil__rain": rain} | keys.pop("parameters", {}),
        replicates=2,
        outputs=[
            {"variables": ["soil__water", "soil__wet_days", "gauge__level"]},
            {"variables": "soil__total", "every": "5d", "dim": "pentad", "from": "2012-01-06"},
            {"variables": ["soil__water", "soil__total"], **statistics},
            {"variables": "soil__flow", "at": "end", "reduce": "sum", "from": "2012-01-06"},
            {"variables": ["soil__age", "soil__flow"], "at": "end"},
        ],
        **{"sweep": sweep} | keys,
    )
