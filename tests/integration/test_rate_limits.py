"""A run sends Prefect no more than its allowances, and computes everything all the same."""

import pytest

from prefect_ensemble.flows import run_ensemble
from prefect_ensemble.integration import logs, rate_limits
from prefect_ensemble.integration.rate_limits import Allowance
from prefect_ensemble.tasks import stages
from tests.conftest import wait_until


def test_no_minute_holds_more_than_the_allowance():
    now, granted = 0, []
    allowance = Allowance(3, lambda: now)
    for now in range(0, 130, 10):
        granted += [now] * allowance.take()
    assert granted == [0, 10, 20, 60, 70, 80, 120]


def test_the_shares_fit_the_smallest_plan_of_prefect_cloud():
    lines = rate_limits.MODEL_LINES.count + rate_limits.FAILURE_LINES.count
    assert lines + 4 * rate_limits.TASK_RUNS.count < 2_000
    assert 2 * rate_limits.TASK_RUNS.count < 400


@pytest.mark.slow
def test_what_exceeds_an_allowance_is_done_but_not_sent(project, api, monkeypatch):
    def once():
        return Allowance(1, lambda: 0)

    monkeypatch.setattr(rate_limits, "determine_server_type", lambda: rate_limits.ServerType.CLOUD)
    monkeypatch.setattr(rate_limits, "TASK_RUNS", once())
    monkeypatch.setattr(logs, "MODEL_LINES", once())
    monkeypatch.setattr(logs, "NOTICES", once())
    monkeypatch.setattr(stages, "FAILURE_LINES", once())
    sweep = {"drift": [0, 1], "fate": ["live", "complain"]}
    study = project(stop=8, batch_size=1, sweep=sweep, retries=0)
    state = run_ensemble(str(study.file), return_state=True)
    assert state.message.startswith("2 of 4 members failed.")
    run = str(state.state_details.flow_run_id)
    text = wait_until(lambda: "Finished in state Failed" in (sent := api.logs(run)) and sent)
    assert text.count("chatter from the model") == text.count("such lines in a minute") == 1
    assert sum(f"Member {member} failed." in text for member in range(4)) == 1
    assert sum("ensemble-batch" in each.tags for each in study.task_runs()) == 1
