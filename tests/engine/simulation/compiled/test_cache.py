"""Machine code is served again only for the same model, and is not kept for ever."""

import os
import time

import pytest

from prefect_ensemble import Study, simulate
from prefect_ensemble.engine.simulation.compiled.kernel import CACHE_VARIABLE
from prefect_ensemble.model.machine_code.sources import Sources
from prefect_ensemble.study.loading import load_model
from tests.support import clock, write

MODEL = """
import numba
import numpy as np
import settings
from prefect_ensemble import Process, state
{}

class Model(Process):
    compiled = True
    physics = settings
    x: float = state()

    def step(self, ctx):
        self.x = {}
"""


@pytest.mark.parametrize(
    ("definition", "expression"),
    [
        ("", "settings.K"),
        ("", "self.physics.K"),
        ("def rate(module): return module.K", "rate(settings)"),
        ("class Base: K = NUMBER\nclass Constants(Base): pass", "Constants.K"),
        ("INNER = slice(NUMBER, 9)", "np.ones(9)[INNER].sum()"),
        ("@numba.vectorize\ndef rate(x): return x * NUMBER", "rate(1.0)"),
        ("A, B = lambda: 1, lambda: 2\nUSED = (A, B)[NUMBER - 1]", "A() + B() + USED()"),
        ("@numba.njit\ndef rate(x): return x * NUMBER", "rate(1.0)"),
    ],
)
def test_the_key_follows_whatever_is_built_in(tmp_path, definition, expression):
    def key(number):
        model = MODEL.format(definition.replace("NUMBER", str(number)), expression)
        constant = 0 if "NUMBER" in definition else number
        path = write(tmp_path, settings_py=f"K = {constant}", model_py=model)
        return Sources(list(load_model(f"{path}:Model", tmp_path).model.processes.values())).digest

    assert key(1) == key(1) != key(2)


@pytest.mark.slow
def test_what_no_run_has_used_for_a_month_is_removed(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(cache := tmp_path / "cache"))
    ages = {"a" * 32: 31, "b" * 32: 29, "not-ours": 31}
    for name, days in ages.items():
        (cache / name).mkdir(parents=True)
        (cache / name / "loop.py").touch()
        os.utime(cache / name, (time.time() - days * 86_400,) * 2)
    path = write(tmp_path, settings_py="", model_py=MODEL.format("", "31.0"))
    simulate(Study(model=f"{path}:Model", clock=clock(1)))
    assert [(cache / name).exists() for name in ages] == [False, True, True]
