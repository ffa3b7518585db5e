"""A card that takes another's place."""

import time

import pytest
from prefect import flow
from prefect.runtime import flow_run

from prefect_ensemble.integration.reports import artifacts, progress
from prefect_ensemble.processes.threads import in_thread


@pytest.mark.slow
def test_a_card_stays_until_its_successor_is_there(api, monkeypatch):
    create, seen = artifacts.create_markdown_artifact, []

    def cards():
        return [each["data"] for each in api.artifacts(flow_run.id, "markdown")]

    def look_and_create(*arguments):
        seen.append(cards())
        return create(*arguments)

    @flow(retries=1)
    def report():
        if flow_run.run_count == 1:
            artifacts.publish("early", "cards", "scores", "", replaces="scores")
            artifacts.publish("late", "cards", "scores", "", replaces="scores")
            artifacts.publish("failed", "cards", "report", "", replaces="scores")
            raise RuntimeError
        artifacts.publish("retried", "cards", "report", "")
        return cards()

    monkeypatch.setattr(artifacts, "create_markdown_artifact", look_and_create)
    assert report() == ["retried"]
    assert seen == [[], ["early"], ["late"], ["failed"]]


@pytest.mark.slow
def test_a_slow_server_gets_one_progress_card(api, monkeypatch):
    create, faults = progress.create_progress_artifact, [TimeoutError()]

    def create_slowly(*arguments):
        made = create(*arguments)
        time.sleep(0.2)
        if faults:
            raise faults.pop()
        return made

    @flow
    def search():
        bar = progress._Bar("cards")
        for each in [in_thread(bar.show, 1, 4, "a round") for _ in range(3)]:
            each.result()
        return [each["data"] for each in api.artifacts(flow_run.id, "progress")]

    monkeypatch.setattr(progress, "create_progress_artifact", create_slowly)
    assert search() == [25]
