"""Generated models give the same numbers, and fail in the same members, compiled or not."""

import random

import numpy as np
import pytest

from prefect_ensemble import Study
from prefect_ensemble.store.status import DONE
from tests.engine.simulation.compiled.semantics import generated
from tests.support import clock, in_memory, results, run, write

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")


def assert_agreement(folder, constructs, seed):
    rng = random.Random(seed)
    bodies = ["pass", *(generated.filled(each, rng) for each in constructs)]
    path = write(folder, generated_py=generated.model_text(bodies))
    cases = [
        {"construct": number, "given": x, "n": n}
        for number in range(len(bodies))
        for x, n in generated.VALUES
    ]

    def outcomes(name):
        keys = {"outputs": {"variables": ["out", "u"], "at": "end"}, "retries": 0}
        study = Study(model=f"{path}:{name}", clock=clock(5), cases=cases, **keys)
        run(study, place := in_memory())
        stored = results(place)
        return np.column_stack([stored.status == DONE, stored.out, stored.u])

    plain, compiled = outcomes("Plain"), outcomes("Compiled")
    assert plain[:, 0].reshape(len(bodies), -1).any(axis=1).all(), "a construct can never run"
    differences = [
        f"{bodies[case['construct']]!r} with {case}: {one} in Python, but {other}"
        for case, one, other in zip(cases, plain, compiled, strict=True)
        if not np.allclose(one, other, rtol=1e-13, atol=0, equal_nan=True)
    ]
    assert not differences, "\n".join(differences)


@pytest.mark.slow
def test_a_few_constructs_agree(tmp_path):
    assert_agreement(tmp_path, random.Random(0).sample(generated.OF_NUMBERS, 4), seed=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "group", ["OF_NUMBERS", "OF_ARRAYS", "OF_NARROW_TYPES", "DRAWS", "OF_THE_LANGUAGE"]
)
def test_all_constructs_agree(tmp_path, group):
    assert_agreement(tmp_path, getattr(generated, group), seed=1)
