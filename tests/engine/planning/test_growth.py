"""Nothing is computed twice, and nothing stale is served."""

import json
import shutil

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import InputError, Process, Study, param, simulate, state
from prefect_ensemble.engine.planning.attempts import STEPS
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import locate
from tests.support import (
    assert_same_members,
    calls,
    clock,
    contents,
    in_memory,
    results,
    run,
    walk,
    write,
)


def sampled(method, n):
    return walk(sweep={}, sample={"method": method, "n": n, "ranges": {"drift": [0, 1]}})


def scattered(count):
    return walk(sweep={}, cases=[{"drift": n, "scale": n / 3} for n in range(count)])


@pytest.mark.parametrize(
    ("first", "second", "new"),
    [
        (walk(), walk(drift=[5, 2, 1, 0]), 1),
        (walk(), walk(replicates=2), 3),
        (walk(), walk(sweep={"drift": [0, 1, 2], "scale": [0.5, 1]}), 3),
        (scattered(3), scattered(5), 2),
        (sampled("sobol", 4), sampled("sobol", 8), 4),
        (sampled("random", 3), sampled("random", 5), 2),
        (*(walk(sweep={"drift": {"linspace": [0, 0.7, n]}}) for n in (8, 22)), 14),
    ],
)
def test_more_members_run_only_the_new_ones(first, second, new):
    place = in_memory()
    before = run(first, place)
    calls.clear()
    summary = run(second, place)
    assert (summary.computed, summary.cached) == (new, before.members)
    assert calls["steps"] - 8 * new in (0, STEPS)
    assert_same_members(results(place), simulate(second))


def test_a_later_stop_continues_each_member():
    place = in_memory()
    run(walk(8), place)
    calls.clear()
    assert run(walk(13), place).computed == 3
    assert calls["steps"] == 3 * 5
    assert_same_members(results(place), simulate(walk(13)))


@pytest.mark.parametrize(
    "less", [walk(), walk(5), walk(drift=[2]), walk(sweep={}, parameters={"drift": 1})]
)
def test_the_same_or_less_computes_nothing_and_changes_nothing(tmp_path, less):
    run(walk(), tmp_path / "s.zarr")
    before = contents(tmp_path)
    calls.clear()
    assert run(less, tmp_path / "s.zarr").computed == 0
    assert not calls["steps"]
    assert contents(tmp_path) == before


def test_members_added_with_an_earlier_stop_run_to_the_end_of_the_store():
    place = in_memory()
    run(walk(8), place)
    run(walk(4, drift=[3]), place)
    assert_same_members(results(place), simulate(walk(8, drift=[0, 1, 2, 3])))


def test_members_left_out_of_an_extension_wait_and_then_catch_up():
    place = in_memory()
    run(walk(8), place)
    run(walk(12, drift=[1]), place)
    assert results(place).status.values.tolist() == [0, 1, 0]
    calls.clear()
    run(walk(12), place)
    assert calls["steps"] == 2 * 4
    assert_same_members(results(place), simulate(walk(12)))


@pytest.mark.slow
def test_a_trial_that_is_widened_is_as_compact_as_a_fresh_store(tmp_path):
    wide = walk(drift=range(1000))
    run(walk(drift=[0, 1]), tmp_path / "grown.zarr")
    assert run(wide, tmp_path / "grown.zarr").cached == 2
    run(wide, tmp_path / "fresh.zarr")
    assert len(contents(tmp_path / "grown.zarr")) == len(contents(tmp_path / "fresh.zarr")) < 100
    calls.clear()
    longer = walk(10, drift=range(1000))
    run(longer, tmp_path / "grown.zarr")
    assert calls["steps"] == 2 * 1000
    assert_same_members(results(tmp_path / "grown.zarr"), simulate(longer))


@pytest.mark.slow
def test_many_small_extensions_do_not_make_many_files(tmp_path):
    for stop in range(1, 70, 2):
        run(walk(stop, [1], outputs="position"), tmp_path / "s.zarr")
    assert len(contents(tmp_path / "s.zarr/position")) < 10
    assert_same_members(results(tmp_path / "s.zarr"), simulate(walk(69, [1], outputs="position")))


def test_a_model_that_spans_the_clock_starts_again_when_the_clock_grows():
    class Remaining(Process):
        left: np.ndarray = state(dims="time")

        def initialize(self, ctx):
            self.left = ctx.clock[-1] - ctx.clock

    place = in_memory()
    for stop in (2, 4):
        run(Study(model=Remaining, clock=clock(stop)), place)
    assert_same_members(results(place), simulate(Study(model=Remaining, clock=clock(4))))
    assert results(place).left.values.tolist() == [[4, 3, 2, 1, 0]]


def test_a_latin_hypercube_says_that_it_cannot_grow():
    place = in_memory()
    run(sampled("lhs", 4), place)
    assert run(sampled("lhs", 4), place).cached == 4
    with pytest.raises(InputError, match="Latin hypercube, which cannot grow"):
        run(sampled("lhs", 8), place, accept_change=True)


MODEL = """
    import tinylib
    from prefect_ensemble import Process, param, state

    SPEED = 2.0

    class Cart(Process):
        mass: float = param(1.0)
        push: float = param(1.0)
        wind: float = param(0.0)
        x: float = state()
        v: float = state()

        def initialize(self, ctx):
            self.x = self.v = 0.0

        def step(self, ctx):
            from forces import drag
            self.x += SPEED * self.push / self.mass - drag(self.wind)
"""
STUDY = """
    model: cart.py:Cart
    clock: {start: 0, stop: 2, step: 1}
    parameters: {mass: 2, wind: {file: wind.csv, variable: wind}}
    sweep: {push: [1, 2]}
    outputs: [x]
    seed: 0
    store: out/cart.zarr
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    library = tmp_path / "site-packages"
    (library / "tinylib-1.dist-info").mkdir(parents=True)
    (library / "tinylib-1.dist-info/METADATA").write_text("Name: tinylib\nVersion: 1.0\n")
    (library / "tinylib.py").write_text("")
    monkeypatch.syspath_prepend(library)
    folder = tmp_path / "project"
    folder.mkdir()
    write(
        folder,
        cart_py=MODEL,
        forces_py="def drag(wind):\n    return 0.5 * wind\n",
        wind_csv="time,wind\n0,1\n1,3\n",
        study_yaml=STUDY,
    )
    assert run_project(folder).computed == 2
    return folder


def run_project(folder, **options):
    return run(Study.from_file(folder / "study.yaml"), folder / "out/cart.zarr", **options)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("cart.py", "self.x +=", "self.x -=", "the code in cart.py"),
        ("cart.py", "SPEED = 2.0", "SPEED = 3.0", "the code in cart.py"),
        ("forces.py", "0.5", "0.6", "the code in forces.py"),
        ("study.yaml", "mass: 2", "mass: 3", "the parameter mass, from 2.0 to 3.0"),
        ("wind.csv", "1,3", "1,4", r"the input wind \(wind.csv\)"),
        ("study.yaml", "seed: 0", "seed: 1", "the seed, from 0 to 1"),
        ("study.yaml", "[x]", "[x, v]", "the outputs: v is new"),
        ("study.yaml", "[x]", "{variables: x, every: 2}", "the outputs: the times along time"),
        ("study.yaml", "start: 0", "start: 1", "the clock"),
        ("../site-packages/tinylib-1.dist-info/METADATA", "1.0", "1.1", "tinylib, from 1.0 to 1.1"),
    ],
)
def test_a_change_is_refused_by_name_until_the_user_starts_again(project, file, old, new, named):
    edit(project / file, old, new)
    before = contents(project / "out")
    with pytest.raises(InputError, match=f"(?s){named}.*--overwrite"):
        run_project(project)
    assert contents(project / "out") == before
    assert run_project(project, overwrite=True).computed == 2
    expected = simulate(Study.from_file(project / "study.yaml"))
    assert_same_members(results(project / "out/cart.zarr"), expected)


def test_an_edited_helper_is_what_runs_next(project):
    edit(project / "forces.py", "0.5", "0.0")
    assert simulate(project / "study.yaml").x.values.tolist() == [[0, 1, 2], [0, 2, 4]]


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("cart.py", "SPEED = 2.0", "SPEED  =  (2.00)  # metres a second\n"),
        ("cart.py", "(Process):", '(Process):\n    """A cart."""'),
        ("cart.py", "SPEED = 2.0", "SPEED = 2.0\nif __name__ == '__main__':\n    import os, scipy"),
        ("study.yaml", "seed: 0", "cluster: {workers: 7}\nretries: 5\nbatch_size: 1\ntimeout: 1h"),
        ("study.yaml", "mass: 2", "mass: 2.0"),
        ("study.yaml", "[x]", "{variables: x, every: 1}"),
        ("wind.csv", "1,3\n", "1,3\n2,9\n"),
    ],
)
def test_what_cannot_affect_the_numbers_is_no_change(project, file, old, new):
    edit(project / file, old, new)
    assert run_project(project).cached == 2


def test_a_moved_project_goes_on_from_its_archive(project):
    edit(project / "study.yaml", "seed: 0", "checkpoint: {archive: kept}")
    run_project(project)
    moved = shutil.move(project, project.with_name("elsewhere"))
    edit(moved / "wind.csv", "1,3\n", "1,3\n2,2\n")
    edit(moved / "study.yaml", "stop: 2", "stop: 3")
    edit(moved / "cart.py", "self.x = self.v = 0.0", "self.x = self.v = 100.0")
    run_project(moved, accept_change=True)
    assert results(moved / "out/cart.zarr").x[0].values.tolist() == [0, 0.5, 0, 0]


def test_an_accepted_change_is_recorded_once(project):
    edit(project / "forces.py", "0.5 * wind", "wind / 2")
    edit(project / "study.yaml", "[1, 2]", "[1, 2, 3]")
    assert run_project(project, accept_change=True).computed == 1
    assert run_project(project).cached == 3
    (record,) = json.loads(xr.open_zarr(project / "out/cart.zarr").accepted_changes)
    assert (record["changes"], record["members_before"]) == (["the code in forces.py"], 2)


def test_a_store_without_results_does_not_stand_in_the_way_of_a_mended_model(tmp_path):
    def model(limit):
        class Late(Process):
            k: int = param(0)
            x: float = state()

            def step(self, ctx):
                self.x = 1 / (limit - ctx.step)

        return Study(model=Late, clock=clock(9), sweep={"k": [1, 2]}, retries=0)

    assert run(model(7), tmp_path / "s.zarr").failed == 2
    broken = read_catalog(locate(tmp_path / "s.zarr"))
    assert run(model(70), tmp_path / "s.zarr").computed == 2
    assert read_catalog(locate(tmp_path / "s.zarr")).id != broken.id
