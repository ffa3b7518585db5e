"""A project with one small model, which adds `r` times an expression to `x` in every step."""

import importlib
import runpy
import sys

import pytest

from prefect_ensemble import InputError, Study, simulate
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import locate

MODEL = """\
import dataclasses, enum, functools, importlib, math, os, random
from pathlib import Path
import numpy as np
from prefect_ensemble import Process, diagnostic, param, state
HERE = Path(__file__).parent
{top}
class M(Process):
    r: float = param(1.0)
    x: float = state()
{body}
    def initialize(self, ctx):
        self.x = 0.0
        {start}
    def step(self, ctx):
        self.x += self.r * float({rate})
"""
COUNTED = "print(file=open(HERE / 'calls.log', 'a'), flush=True)"


def late(rate):
    """Out of the probe's sight."""
    return f"({rate}) if ctx.step > 3 else 0"


class Project:
    def __init__(self, folder):
        self.folder, self.store = folder, folder / "s.zarr"

    def write(self, rate="1", top="", start="pass", body="", **files):
        files["m_py"] = MODEL.format(top=top, rate=rate, start=start, body=body)
        self.edit(**files)

    def edit(self, **files):
        for name, text in files.items():
            (self.folder / ".".join(name.rsplit("_", 1))).write_text(str(text))
        importlib.invalidate_caches()

    def as_script(self):
        return runpy.run_path(str(self.folder / "m.py"), run_name="__main__")["M"]

    def as_module(self):
        self.forget()
        return importlib.import_module("m")

    def forget(self):
        for name, module in list(sys.modules.items()):
            if (vars(module).get("__file__") or "").startswith(str(self.folder)):
                del sys.modules[name]

    def study(self, model=None, stop=6, r=(1, 2), **keys):
        model, clock = model or f"{self.folder}/m.py:M", {"stop": stop, "step": 1}
        return Study(model=model, clock=clock, sweep={"r": list(r)}, **{"retries": 0} | keys)

    def run(self, *model, options=None, **keys):
        """The last value of each member."""
        results = simulate(self.study(*model, **keys), self.store, **options or {})
        return results.x.values[:, -1].tolist()

    def fresh(self, *model, **keys):
        return simulate(self.study(*model, **keys)).x.values[:, -1].tolist()

    def refusal(self, *model, **keys):
        with pytest.raises(InputError) as caught:
            self.run(*model, **keys)
        return str(caught.value)

    @property
    def calls(self):
        """How often a model that has `COUNTED` in a stage has run that stage."""
        return (self.folder / "calls.log").stat().st_size

    @property
    def catalog(self):
        return read_catalog(locate(self.store))
