"""The global random generators are seeded for each member."""

import random
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import cloudpickle
import numpy as np
import pytest

from prefect_ensemble import FunctionModel, Process, Study, simulate, state
from prefect_ensemble.engine.simulation import bystanders
from prefect_ensemble.engine.simulation.global_generators import GlobalGenerators, UnseededDrawError
from prefect_ensemble.engine.simulation.plain import PlainSimulation
from tests.changes.support import late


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


@pytest.fixture
def in_another_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        yield lambda function: pool.submit(function).result()


def draw_from_both():
    return random.random() + random.gauss(0, 1) + np.random.normal()


class Walk(Process):
    position: float = state()

    def initialize(self, ctx):
        self.position = 0.0

    def step(self, ctx):
        self.position += draw_from_both()


def test_another_threads_draws_do_not_shift_a_members_numbers(in_another_thread, monkeypatch):
    def advance_beside_another_thread(*arguments):
        others.append(in_another_thread(draw_from_both))
        advance(*arguments)

    study = Study(model=Walk, clock={"stop": 2, "step": 1}, replicates=3)
    alone, others, advance = simulate(study).position, [], PlainSimulation.advance
    monkeypatch.setattr(PlainSimulation, "advance", advance_beside_another_thread)
    np.testing.assert_array_equal(simulate(study).position, alone)
    assert len(set(others)) == len(others) >= 3


def test_another_threads_draws_are_not_taken_for_the_models(in_another_thread):
    with GlobalGenerators(seeds=False) as generators:
        in_another_thread(draw_from_both)
        generators.require_no_unseeded_draws()
        draw_from_both()
        with pytest.raises(UnseededDrawError):
            generators.require_no_unseeded_draws()


def test_a_thread_that_the_model_starts_draws_the_members_numbers():
    with GlobalGenerators(seeds=True), ThreadPoolExecutor(1) as pool:
        random.seed(3)
        assert pool.submit(lambda: random.random()).result() == random.Random(3).random()


def test_a_function_that_another_thread_keeps_serves_a_model_too(in_another_thread):
    with GlobalGenerators(seeds=True):
        kept = in_another_thread(lambda: random.random)
        random.seed(3)
        assert kept() == random.Random(3).random()


def test_the_modules_still_pickle_and_are_left_as_they_were():
    normal = np.random.normal
    with bystanders.diverted():
        assert np.random.normal is normal
        assert cloudpickle.loads(cloudpickle.dumps([random, np.random])) == [random, np.random]
    assert type(random) is type(np.random) is ModuleType
