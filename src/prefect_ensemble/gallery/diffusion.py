"""Diffusion on a square with insulated walls, as a model composed of several processes."""

import math

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble import Context, Model, Process, diagnostic, group, index, link, param, state

Field = NDArray[np.float64]


class Grid(Process):
    """The centres of square cells."""

    model_version = "1"

    size: int = param(32, ge=2, le=4096, description="cells along a side")
    length: float = param(1.0, units="m", gt=0, description="length of a side")

    x: Field = index(units="m")
    y: Field = index(units="m")

    @diagnostic(units="m")
    def spacing(self) -> float:
        """width of a cell"""
        return self.length / self.size

    def initialize(self, ctx: Context) -> None:
        self.x = (np.arange(self.size) + 0.5) * self.spacing
        self.y = self.x.copy()


class Start(Process):
    """A Gaussian patch in the middle. Swap this process for another initial field."""

    model_version = "1"

    width: float = param(0.1, units="m", gt=0, description="standard deviation of the patch")
    x: Field = link("grid")
    y: Field = link("grid")
    length: float = link("grid")

    field: Field = state(dims=("y", "x"), description="concentration at the start")

    def initialize(self, ctx: Context) -> None:
        across, up = np.meshgrid(self.x - self.length / 2, self.y - self.length / 2)
        self.field = np.exp(-(across**2 + up**2) / (2 * self.width**2))


class Spread(Process):
    """Fick's law by the five-point stencil, in as many explicit substeps as stability needs."""

    model_version = "1"

    diffusivity: float = param(0.01, units="m2/s", ge=0)
    spacing: float = link("grid")
    concentration: Field = link("tracer", previous=True)

    change: Field = state(dims=("y", "x"), groups="changes", description="change in one step")

    def step(self, ctx: Context) -> None:
        if ctx.dt < 0:
            raise ValueError("diffusion cannot run backwards; use a rising clock")
        number = self.diffusivity * ctx.dt / self.spacing**2
        # The scheme is stable up to 1/4; below 1/8 no mode changes its sign either.
        substeps = max(math.ceil(8 * number), 1)
        field = self.concentration
        for _ in range(substeps):
            walled = np.pad(field, 1, mode="edge")
            around = walled[:-2, 1:-1] + walled[2:, 1:-1] + walled[1:-1, :-2] + walled[1:-1, 2:]
            field = field + number / substeps * (around - 4 * field)
        self.change = field - self.concentration


class Tracer(Process):
    """Adds up every change in the group `changes`: add a process to it for a source or a sink."""

    model_version = "1"

    initial: Field = link("start", "field")
    spacing: float = link("grid")
    changes: tuple[Field, ...] = group("changes")

    concentration: Field = state(dims=("y", "x"), units="kg/m2")

    @diagnostic(units="kg")
    def mass(self) -> float:
        """total amount"""
        return float(self.concentration.sum() * self.spacing**2)

    def initialize(self, ctx: Context) -> None:
        self.concentration = self.initial.copy()

    def step(self, ctx: Context) -> None:
        self.concentration = self.concentration + sum(self.changes)


diffusion = Model(grid=Grid, start=Start, spread=Spread, tracer=Tracer)
