"""The task runs of a flow do the work that they are named for."""

import itertools

import pytest
from prefect import tags

from prefect_ensemble.flows import run_ensemble
from tests.flows.support import own_limit

pytestmark = pytest.mark.slow


def test_a_limit_on_a_tag_of_the_batches_lets_one_run_at_a_time(project):
    study = project(stop=8, batch_size=1, sweep={"drift": [0, 1, 2]})
    (study.folder / "slowly").touch()
    with own_limit(1) as tag, tags(tag):
        assert run_ensemble(str(study.file)).computed == 3
    # The probe's steps come first, and end before step 5.
    order = [drift for _, drift, _, step in study.steps() if step >= 5]
    assert sorted(drift for drift, _ in itertools.groupby(order)) == ["0.0", "1.0", "2.0"]
    runs = {run.name.removeprefix(f"{study.name}: "): run for run in study.task_runs()}
    batches = {name for name, run in runs.items() if "ensemble-batch" in run.tags}
    assert batches == {"member 0", "member 1", "member 2"}
    assert runs["write results"].state.is_completed()
