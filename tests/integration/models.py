"""Small models whose results are known."""

import logging
import os
import time
from pathlib import Path

import numpy as np

from prefect_ensemble import Process, index, param, state

AWKWARD = "<img src=x> | **bold** [link](x) `code` $1 www.example.org"


class Decay(Process):
    rate: float = param(0.1, units="1/d", ge=0, lt=5, description="share lost in a day")
    start: float = param(1.0, units="kg", gt=0)
    halvings: int = param(0, ge=0)
    noisy: bool = param(False)
    scheme: str = param("euler", choices=["euler", "exact"])
    solver: str = param("bin/solver")
    untyped = param(3)
    ceiling: float = param(float("inf"))

    mass: float = state(units="kg")

    def initialize(self, ctx):
        self.mass = self.start / 2**self.halvings

    def step(self, ctx):
        self.mass -= self.rate * self.mass * ctx.dt


class Walk(Process):
    position: float = state()

    def initialize(self, ctx):
        self.position = 0.0

    def step(self, ctx):
        self.position += ctx.rng.normal()


class Brittle(Walk):
    lasts: int = param()

    def step(self, ctx):
        if ctx.step >= self.lasts:
            raise ValueError("worn out")


class Talkative(Process):
    speed: float = param(1.0, units="m/s", ge=0)
    head_start: float = param(0.0, units="m")
    distance: float = state(units="m")

    def initialize(self, ctx):
        print(f"printed at speed {self.speed}")
        logging.getLogger("my_model").info("logged at speed %s", self.speed)
        self.distance = self.head_start

    def step(self, ctx):
        if self.speed == 13:
            raise ValueError(AWKWARD)
        self.distance += self.speed * ctx.dt


class Gated(Walk):
    """Notes each step in `folder`, and crawls after step 20 for as long as `closed` is there."""

    folder: str = param()

    def step(self, ctx):
        super().step(ctx)
        with Path(self.folder, "steps").open("a") as steps:
            print(ctx.step, os.getpid(), file=steps)
        if ctx.step > 20 and Path(self.folder, "closed").exists():
            time.sleep(0.5)


class Shapes(Process):
    slope: float = param(1.0)
    last: float = param(1e9)

    x = index(units="km")
    y = index(units="km")
    height: float = state(units="m")
    count: int = state()
    field = state(dims=("y", "x"), units="$K$")
    layers = state(dims=("z", "y", "x"))
    ragged = state(dims="item")
    word: str = state()
    cover = state(dims="x", attrs={"flag_values": [0, 1], "flag_meanings": "sea land"})

    def initialize(self, ctx):
        self.x, self.y, self.word = np.arange(3.0), np.arange(2.0), "text"
        self.cover = np.array([0, 1, 1])
        self.become(0)

    def step(self, ctx):
        self.become(ctx.step + 1)
        if ctx.step + 1 >= self.last:
            ctx.stop()

    def become(self, steps):
        self.height, self.count = self.slope * steps, steps
        self.field = self.height + np.add.outer(10 * self.y, self.x)
        self.layers = np.stack([self.field, -self.field])
        self.ragged = np.ones(int(self.slope), int)
