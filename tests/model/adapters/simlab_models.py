"""xarray-simlab models and their setups. Run in the old environment, it writes their stores."""

import os
import sys
import warnings
from typing import NamedTuple

import attr
import numpy as np
import xarray as xr
import xsimlab as xs


class Case(NamedTuple):
    model: xs.Model
    setup: xr.Dataset
    batch_dim: str | None = None
    hooks: tuple = ()


def create_setup(model, **setup):
    # xarray warns of a change that xarray-simlab will never follow.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return xs.create_setup(model=model, **setup)


def case(model, batch_dim=None, hooks=(), coords=None, **setup):
    dataset = create_setup(model, **setup)
    return Case(model, dataset.assign_coords(coords or {}), batch_dim, hooks)


@xs.process
class Rod:
    cells = xs.variable(default=6, static=True, converter=int)
    x = xs.index(dims="x", description="position", attrs={"units": "m"})
    centre = xs.index(dims="x")

    def initialize(self):
        self.x = np.arange(self.cells) * 0.5
        self.centre = self.x + 0.25


@xs.process
class Heat:
    value = xs.variable(
        dims="x", intent="inout", global_name="heat", description="heat", attrs={"units": "J"}
    )
    changes = xs.group("changes")
    by_process = xs.group_dict("changes")
    total = xs.on_demand(encoding={"dtype": "float32"})
    lost = xs.variable(intent="out")

    @total.compute(cache=True)
    def _total(self):
        return self.value.sum()

    def run_step(self):
        self._next = self.value + sum(self.changes)
        self.lost = self.by_process["cooling", "change"].sum()

    def finalize_step(self):
        self.value = self._next

    def finalize(self):
        self.value[:] = -1


@xs.process
class Cooling:
    rate = xs.variable(dims=[(), "x"], validator=attr.validators.instance_of((float, np.ndarray)))
    heat = xs.global_ref("heat")
    total = xs.foreign(Heat, "value")
    change = xs.variable(dims="x", intent="out", groups="changes")

    @rate.validator
    def _not_negative(self, attribute, value):
        if np.any(value < 0):
            raise ValueError("a rate cannot be negative")

    @xs.runtime(args="step_delta")
    def run_step(self, dt):
        self.change = -self.rate * self.heat * dt


class Boiler:
    def __init__(self, report):
        self.fuel, self.report = 10.0, report

    def burn(self, amount):
        self.fuel -= amount
        self.report(amount)


@xs.process
class Heating:
    power = xs.variable(default=0.0)
    x = xs.foreign(Rod, "x")
    boiler = xs.any_object()
    burnt = xs.variable(intent="out")
    change = xs.on_demand(dims="x", groups="changes")

    def initialize(self):
        np.random.seed(3)
        self.boiler, self._burnt = Boiler(self._count), 0.0

    def _count(self, amount):
        self._burnt += amount

    def run_step(self):
        self.boiler.burn(self.power * np.random.rand())
        self.burnt = self._burnt

    @change.compute
    def _change(self):
        return self.x * self.boiler.fuel * 0.01


rod = xs.Model({"heat": Heat, "cooling": Cooling, "heating": Heating, "rod": Rod})


@xs.process
class Counter:
    early = xs.variable(intent="inout", default=0)
    late = xs.variable(intent="inout", default=0)
    is_odd = xs.variable(intent="out")
    seen = xs.variable(dims="item", intent="out")

    def run_step(self):
        self.early += 1
        self.is_odd = bool(self.early % 2)
        self.seen = np.arange([1.0, 3.0, 2.0][self.early % 3 - 1])

    def finalize_step(self):
        self.late += 1


@xs.process
class Timekeeper:
    shown = xs.variable(dims="field", intent="out")

    @xs.runtime(args="step,step_start,step_delta,sim_start,sim_end,nsteps,batch")
    def run_step(self, *context):
        self.shown = np.array(context)


@xs.process
class Calendar:
    hours = xs.variable(intent="out")

    @xs.runtime(args="step_start,sim_start,step_delta")
    def run_step(self, now, start, delta):
        self.hours = float((now - start + delta) / np.timedelta64(1, "h"))


@xs.process
class Gate:
    early = xs.foreign(Counter, "early")
    passed = xs.variable(intent="inout", default=0)

    def run_step(self):
        self.passed += 1


@xs.runtime_hook("run_step", "model", "post")
def skip_second_half(model, context, state):
    return xs.RuntimeSignal.CONTINUE if context["step"] == 1 else None


@xs.runtime_hook("run_step", "process", "pre")
def skip_processes(model, context, state):
    return xs.RuntimeSignal.SKIP if context["step"] == 3 else None


counter = xs.Model({"counter": Counter})


def heated_rod(steps=8, **inputs):
    return {
        "clocks": {"clock": np.arange(steps + 1) * 0.1, "sparse": np.arange(0, steps + 1, 2) * 0.1},
        "master_clock": "clock",
        "input_vars": {"heat__value": np.arange(6.0), "cooling__rate": 0.3, **inputs},
        "output_vars": {
            "heat__value": "clock",
            "heating__burnt": "clock",
            "heat__total": "sparse",
            "cooling__total": "sparse",
            "heating__change": "sparse",
            "heat__lost": None,
        },
    }


def cases():
    ends = {"counter__early": None, "counter__late": None}
    counts = dict.fromkeys(["counter__early", "counter__late", "counter__is_odd"], "time")
    power = np.linspace(0, 1, 27).reshape(3, 9)
    return {
        "counter": case(
            counter, clocks={"time": range(5)}, output_vars=counts | {"counter__seen": "time"}
        ),
        "ends": case(counter, clocks={"time": range(5)}, output_vars=ends),
        "forced": case(rod, **heated_rod(heating__power=("clock", power[1]))),
        "unfinalized": case(rod, **heated_rod() | {"output_vars": {"heat__value": None}}),
        "batch": case(
            rod,
            "batch",
            coords={"batch": ["a", "b", "c"]},
            **heated_rod(
                heating__power=(("batch", "clock"), power),
                cooling__rate=(("batch", "x"), power[:, :6]),
            ),
        ),
        "sweep": case(
            rod, "cooling__rate", **heated_rod(cooling__rate=("cooling__rate", [0.1, 0.2]))
        ),
        "context": case(
            xs.Model({"keeper": Timekeeper, "counter": Counter}),
            "batch",
            clocks={"clock": [2, 3, 5, 8], "time": [3, 8]},
            master_clock="clock",
            input_vars={"counter__late": ("batch", [7, 7])},
            output_vars={"keeper__shown": "clock", "counter__early": "time"},
        ),
        "dates": case(
            xs.Model({"calendar": Calendar}),
            clocks={"time": np.array(["2020-02-28", "2020-03-01", "2020-03-01T06"], "M8[ns]")},
            output_vars={"calendar__hours": "time"},
        ),
        "signals": case(
            xs.Model({"gate": Gate, "counter": Counter}),
            hooks=(skip_second_half, skip_processes),
            clocks={"time": range(6)},
            output_vars=counts | {"gate__passed": "time"},
        ),
    }


def fastscape_cases():
    # Compiling would take longer than these small grids do.
    os.environ["NUMBA_DISABLE_JIT"] = "1"
    from fastscape.models import basic_model, sediment_model

    clocks = {"time": np.arange(11) * 1e4, "out": np.arange(0, 11, 2) * 1e4}
    inputs = {
        "grid__shape": [15, 21],
        "grid__length": [1e4, 2e4],
        "boundary__status": ["looped", "looped", "fixed_value", "fixed_value"],
        "init_topography__seed": 5,
        "uplift__rate": ("batch", [1e-3, 2e-3]),
    }
    outputs = {
        "topography__elevation": "time",
        "drainage__area": "out",
        "erosion__cumulative_height": "out",
        "terrain__slope": None,
    }
    own_inputs = {
        "basic": {"spl__k_coef": 1e-4, "diffusion__diffusivity": 0.1},
        "sediment": {
            "spl": {"k_coef_bedrock": 1e-4, "k_coef_soil": 2e-4},
            "spl__g_coef_bedrock": 0.5,
            "spl__g_coef_soil": 0.5,
            "diffusion": {"diffusivity_bedrock": 0.1, "diffusivity_soil": 0.2},
        },
    }
    return {
        name: case(
            model,
            "batch",
            clocks=clocks,
            master_clock="time",
            input_vars=inputs | own_inputs[name],
            output_vars=outputs,
        )
        for name, model in {"basic": basic_model, "sediment": sediment_model}.items()
    }


if __name__ == "__main__":
    for name, each in (cases() | fastscape_cases()).items():
        each.setup.xsimlab.run(
            each.model, each.batch_dim, hooks=each.hooks, store=f"{sys.argv[1]}/{name}.zarr"
        )
