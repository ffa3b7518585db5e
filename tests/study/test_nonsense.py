"""A study that makes no sense is refused, with the key that is at fault."""

import pytest

from prefect_ensemble import InputError, Study, simulate
from tests.support import walk

LONG = "a" * 300
MEAN = {"variables": "position", "every": 2, "reduce": "mean"}


@pytest.mark.parametrize(
    ("keys", "refusal"),
    [
        ({"outputs": [MEAN | {"reduce": []}]}, "reduce lists no statistic"),
        ({"outputs": [MEAN | {"every": -2}]}, "every is negative"),
        ({"outputs": [MEAN | {"dim": "position_mean"}]}, "'position_mean' is taken"),
        (
            {"outputs": [MEAN, {"variables": "position", "dim": "time_bounds"}]},
            "'time_bounds' is taken",
        ),
        ({"outputs": [MEAN | {"dim": LONG}]}, r"outputs\.0\.dim"),
        ({"watch": {"files": [LONG]}}, r"watch\.files\.0: .* too long"),
        ({"start_from": LONG}, "start_from.* too long"),
        ({"checkpoint": {"archive": LONG}}, r"checkpoint\.archive: .* too long"),
        ({"validation": {"name": "a", "file": LONG, "compare": "position"}}, "validation"),
        ({"cases": "\ud800"}, "cases: .* is no character"),
    ],
)
def test_nonsense_is_refused(keys, refusal):
    with pytest.raises(InputError, match=refusal):
        simulate(Study(model=walk(4).model, clock={"stop": 4, "step": 1}, **keys))


def test_an_interval_may_be_negative_where_the_clock_runs_backwards():
    clock, outputs = {"start": 4, "stop": 0, "step": -1}, [{"variables": "position", "every": -2}]
    results = simulate(Study(model=walk(4).model, clock=clock, outputs=outputs))
    assert results.time.values.tolist() == [4, 2, 0]
