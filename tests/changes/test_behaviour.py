"""A store is served only while its model still acts as it did."""

import random

import numpy as np
import pytest

from prefect_ensemble import FunctionModel, Study, simulate
from prefect_ensemble.cli import main
from prefect_ensemble.engine.planning.samples import Course, differing
from tests.changes.support import late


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
}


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
