"""Models whose results are awkward to write."""

import numpy as np

from prefect_ensemble import Process, Study, index, param, state


class Menagerie(Process):
    """Every type, with true zeros. A negative rate fails, and one above 2 stops early."""

    rate: float = param(1.0, units="1/d")
    label: str = param("plain")
    depth: float = param(2.5, units="m")
    site: str = param("Zürich")

    x: np.ndarray = index(units="m")
    mass: float = state(units="µg", attrs={"levels": [1, 2], "checked": True, "source": {"a": 1}})
    count: int = state()
    wet: bool = state()
    word: str = state()
    wave: complex = state()
    höhe: np.ndarray = state(dims="x")
    peak: float = state()

    def initialize(self, ctx):
        self.x = np.array([0.0, 0.5, 1.5])
        self._set(0)

    def step(self, ctx):
        if self.rate < 0:
            raise ValueError("the rate is négative")
        self._set(ctx.step + 1)
        if self.rate > 2 and ctx.step == 1:
            ctx.stop()

    def _set(self, n):
        self.mass, self.count, self.wet = self.rate * n / 3, n, n % 2 == 1
        self.word, self.wave = self.label + "é" * n, complex(n, self.rate)
        self.höhe, self.peak = (self.x * self.mass).astype("f4"), self.mass


def menagerie(rates=(0, 0.5, 1, 1.5, 2), calendar=None, **keys):
    series = ["mass", "count", "wet", "word", "wave", "höhe"]
    return Study(
        model=Menagerie,
        clock={"start": "2000-02-27", "stop": "2000-03-02", "step": "1d", "calendar": calendar},
        sweep={"rate": list(rates), **keys},
        outputs=[{"variables": series}, {"variables": ["peak"], "at": "end"}],
        encoding={"mass": {"chunks": {"member": 2, "time": 2}}, "höhe": {"chunks": {"x": 2}}},
        retries=0,
    )


class Counter(Process):
    first: int = param(0)
    count: int = state()

    def initialize(self, ctx):
        self.count = self.first

    def step(self, ctx):
        self.count += 1
        if self.count == 1:
            ctx.stop()


class Sheet(Process):
    level: float = param(0.0)
    height: np.ndarray = state(dims=("y", "x"))

    def initialize(self, ctx):
        self.height = np.full((250, 400), self.level)

    def step(self, ctx):
        self.height = self.height + 1
