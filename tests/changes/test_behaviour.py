"""A store is served only while its model still acts as it did."""

import random

import numpy as np
import pytest

from prefect_ensemble import FunctionModel, InputError, Study, simulate
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.search.calibration import Calibrator
from prefect_ensemble.cli import main
from prefect_ensemble.engine.planning.samples import Course, differing
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import locate
from tests.changes.support import late

ENVIRONMENT = "os.environ['K']"


@pytest.mark.parametrize("keys", [{}, {"stop": 8}, {"r": [0, 1, 2]}])
def test_a_change_is_seen_whatever_caused_it(project, monkeypatch, keys):
    project.write(ENVIRONMENT)
    monkeypatch.setenv("K", "1")
    project.run(r=[0, 1])
    monkeypatch.setenv("K", "1.000001")
    assert "member 1 (r=1.0) has other values of x" in project.refusal(**{"r": [0, 1]} | keys)
    monkeypatch.delenv("K")
    assert "fails with KeyError" in project.refusal()
    monkeypatch.setenv("K", repr(1 + 2**-51))
    assert project.run(r=[0, 1]) == [0, 6]


def test_a_table_counts_though_the_first_steps_do_not_use_it(project, monkeypatch):
    project.write(late("TABLE[5]"), top=f"TABLE = np.arange(9.0) * float({ENVIRONMENT})")
    monkeypatch.setenv("K", "1")
    project.run()
    monkeypatch.setenv("K", "2")
    assert "other values of TABLE" in project.refusal()
    assert project.run(watch={"ignore": "TABLE"}) == [10, 20]


def test_a_function_is_checked_too(project, monkeypatch):
    project.edit(f_py=f"import os\ndef f(a=1.0): return a * float({ENVIRONMENT})")
    monkeypatch.setenv("K", "1")
    simulate(study := Study(model="f.py:f"), project.store)
    monkeypatch.setenv("K", "2")
    with pytest.raises(InputError, match="behaviour"):
        simulate(study, project.store)


def test_a_longer_clock_is_no_change_and_lengthens_a_short_record(project):
    for start in ("pass", "self.x = ctx.clock[-1]"):
        project.write(start=start)
        project.run(stop=1, options={"overwrite": True})
        assert project.run() == project.run() == project.fresh()
        assert project.catalog.behaviour.steps == 3


def test_a_costly_model_is_not_repeated_and_that_is_said(project, caplog):
    project.write("Path('diary').write_text('.')")
    project.run(watch={"repeat_within": 1e-9})
    (project.folder / "diary").unlink()
    project.run(watch={"repeat_within": 1e-9})
    assert not (project.folder / "diary").exists()
    assert caplog.text.count("too costly to check") == 2


def test_a_store_of_the_first_release_is_watched_from_its_next_run(project, monkeypatch):
    project.write(f"np.loadtxt('k.txt') * float({ENVIRONMENT})", k_txt=1)
    monkeypatch.setenv("K", "1")
    project.run()
    with Lease(locate(project.store)) as writer:
        project.catalog.but(watched=None, behaviour=None).publish(writer)
    assert project.run() == [6, 12]
    monkeypatch.setenv("K", "2")
    assert "behaviour" in project.refusal()
    project.edit(k_txt=2)
    assert "k.txt" in project.refusal()


def course(values):
    (found := Course()).add(values)
    return found


@pytest.mark.parametrize(("dtype", "change"), [("float64", 1e-6), ("float32", 0.02)])
def test_one_cell_of_a_field_is_told_from_the_rounding_of_all(dtype, change):
    rng = np.random.default_rng(0)
    field = rng.uniform(1, 2, 100_000).astype(dtype)
    expected = {"h": course(field).sample}
    rounded = field * (1 + np.finfo(dtype).eps * rng.integers(-4, 5, len(field))).astype(dtype)
    assert not differing(expected, {"h": course(rounded)})
    assert differing(expected, {"h": course(field[::-1])})
    field[77] += change
    assert differing(expected, {"h": course(field)})


def test_a_residual_may_differ_wholly_only_on_another_machine():
    expected = {"mass": course(1.0).sample, "residual": course(1e-16).sample}
    found = {"mass": course(1.0), "residual": course(-2e-16)}
    assert differing(expected, found) == ["residual"]
    assert not differing(expected, found, machine="another")


LEAKS = {
    "U0": {"top": "U0 = np.zeros(2)", "start": "self.u = U0", "rate": "self.u.__iadd__(1)[0]"},
    "M.seen": {"body": "    seen = []", "rate": "self.seen.append(0) or len(self.seen)"},
    "N": {"top": "N = 0\ndef count():\n global N; N += 1; return N", "rate": "count()"},
    "count": {"top": "def count(n=[0]): n[0] += 1; return n[0]", "rate": "count()"},
    "first": {
        "top": "@functools.cache\ndef first(): return np.zeros(1)",
        "rate": "first().__iadd__(1)[0]",
    },
}


@pytest.mark.parametrize("name", LEAKS)
def test_shared_state_is_named_and_the_probe_leaves_none_behind(project, caplog, name):
    project.write(**LEAKS[name])
    assert project.run(r=[1]) == [1 + 2 + 3 + 4 + 5 + 6]
    assert f"Members share state, in {name}." in caplog.text


def test_state_that_is_shared_only_late_is_named_too(project, caplog):
    project.write(**LEAKS["U0"] | {"rate": late(LEAKS["U0"]["rate"])})
    project.run()
    assert "the model changes U0" in caplog.text


def test_a_cache_is_no_leak_and_no_change(project, caplog):
    project.write("SQUARES.setdefault(ctx.step, ctx.step**2)", top="SQUARES = {}")
    model = project.as_script()
    assert project.run(model) == project.run(model) == project.run(project.as_script()) == [55, 110]
    assert not caplog.text


def test_unseeded_numbers_are_named_and_never_taken_for_a_change(project, caplog):
    project.write("np.random.default_rng().random()")
    assert project.run() == project.run()
    assert caplog.text.count("draw unseeded numbers") == 2


@pytest.mark.parametrize(
    ("model", "finding"),
    [
        (LEAKS["U0"] | {"rate": late(LEAKS["U0"]["rate"])}, "Members share state"),
        ({"rate": late("random.SystemRandom().random()")}, "draws unseeded numbers"),
    ],
)
def test_check_fails_such_models(project, capfd, model, finding):
    project.write(**model)
    project.edit(s_yaml="model: m.py:M\nclock: {stop: 6, step: 1}\nsweep: {r: [1, 2]}")
    assert main(["check", "s.yaml"]) == 1
    assert finding in capfd.readouterr().out


def global_generators():
    """Without the position of `random`, from which the threads of shared clusters also draw."""
    _, key, position, *_ = np.random.get_state()
    return random.getstate()[1][:-1], key.tolist(), position


@pytest.mark.parametrize(
    "draw",
    [
        "np.random.normal()",
        "random.gauss(0, 1)",
        late("np.random.normal() + random.random()"),
        late("random.random() if self.r == 2 else 0"),
    ],
)
def test_the_global_generators_belong_to_the_member(project, caplog, draw):
    project.write(draw)
    random.seed(7)
    random.random()  # the next 300 draws move only its position
    mine = global_generators()
    project.run(stop=5, checkpoint={"every_steps": 2})
    whole = project.fresh(stop=8)
    assert project.run(stop=8) == whole
    assert project.fresh(stop=8, r=[2]) == whole[1:] != project.fresh(stop=8, r=[2], seed=1)
    assert global_generators() == mine
    assert not caplog.text


def test_a_seed_of_the_models_own_is_respected_and_not_replayed(project):
    project.write("np.random.normal()", start="np.random.seed(1)")
    project.run(stop=2, r=[1])
    assert project.run(r=[1]) == [pytest.approx(np.random.RandomState(1).normal(size=6).sum())]


def test_a_function_may_use_the_standard_librarys_random():
    def draw(a=1.0):
        return a + random.random()

    study = Study(model=FunctionModel(draw, outputs=["y"]), replicates=2)
    first, second = simulate(study).y.values
    assert first != second and simulate(study).y.values.tolist() == [first, second]


def test_a_vectorized_model_is_told_not_to_draw_globally(project, caplog):
    project.write("np.random.normal()", body="    vectorized = True")
    project.run()
    assert "depend on its companions" in caplog.text


def test_workers_act_on_the_environment_of_each_run(project, monkeypatch):
    project.write("K", top=f"K = float({ENVIRONMENT})")
    monkeypatch.setenv("K", "1")
    project.run(options={"workers": 2})
    monkeypatch.setenv("K", "2")
    assert "behaviour" in project.refusal(options={"workers": 2})
    assert project.run(options={"workers": 2, "overwrite": True}) == [12, 24]


def test_a_finished_search_is_not_served_after_a_change(project, monkeypatch):
    project.write(ENVIRONMENT, seen_csv="time,x\n2,1\n")
    keys = {
        "store": "s.zarr",
        "validation": {"name": "site", "file": "seen.csv", "compare": {"x": "x"}},
        "calibrate": {"ranges": {"r": [0, 1]}, "population": 4, "budget": 4},
    }
    monkeypatch.setenv("K", "1")
    Calibrator(project.study(**keys)).run(AnalysisRunner())
    monkeypatch.setenv("K", "2")
    with pytest.raises(InputError, match="behaviour"):
        Calibrator(project.study(**keys)).run(AnalysisRunner())


@pytest.mark.parametrize("as_script", [False, True])
def test_a_variable_that_matters_only_later_is_named(project, monkeypatch, caplog, as_script):
    project.write(late("os.environ['DEPTH']"))
    model = [project.as_script()] if as_script else []
    monkeypatch.setenv("DEPTH", "1")
    project.run(*model)
    project.run(*model)
    monkeypatch.setenv("DEPTH", "2")
    project.run(*model, watch={"ignore": ["DEPTH"]})
    assert not caplog.text
    project.run(*model)
    assert "the environment variable DEPTH, which changed" in caplog.text


def test_a_file_that_is_read_unseen_and_late_is_named_but_a_log_is_not(project, caplog):
    log = "sqlite3.connect('log.db').execute(f'create table t{time.time_ns()} (a)')"
    rate = late(f"{log} and subprocess.getoutput('cat ' + TABLE)")
    project.write(rate, top="import sqlite3, subprocess, time\nTABLE = 'k.txt'", k_txt=1)
    assert project.run() == project.run() == [2, 4]
    assert not caplog.text
    project.edit(k_txt=3)
    project.run()
    assert "mentions the file k.txt, which changed" in caplog.text


def test_a_shared_generator_that_is_first_used_late_is_named(project, caplog):
    project.write(late("DICE.random()"), top="DICE = np.random.default_rng(1)")
    project.run()
    assert "Members share state: the model changes DICE" in caplog.text
