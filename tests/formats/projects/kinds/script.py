"""Run as `__main__`, so its model counts by the objects that it uses."""

import enum
import functools
from pathlib import PurePosixPath

import numpy as np

from prefect_ensemble import Model, Process, diagnostic, group, link, param, state


class Season(enum.Enum):
    WET = 2.0


class Pipe:
    def __init__(self, width):
        self.width = width


def scaled(factor, level):
    return factor * level


SETTINGS = {"pipe": Pipe(0.5), "gains": np.array([1.0, 2.0]), "tags": {"a", "b"}}
NAMES = (PurePosixPath("tank"), b"tank", None, 1j)
SEASON = Season.WET
doubled = functools.partial(scaled, 2.0)


class Tank(Process):
    leak: float = param(0.5, ge=0, units="1/d", description="Share lost", attrs={"a": 1})
    level: float = state(encoding={"compressor": "gzip"}, groups="levels")

    @diagnostic(units="m")
    def twice(self) -> float:
        return doubled(self.level)

    def initialize(self, ctx):
        self.level = SEASON.value * len(NAMES)

    def step(self, ctx):
        self.level *= 1 - self.leak * SETTINGS["pipe"].width


class Gauge(Process):
    level = link(Tank)
    levels = group("levels")
    total: float = state()

    def initialize(self, ctx):
        self.total = 0.0

    def step(self, ctx):
        self.total += self.level + sum(self.levels)


model = Model(tank=Tank, gauge=Gauge)
