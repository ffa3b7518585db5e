import logging

import pytest
from prefect import task

from prefect_ensemble.integration import model_logs

pytestmark = pytest.mark.xdist_group("deploy")


def test_a_talkative_model_is_cut_short(prefect_api, monkeypatch, caplog):
    monkeypatch.setattr(model_logs, "MOST_LINES", 3)

    @task(log_prints=True)
    def batch():
        with model_logs.model_logs():
            logging.getLogger("my_model").debug("too fine")
            logging.getLogger("my_model").warning("%d%% dry", 90)
            for step in range(9):
                print(step)

    handler, log = caplog.handler, logging.getLogger("prefect.task_runs")
    monkeypatch.setattr(log, "handlers", [handler])
    monkeypatch.setattr(log, "propagate", False)
    batch()
    lines = [line for line in caplog.messages if not line.startswith("Finished")]
    assert lines == ["90% dry", "0", "1", "The rest is not shown: a batch may log 3 lines."]
