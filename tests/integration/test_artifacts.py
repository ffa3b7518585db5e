"""A card that takes another's place."""

import pytest
from prefect import flow
from prefect.runtime import flow_run

from prefect_ensemble.integration.reports import artifacts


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
