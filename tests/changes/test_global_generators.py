"""The global random generators are seeded for each member."""

import random

import numpy as np
import pytest

from prefect_ensemble import FunctionModel, Study, simulate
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
