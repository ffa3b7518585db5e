"""Less usual models, for which a plausible shortcut gives wrong numbers without a word."""

import importlib
import sys
from collections import defaultdict, deque

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from prefect_ensemble import EnsembleError, InputError, Process, Study, param, simulate, state
from prefect_ensemble.changes.objects import ObjectWalk
from prefect_ensemble.engine.dispatch import Dispatcher
from prefect_ensemble.engine.running.messages import Position
from prefect_ensemble.model.code import Code
from prefect_ensemble.processes.child import WorkerDiedError
from prefect_ensemble.study.loading import load_model
from tests.support import assert_same_members, clock, in_memory, results, run, walk, write

MODULE = """
    from prefect_ensemble import Process, state

    K = 2.0

    def make(factor):
        class Scaled(Process):
            x: float = state()

            def initialize(self, ctx):
                self.x = factor * twice()

        return Scaled

    def twice():
        return 2 * K

    slow, fast = make(1), make(10)
"""

LAKE = """
    from prefect_ensemble import Process, state

    HALF = 1 / 2
    SETTINGS = {"k": 1.0}
    CALLS = {"initialize": 0}

    class Lake(Process):
        GAIN = 1.0
        made = 0
        x: float = state()

        def level(self):
            return HALF * SETTINGS["k"] * self.GAIN

        def initialize(self, ctx):
            CALLS["initialize"] += 1
            Lake.made += 1
            self.x = self.level()
"""


def test_another_model_in_the_same_file_is_a_change(tmp_path):
    file, place = write(tmp_path, m_py=MODULE), in_memory()
    run(Study(model=f"{file}:slow"), place)
    with pytest.raises(InputError, match=r"the choice of model, from slow .* to fast"):
        run(Study(model=f"{file}:fast"), place)


@pytest.fixture
def imported(tmp_path, monkeypatch):
    write(tmp_path, notebook_model_py=MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    Code().activate()  # as in a new process
    yield importlib.import_module("notebook_model")
    sys.modules.pop("notebook_model", None)


def test_a_constant_set_from_outside_is_a_change_and_reaches_the_workers(imported, tmp_path):
    place = in_memory()
    run(Study(model=imported.slow), place)
    imported.K = 3.0
    with pytest.raises(InputError, match=r"the value of notebook_model\.K"):
        run(Study(model=imported.slow), place)
    code = load_model(imported.slow, tmp_path).code
    del sys.modules["notebook_model"]
    code.activate()
    assert importlib.import_module("notebook_model").twice() == 6


def test_a_module_edited_after_its_import_never_runs_in_its_old_form(imported, tmp_path):
    write(tmp_path, notebook_model_py=MODULE.replace("2 * K", "3 * K"))
    with pytest.raises(InputError, match=r"edited since it was imported, so twice"):
        simulate(Study(model=imported.slow))
    user = write(tmp_path, user_py="from notebook_model import slow")
    assert simulate(Study(model=f"{user}:slow")).x.item() == 6


def test_labels_of_a_constant_are_part_of_it():
    tables = [pd.Series([0.0, 1], index=[0, n]) for n in (10, 100)]
    tables += [pd.DataFrame([[1, 2]], columns=list(names)) for names in ("ab", "ba")]
    tables += [xr.DataArray([1], coords={"x": [n]}) for n in (0, 1)]
    assert len({ObjectWalk().visit(table) for table in tables}) == 6


@pytest.mark.parametrize(
    "pair",
    [
        (np.sin, np.cos),
        (np.poly1d([1, 0]), np.poly1d([5, 0])),
        (np.ma.array([1, 5], mask=[0, 0]), np.ma.array([1, 5], mask=[0, 1])),
        (deque([1]), deque([2])),
        (defaultdict(int), defaultdict(list)),
        (xr.DataArray([1], attrs={"dx": 1}), xr.DataArray([1], attrs={"dx": 2})),
    ],
)
def test_constants_that_differ_are_told_apart(pair):
    assert ObjectWalk().visit(pair[0]) != ObjectWalk().visit(pair[1])


def test_a_lambda_counts_without_the_rest_of_its_line():
    def parts(function):
        walk = ObjectWalk()
        walk.visit(function)
        return walk.parts

    first, second = (lambda x: x + 1), (lambda x: x - 1)
    assert parts(first) != parts(second)
    assert parts(first) == parts(lambda x: x + 1)


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        ("lake.HALF = 5.0", "HALF"),
        ("lake.SETTINGS['k'] = 10.0", "SETTINGS"),
        ("lake.Lake.GAIN = 10.0", "Lake.GAIN"),
    ],
)
def test_computed_nested_and_class_constants_count_too(tmp_path, monkeypatch, edit, name):
    write(tmp_path, notebook_lake_py=LAKE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "notebook_lake", raising=False)
    Code().activate()
    lake, place = importlib.import_module("notebook_lake"), in_memory()
    run(Study(model=lake.Lake), place)
    assert run(Study(model=lake.Lake), place).cached == 1
    exec(edit)
    with pytest.raises(InputError, match=f"the value of notebook_lake.{name}\n"):
        run(Study(model=lake.Lake), place)
    code = load_model(lake.Lake, tmp_path).code
    del sys.modules["notebook_lake"]
    code.activate()
    assert importlib.import_module("notebook_lake").Lake().level() == 5


def test_arrays_inside_other_objects_are_copied_too():
    class Halving(Process):
        k: int = param(0)
        pair: tuple = param((np.ones(2), np.ones(2)))
        x: float = state()

        def initialize(self, ctx):
            self.pair[0][:] *= 0.5
            self.x = self.pair[0][0]

    assert simulate(Study(model=Halving, sweep={"k": [1, 2]})).x.values.tolist() == [0.5, 0.5]


class Weighted(Process):
    weights: np.ndarray = param(np.array([0.5, 0.5]), dims="z")
    x: float = state(units="days since sowing")

    def initialize(self, ctx):
        self.weights[:] = self.weights / 2
        self.x = np.nansum(self.weights)


@pytest.mark.parametrize("given", [[1, 3], np.ma.masked_equal([1, -9999, 3], -9999)])
def test_an_array_of_floats_may_be_given_as_integers_or_masked(given):
    stored = simulate(Study(model=Weighted, parameters={"weights": given}))
    assert (stored.x.item(), stored.x.units) == (2, "days after sowing")


def test_a_fixed_array_can_be_swept_later():
    place, wider = in_memory(), Study(model=Weighted, sweep={"weights": [[2, 2], [0.5, 0.5]]})
    run(Study(model=Weighted), place)
    assert run(wider, place).cached == 1
    assert results(place).x.values.tolist() == [0.5, 2]


def test_a_wider_linspace_finds_thirds():
    place = in_memory()
    run(walk(1, sweep={"drift": {"linspace": [0, 5, 16]}}), place)
    assert run(walk(1, sweep={"drift": {"linspace": [0, 10, 31]}}), place).computed == 15


def test_a_draw_for_a_companion_does_not_shift_later_steps():
    class Jumpy(Process):
        vectorized = True
        k: float = param(0.0)
        x: np.ndarray = state()

        def initialize(self, ctx):
            self.x = ctx.rng.integers(0, 10, len(self.k)) * 1.0

        def step(self, ctx):
            self.x = self.x + ctx.rng.normal()
            if (hit := self.k > 5).any():
                self.x = np.where(hit, self.x + ctx.rng.normal(), self.x)

    alone, beside = (
        simulate(Study(model=Jumpy, clock=clock(5), sweep={"k": k})) for k in ([1], [1, 9])
    )
    np.testing.assert_array_equal(alone.x[0], beside.x[0])
    assert len(set(np.diff(alone.x[0]))) == 5


def test_values_that_return_to_where_they_began_survive_an_extension():
    class Switch(Process):
        on: bool = param(True)
        x: float = state()
        pending: float = state()

        def initialize(self, ctx):
            self.on, self.x = False, 0.0

        def step(self, ctx):
            self.on = self.on or ctx.step == 2
            self.x += self.on
            self.pending = 2.0 if ctx.step < 4 else None

    place, outputs = in_memory(), ["x", {"variables": "pending", "at": "end"}]
    for stop in (3, 6):
        run(study := Study(model=Switch, clock=clock(stop), outputs=outputs), place)
    assert_same_members(results(place), simulate(study))
    assert results(place).x.values.tolist() == [[0, 0, 0, 1, 2, 3, 4]]


def test_a_vectorized_object_must_have_an_entry_for_each_member():
    class Shared(Process):
        vectorized = True
        k: float = param(0.0)
        record: dict = state()

        def initialize(self, ctx):
            self.record = {"k": self.k}

    with pytest.raises(EnsembleError, match="one entry for each member"):
        simulate(Study(model=Shared, sweep={"k": [1, 2]}, retries=0))


@pytest.mark.filterwarnings("ignore:Unable to decode time axis")
def test_a_parameter_named_case_and_a_stop_on_a_clock_past_2262():
    class Far(Process):
        case: int = param(0)
        q: float = param(0.0)
        x: float = state()

        def initialize(self, ctx):
            self.x = self.case * self.q

        def step(self, ctx):
            ctx.stop(self.case == 1)

    centuries = {"start": "2000-01-01", "stop": "2300-01-01", "step": "100y"}
    study = Study(model=Far, clock=centuries, sweep={"case": [1, 2]}, cases=[{"q": 1}, {"q": 10}])
    stored = simulate(study, grid=True).x
    assert stored.isel(time=0).values.tolist() == [[1, 2], [10, 20]]
    assert stored.count("time").values.tolist() == [[2, 4], [2, 4]]


def test_after_deaths_at_the_start_the_far_end_is_tried():
    pending = dict.fromkeys(range(24), 1)
    policy = Dispatcher(pending, 1, batch_size=None, retries=0, timeout=None, is_proven=False)
    for member in (0, 0, 1, 1):
        policy.died(Position(member, member, 0, 0), WorkerDiedError())
    assert policy.next_blocks(2) == [23]
