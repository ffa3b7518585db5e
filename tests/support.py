"""Running studies without Prefect, and a noisy model whose answer a plain loop can give."""

import textwrap
from collections import UserDict

import numpy as np
import xarray as xr

from prefect_ensemble import Process, Study, param, state
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.processes.channel import NOTE_BYTES, Channel
from prefect_ensemble.processes.output import show
from prefect_ensemble.runtime.executors.inline import InlineExecutor
from prefect_ensemble.runtime.stages import Stages
from prefect_ensemble.store.place import Place, in_memory, locate
from prefect_ensemble.store.results import open_place


class Tally:
    """What the models of the tests have done in this process.

    The counts lie in a library's object. Those in a dict would count as part of each model that
    uses them, and as state that its members share.
    """

    def __init__(self):
        self.clear()

    def clear(self):
        self._counts = UserDict()

    def __getitem__(self, what):
        return self._counts.get(what, 0)

    def __setitem__(self, what, count):
        self._counts[what] = count

    def __reduce__(self):
        return "calls"


calls = Tally()
CHANNEL = Channel(show, bytearray(NOTE_BYTES))


class Walk(Process):
    """Its result depends on declared state, a helper attribute and the random generator."""

    drift: float = param(0.0)
    scale: float = param(1.0)
    position: float = state()
    trail: np.ndarray = state(dims="mark")
    highest: float = state()

    def initialize(self, ctx):
        self.position = self.highest = 0.0
        self.trail = np.zeros(1)
        self.recent = [0.0]

    def step(self, ctx):
        calls["steps"] += 1
        self.recent = [*self.recent[-2:], ctx.rng.normal()]
        self.position += self.drift * ctx.dt + self.scale * sum(self.recent)
        self.highest = max(self.highest, self.position)
        # Longer than the probe sees, and not always growing.
        self.trail = np.full(1 + ctx.step % 5, self.position)


def walk(stop=8, drift=(0.0, 1.0, 2.0), **keys):
    keys.setdefault("sweep", {"drift": list(drift)})
    keys.setdefault(
        "outputs", [{"variables": ["position", "trail"]}, {"variables": ["highest"], "at": "end"}]
    )
    return Study(model=keys.pop("model", Walk), clock={"stop": stop, "step": 1}, **keys)


def clock(stop, step=1):
    return {"start": 0, "stop": stop, "step": step}


def copy_of(place):
    twin = in_memory()
    twin.volume.contents.update(place.volume.contents)
    return twin


def as_place(where):
    return where if isinstance(where, Place) else locate(where)


def run(study, where, **options):
    return run_here(Setup(study, as_place(where), **options))


def run_here(setup):
    return Stages(InlineExecutor()).run(setup)


def results(where, mask=True):
    return open_place(as_place(where), grid=False, mask=mask, chunks=None).load()


def assert_same_members(found, expected):
    """Bit for bit, matching members by their parameters and replicate."""

    def ordered(dataset):
        labels = [
            name
            for name in sorted(dataset.coords)
            if dataset[name].dims == ("member",)
            and name not in ("member", "status", "error", "end_time")
        ]
        return dataset.sortby(labels).drop_vars("member")

    xr.testing.assert_equal(ordered(found), ordered(expected))


def write(folder, **files):
    """`write(folder, model_py=...)` writes model.py. Returns the last path."""
    for name, text in files.items():
        path = folder / ".".join(name.rsplit("_", 1))
        path.write_text(textwrap.dedent(text))
    return path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
