"""The values of a script, and of a module that is imported already."""

import importlib
import os
import subprocess
import sys

import numpy as np
import pytest

from prefect_ensemble import InputError, Process
from prefect_ensemble.changes.objects import ObjectWalk
from tests.changes.support import late

HIDDEN = {
    "c.k": "@dataclasses.dataclass\nclass C:\n h: dataclasses.InitVar[float]\n"
    " def __post_init__(s, h): s.k = h\nc = C(VALUE)",
    "T.attrs['g']": "import xarray as xr\nT = xr.Dataset(attrs={'g': VALUE})",
    "T.g[0]": "import xarray as xr\nT = xr.Dataset(coords={'g': [VALUE]})",
    "f()": "def g(k): return k\nf = functools.update_wrapper(functools.partial(g, VALUE), g)",
    "g()": "def g(): return g.k\ng.k = VALUE",
    "MODE.k()": "class E(enum.Enum):\n A = 1\n def k(s): return VALUE\nMODE = E.A",
    "table.k": "class T(dict): pass\ntable = T(); table.k = VALUE",
    "one.k()": "class F(float):\n def k(s): return VALUE\none = F(1)",
    "box[0].k": "class B: pass\nbox = np.array([B()]); box[0].k = VALUE",
    "C().k": "import pydantic\nclass C(pydantic.BaseModel):\n k: float = VALUE",
}


@pytest.mark.parametrize("rate", HIDDEN)
def test_what_a_scripts_value_holds_counts(project, rate):
    project.write(late(rate), top=HIDDEN[rate].replace("VALUE", "1.0"))
    assert project.run(project.as_script()) == project.run(project.as_script()) == [2, 4]
    project.write(late(rate), top=HIDDEN[rate].replace("VALUE", "2.0"))
    assert "What changed" in project.refusal(project.as_script())


def test_a_store_is_not_served_beside_a_value_that_cannot_be_described(project):
    top = "from scipy.sparse import csc_array, linalg\nlu = linalg.splu(csc_array([[1.0]]))"
    project.write("lu.solve(np.ones(1))[0]", top=top)
    assert project.run(project.as_script()) == [6, 12]
    assert "value of lu, as a SuperLU cannot be compared" in project.refusal(project.as_script())
    assert project.run(project.as_script(), watch={"ignore": "lu"}) == [6, 12]


MANY_VALUES = """
import abc, collections, datetime, decimal, logging, re, threading, types, typing
import attr, pandas as pd, pydantic, scipy.interpolate, scipy.sparse, scipy.spatial, scipy.stats
import xarray as xr
class Settings(pydantic.BaseModel):
    k: float = pydantic.Field(1.0, gt=0)
    names: set[str] = {"a", "b", "c"}
@attr.define
class Soil:
    depth: float = 1.0
@dataclasses.dataclass(frozen=True, slots=True)
class Rock:
    layers: list[str] = dataclasses.field(default_factory=list)
class Pair(typing.NamedTuple):
    a: float
class Base(abc.ABC):
    @abc.abstractmethod
    def f(self): ...
class Flags(enum.IntFlag):
    A = 1
    B = 2
ALL = [
    scipy.stats.norm(0, 1), scipy.stats.poisson(2), scipy.stats.multivariate_normal([0, 0]),
    scipy.stats.gaussian_kde([1.0, 2, 4]), scipy.interpolate.interp1d([0, 1], [0, 1]),
    scipy.interpolate.CubicSpline([0, 1, 2], [0, 1, 0]), scipy.sparse.eye_array(2),
    scipy.spatial.KDTree([[0.0], [1.0]]), Settings(k=2, names={"x", "y"}), Soil(), Rock(), Pair(1),
    Base, Flags.A | Flags.B, np.array([Soil(), {"a", "b", "c"}]), np.random.default_rng(1),
    np.random.normal, random.gauss, np.vectorize(math.sin), logging.getLogger("model"),
    threading.Lock(), re.compile("a"), decimal.Decimal(1), datetime.date(2000, 1, 1),
    pd.DataFrame({"a": ["x"], "t": pd.to_datetime(["2000"])}), pd.Series([Soil()]),
    xr.Dataset({"a": ("x", [1.0])}, {"x": [2]}), types.SimpleNamespace(a={"p", "q", "r"}),
    collections.Counter("abc"),
]
"""
DESCRIBE = """
from prefect_ensemble.changes.objects import ObjectWalk
for value in ALL:
    walk = ObjectWalk()
    print(type(value), repr(walk.visit(value, "value")), walk.parts)
"""


@pytest.mark.slow
def test_values_are_described_alike_in_every_process(project):
    project.write(top=MANY_VALUES + DESCRIBE)
    first, second = (
        subprocess.check_output(
            [sys.executable, "m.py"], env=os.environ | {"PYTHONHASHSEED": seed}, text=True
        ).splitlines()
        for seed in "12"
    )
    assert len(first) == 29
    assert [one for one, other in zip(first, second, strict=True) if one != other] == []


def test_the_function_that_gives_a_class_its_annotations_is_no_part_of_it():
    def parts(**derived):
        walk = ObjectWalk()
        walk.visit(type("M", (Process,), {"__module__": "__main__", **derived}))
        return walk.parts

    assert parts(__annotate_func__=lambda format: {}, __annotations_cache__={}) == parts()


@pytest.mark.parametrize(
    ("top", "rate", "change"),
    [
        ("K = 2 * math.pi", "K", "m.K = 3.0"),
        ("K, J = 1.0, 2.0", "K", "m.K = 3.0"),
        ("K = 1.0\nK *= 2", "K", "m.K = 3.0"),
        ("from h import K", "K", "m.K = 3.0"),
        ("import h\nK = h.K / 2", "K", "m.K = 3.0"),
        ("P = {'k': 1.0}\nP['j'] = 2.0", "P['k']", "m.P['k'] = 3.0"),
        ("K = 1.0\ndef set_k(k):\n global K; K = k", "K", "m.set_k(3.0)"),
    ],
)
def test_a_constant_set_from_outside_counts(project, top, rate, change):
    project.write(late(rate), top=top, h_py="K = 1.0")
    m = project.as_module()
    assert project.run(m.M) == project.run(m.M)
    exec(change)
    assert f"the value of m.{rate[0]}" in project.refusal(m.M)


@pytest.mark.slow
def test_workers_get_such_a_constant_or_else_the_run_is_refused(project):
    project.write("K + J[0]", top="K = 2 * math.pi\nJ = np.array([2.0])")
    m = project.as_module()
    m.K, m.J = 3.0, np.array([7.0])
    assert "workers have another value of J " in project.refusal(m.M, options={"workers": 2})
    m.J = np.array([2.0])
    assert project.run(m.M, options={"workers": 2}) == [30, 60]


@pytest.mark.parametrize(
    ("top", "rate", "change"),
    [
        ("K = math.sqrt(1)", "K", "m.K = 1.000001"),
        ("K = np.ones(50)", "K[7]", "m.K[7] = 3"),
        ("K = dict(g=1.0, mass=2e30)", "K['g']", "m.K['g'] = 3.0"),
        ("K = str(HERE / '1')", "Path(K).name", "m.K = str(m.HERE / '3')"),
        ("def K(): return 1\ndef other(): return 3", "K()", "m.K = m.other"),
    ],
)
def test_a_constant_that_a_call_defines_counts_too(project, top, rate, change):
    project.write(late(rate), top=top)
    m = project.as_module()
    assert project.run(m.M) == project.run(m.M) == [2, 4]
    exec(change)
    assert "the value of " in project.refusal(m.M)


def test_a_table_that_is_drawn_without_a_seed_is_another_at_each_import(project):
    project.write(late("TABLE[5]"), top="TABLE = np.random.default_rng().random(9)")
    project.run(watch={"repeat_within": 0})
    assert "the value of TABLE" in project.refusal()


def test_what_a_module_takes_from_the_clock_or_the_job_is_no_constant(project, monkeypatch):
    top = "import time\nBEGAN = time.time()\nJOB = os.getenv('SLURM_JOB_ID')\nTAG = f'job {JOB}'"
    project.write("bool(BEGAN and TAG)", top=top)
    for job in "12":
        monkeypatch.setenv("SLURM_JOB_ID", job)
        assert project.run() == [6, 12]


@pytest.mark.parametrize(
    "model",
    [
        {"body": "    @diagnostic()\n    def d(self): return VALUE", "rate": "self.d"},
        {"body": "    @property\n    def d(self): return VALUE", "rate": "self.d"},
        {"top": "@functools.cache\ndef f(): return VALUE", "rate": "f()"},
        {"top": "def f(k=VALUE): return k", "rate": "f()"},
        {"top": "K = np.array([VALUE])", "rate": "K[0]"},
        {"top": "import h", "rate": "h.f()", "h_py": "def f(k=VALUE): return k"},
    ],
)
def test_a_module_that_was_edited_since_its_import_never_reaches_a_store(project, model):
    project.write(**{key: text.replace("VALUE", "1.0") for key, text in model.items()})
    m = project.as_module()
    project.write(**{key: text.replace("VALUE", "2.0") for key, text in model.items()})
    with pytest.raises(InputError, match="has been edited since it was imported"):
        project.run(m.M)
    if "h_py" in model:
        importlib.reload(m.h)
    assert project.run(importlib.reload(m).M) == [12, 24]


def test_a_script_that_was_edited_while_it_ran_does_not_vouch_for_its_new_text(project):
    project.write(late("1"))
    running = project.as_script()
    project.write(late("2"))
    assert project.run(running) == [2, 4]
    assert "the code of M.step" in project.refusal(project.as_script())
