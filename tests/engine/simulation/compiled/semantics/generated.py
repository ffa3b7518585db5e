"""Random models, made of the constructs for which Numba's own behaviour differs from Python's.

A construct is a few statements that leave a number in `out`, or change `self.u`. Its holes are
filled at random. Each member runs one construct, at a later step than set-up tries.
"""

import re

HOLES = {
    "python": ["self.x", "self.x * 0.5", "1.0 - self.x", "float(a[1])", "halved(self.x)"],
    "numpy": ["a[1]", "self.u[0] * self.x", "np.float64(self.x)", "halved_again(a[1])"],
    "whole": ["self.n", "self.n + 1", "2 - self.n", "self.n * 3"],
    "update": ["+=", "-=", "*="],
    "operator": ["+", "-", "*"],
    "comparison": ["<", "<=", "==", ">"],
    "short": ["np.uint8", "np.int8", "np.int16", "np.uint16"],
}
HOLES["real"] = HOLES["python"] + HOLES["numpy"]

OF_NUMBERS = [
    "out = max(0.0, math.sqrt({python}))",
    "out = max(0.0, math.log({python}))",
    "out = min(1.0, math.exp(900 * ({python})))",
    "out = max(0.0, math.pow({python}, 0.5))",
    "out = min(1.0, ({python}) ** 900)",
    "out = round({python}, {whole})",
    "out = round(self.x, 1) + round(self.x * 1000, -2)",
    "out = int(round(({python}) * 10))",
    "out = ({whole}) * 1000 >> 20 * self.n",
    "out = (self.x > 0) + (self.n > 0) + ~(self.x > 1)",
    "if self.x > 1:\n    melt = 2.0\nelif self.n > 0:\n    melt = 1.0\nout = melt",
    "for last in range({whole}):\n    pass\nout = last",
    "out = self.sometimes + 1",
    "out = 2.0 if self.is_sometimes else 1.0",
    "out = ctx.rng.normal(1.0, {python})",
]
OF_ARRAYS = [
    "self.u[1:] {update} self.u[:-1]",
    "self.u {update} self.u[::-1]",
    "grid {update} grid.T\nself.u = grid.ravel()",
    "grid {update} grid[0]\nself.u = grid.ravel()",
    "np.add(self.u[:-1], self.u[1:], self.u[1:])",
    "self.u[: {whole}] += a[:2]",
    "self.u.flat[{whole}] += 1.0",
    "out = grid.T.flat[-3] + grid.flat[{whole}]",
    "out = self.u[a[: {whole}] > 0].sum()",
    "grid[:, a[: {whole}] > 0] = 7.0\nself.u = grid.ravel()",
    "out = np.median(a)",
    "self.u = np.clip(self.u, {real}, 3.0)",
    "out = self.some_array[1]",
    "out = round({numpy}, 1)",
    "out = max(0.0, ({numpy}) ** 0.5) + min(1.0, ({numpy}) ** 900)",
    "out = max(-9.0, math.acos({real}))",
    "counts = np.zeros(2, np.int64)\ncounts[0] = {real}\nout = counts[0]",
    "counts = np.zeros(2, {short})\ncounts[:] = ({whole}) * 50\nout = float(counts[0])",
    "counts = np.zeros(2, np.uint8)\ncounts[0] = np.int64({whole}) * 50\nout = float(counts[0])",
    "out = (np.arange(1, 3) ** ({whole})).sum()",
    "out = np.take_along_axis(a, np.array([self.n]), axis=0)[0]",
    "self.u = np.histogram(a[1 : 2 + self.n], 4)[0] * 1.0",
    "self.u = np.histogram(np.arange(11) / 10 + self.x - self.x, 10, range=(0, 1))[0][2:6] * 1.0",
    "self.u = np.histogram(a, bins=np.arange(5.0))[0] * 1.0",
]
OF_NARROW_TYPES = [
    "self.u = (single {operator} ({python})).astype(np.float64)",
    "self.u = (single * ({numpy})).astype(np.float64)",
    "out = float(single[1] * 0.1 {operator} ({python}))",
    "single *= {python}\nself.u = single.astype(np.float64)",
    "out = (single {comparison} self.x).sum() + 10 * int(single[1] == self.x)",
    "self.u = np.where(single > 1, single, 0.1).astype(np.float64)",
    "self.u = np.maximum(single, {python}).astype(np.float64)",
    "out = math.exp(single[0])",
    "cells = np.full(4, 100, {short})\nself.u = (cells {operator} cells * 2) / 2",
    "cells = np.full(4, 100, {short})\nout = float(cells[0] {operator} ({whole}) * 30)",
    "cells = np.full(4, 200, np.uint8)\nout = float(sum(cells)) + float(-cells[0])",
    "self.u = ((a > 0) + (a > 1)) * 1.0",
    "out = int((a[0] > 0) + (a[1] > 0)) + int(~(a[1] > 0))",
    "out = (a > 0).sum() + ((a > 0) & ~(a > 1)).sum() + (a[1] > 0) * self.n",
]
DRAWS = [
    "out = ctx.rng.binomial(self.n + 0.5, p={real})",
    "out = ctx.rng.uniform(0.2, {real}, 2)[1]",
    "out = ctx.rng.beta(self.given / 1000, 0.001, size=3).sum()",
    "out = ctx.rng.wald(self.given, 2.0, 3).sum() + ctx.rng.wald(scale=1.0, mean=1.0)",
]
OF_THE_LANGUAGE = [
    "out = sum([math.sqrt(each) for each in a if each != 3])",
    "def twice(value):\n    return 2 * math.log(value)\nout = twice({python})",
    "try:\n    out = math.sqrt({python})\nexcept Exception:\n    out = -1.0",
    "for at, (one, other) in enumerate(zip(a, self.u)):\n    out += at * one**2 - other",
    "rows = [self.u]\nrows.append(a)\nrows[0][0] = 9.0\nout = rows[1][1]",
    "out = abs(complex(self.x, 1.0) ** 2) + (self.n > 0) * 1j.imag",
    "out = applied(lambda value: max(0.0, math.sqrt(value)), {python})",
    "out = as_whole(2.7)",
    "last = 5\nout = sum([last for last in range({whole})]) + last",
    "if self.n > 1:\n    item = 5\nout = sum([item for item in range(3)])",
    "out = summed(self.x, 2.0) + summed(*(1.0, 2.0))",
    "left = {whole}\nwhile True:\n    half = left // 2\n    if half < 2:\n        break\n"
    "    left = half\nout = half",
]

VALUES = [(0.15, 1), (2.675, 2), (-1.5, -1), (0.0, 0), (0.25, 4), (0.5, 9)]
"""Pairs of `given` and `n`. With the last, `x` is NaN."""

_MODEL = """
import math
import numba
import numpy as np
from prefect_ensemble import Process, param, state

def halved(value):
    return value / 2

def halved_again(value):
    return value / 2

def summed(*values):
    return values[0] + values[1]

def applied(function, value):
    return function(value)

@numba.njit("int64(float64)")
def as_whole(value):
    return value

class Plain(Process):
    construct: int = param()
    given: float = param()
    n: int = param()
    out: float = state()
    u: np.ndarray = state(dims="cell")

    def initialize(self, ctx):
        self.out, self.u = 0.0, np.arange(1.0, 5.0)
        self.x = math.nan if self.n == 9 else self.given
        if self.n > 0:
            self.sometimes, self.is_sometimes, self.some_array = self.n, False, self.u + 1

    def step(self, ctx):
        if ctx.step < 4:
            return
{choices}
{methods}

class Compiled(Plain):
    compiled = True
"""
_LOCALS = {
    "a": "np.array([0.5, self.x, 3.0, 2.0])",
    "grid": "self.u.copy().reshape(2, 2)",
    "single": "a.astype(np.float32)",
}


def filled(construct, rng):
    return re.sub(r"{(\w+)}", lambda hole: rng.choice(HOLES[hole[1]]), construct)


def model_text(bodies):
    choices, methods = [], []
    for number, body in enumerate(bodies):
        for name, value in reversed(_LOCALS.items()):
            body = f"{name} = {value}\n{body}" if re.search(rf"\b{name}\b", body) else body
        lines = ["out = 0", *body.splitlines(), "self.out = out"]
        choices.append(f"        if self.construct == {number}:\n            self.m{number}(ctx)")
        methods.append("\n        ".join([f"    def m{number}(self, ctx):", *lines]))
    return _MODEL.format(choices="\n".join(choices), methods="\n".join(methods))
