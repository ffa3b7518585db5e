"""Leaking tanks. Without rain, a tank holds start * (1 - leak) ** t after t steps."""

import os
from pathlib import Path

import numpy as np

from prefect_ensemble import Process, param, state

HERE = Path(__file__).parent
SHARES = np.linspace(0, 1, 5)


class Tank(Process):
    start: float = param(8.0)
    leak: float = param(0.5, ge=0, le=1)
    rain: float = param(0.0)
    level: float = state()

    def initialize(self, ctx):
        self.level = self.start

    def step(self, ctx):
        self.level = self.level * (1 - self.leak) + self.rain


class Showered(Tank):
    def step(self, ctx):
        super().step(ctx)
        self.level += ctx.rng.random()


class Layered(Tank):
    layers: np.ndarray = param(np.ones(3), dims="depth")

    def initialize(self, ctx):
        self.level = float(self.layers.sum())


class Curious(Tank):
    """Searches for files, asks whether one is there, and reads a variable and a constant."""

    def initialize(self, ctx):
        self.level = sum(float(file.read_text()) for file in (HERE / "forcing").glob("*.txt"))
        self.level += (HERE / "bonus.txt").exists() + float(os.environ.get("TANK_BONUS", SHARES[0]))
