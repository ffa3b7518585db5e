"""Scheduled, late, retried and overlapping runs."""

import datetime
import inspect
import logging

import numpy as np
import pytest
import xarray as xr
from prefect import get_client
from prefect.flow_engine import run_flow
from prefect.schedules import Cron
from prefect.states import AwaitingRetry, Scheduled

from prefect_ensemble import InputError, Study, open_results, simulate
from prefect_ensemble.flows import (
    MembersFailedError,
    advance_ensemble,
    calibrate,
    posterior,
    run_ensemble,
    score,
    sensitivity,
    study_flow,
)
from prefect_ensemble.integration.schedules import dates
from prefect_ensemble.integration.schedules.dates import dated
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import locate
from tests.conftest import wait_until
from tests.integration.harness import ENDED, background, serving, write_study
from tests.integration.models import AWKWARD, Walk

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("deploy")]


def assert_equals_a_straight_run(file, stop):
    advanced = open_results(file.parent / "results/walk.zarr")
    straight = simulate(Study.from_file(file, [f"clock.stop={stop}"]))
    xr.testing.assert_equal(advanced.position, straight.position)


def test_scheduled_advances_equal_one_straight_run(api, tmp_path):
    start = f"{datetime.datetime.now(datetime.UTC):%Y-%m-%d %H:%M:%S}"
    file = write_study(tmp_path, "Walk", clock={"start": start, "stop": start, "step": "1s"})

    def runs(*states):
        return [run for run in api.runs_of(file.stem) if run["state_type"] in states]

    # One at a time and every second, so that all but the first start late.
    with serving(api, [file], "--advance", "--cron", "* * * * * *", "--limit", "1"):
        wait_until(lambda: len(runs("RUNNING", *ENDED)) >= 2, 240, "two scheduled runs")
        api.remove_schedules(file.stem)
        wait_until(lambda: not runs("PENDING", "RUNNING"))
        ended = runs(*ENDED)
    assert {(run["state_type"], run["auto_scheduled"]) for run in ended} == {("COMPLETED", True)}
    assert_equals_a_straight_run(file, max(run["expected_start_time"] for run in ended))


def test_a_back_filled_run_takes_the_date_of_its_schedule(api, tmp_path):
    file = write_study(tmp_path, "Walk", store="results/{date}.zarr")
    in_tokyo = Cron("0 2 * * *", timezone="Asia/Tokyo", active=False)
    deployment = run_ensemble.to_deployment(file.stem, schedule=in_tokyo).apply()
    client, summaries = get_client(sync_client=True), []
    for _ in range(2):
        state = Scheduled(scheduled_time=datetime.datetime(2020, 2, 28, 17, tzinfo=datetime.UTC))
        run = client.create_flow_run_from_deployment(
            deployment, parameters={"study": str(file)}, state=state
        )
        summaries.append(run_flow(run_ensemble, flow_run=run))
    api.remove(file.stem)
    assert {each.store for each in summaries} == {str(tmp_path / "results/2020-02-29.zarr")}
    assert [each.computed for each in summaries] == [1, 0]


def test_a_dated_run_never_starts_from_a_later_state(tmp_path):
    def nightly(stop):
        days = {"start": "2025-01-01", "stop": stop, "step": "1d"}
        simulate(Study(model=Walk, clock=days), tmp_path / "nightly.zarr")

    outlook = Study(model=Walk, start_from=tmp_path / "nightly.zarr", store="outlook-{date}.zarr")
    today = datetime.datetime.now(datetime.UTC).date()
    nightly("2025-01-02")
    nightly(str(today))
    assert "{" not in dated(outlook).store
    nightly(str(today + datetime.timedelta(2)))
    with pytest.raises(InputError, match="has since been advanced to"):
        dated(outlook)


def test_a_period_of_nothing_is_not_taken_for_none(prefect_api, tmp_path):
    with pytest.raises(InputError, match="by: "):
        study_flow(write_study(tmp_path, "Walk"), by=1)(by=0)
    assert not (tmp_path / "results/walk.zarr").exists()


def test_a_retried_advance_does_not_add_its_period_again(api, tmp_path):
    file = write_study(tmp_path, "Talkative", sweep={"speed": [1, 13]}, retries=0)
    client = get_client(sync_client=True)
    run = client.create_flow_run(advance_ensemble, parameters={"study": str(file), "by": 2})
    for _ in range(2):
        with pytest.raises(MembersFailedError):
            run_flow(advance_ensemble, flow_run=client.read_flow_run(run.id))
        distance = open_results(tmp_path / "results/talkative.zarr").distance
        np.testing.assert_array_equal(distance[0], np.arange(7))
        client.set_flow_run_state(run.id, AwaitingRetry())


def test_a_night_on_which_the_model_fails_at_once_leaves_a_report_and_an_event(api, tmp_path):
    file = write_study(tmp_path, "Talkative", parameters={"speed": 13}, retries=0)
    state = advance_ensemble(str(file), by=1, return_state=True)
    assert state.is_failed()
    assert AWKWARD in api.artifact(str(state.state_details.flow_run_id), "markdown")["data"]
    (event,) = wait_until(lambda: api.events(file.stem))
    assert (event["event"], event["payload"]["failed"]) == ("prefect-ensemble.members.failed", 1)
    assert AWKWARD in event["payload"]["failures"][0]["error"]


def test_overlapping_advances_wait_their_turn_and_both_count(api, tmp_path, monkeypatch):
    file = write_study(tmp_path, "Walk")
    call = f"from prefect_ensemble.flows import advance_ensemble as go; go('{file.name}', by=3)"
    lease = Lease(locate(tmp_path / "results/walk.zarr"))

    def release_once_both_wait(record):
        if "Waiting for the store" in record.getMessage():
            lease.release()
        return True

    with background(api, tmp_path, "-c", call) as first:
        wait_until(lambda: "Waiting for the store" in first.output())
        monkeypatch.setattr(
            logging.getLogger(Lease.__module__), "filters", [release_once_both_wait]
        )
        advance_ensemble(str(file), by=3)
        assert first.wait(240) == 0
    assert_equals_a_straight_run(file, 4 + 3 + 3)


@pytest.mark.parametrize(
    ("flow", "section"),
    [(posterior, "posterior"), (calibrate, "calibrate"), (sensitivity, "sensitivity"), (score, "")],
)
def test_an_analysis_takes_the_scheduled_date_too(flow, section, tmp_path, monkeypatch):
    observed = {"name": "g", "file": "{date}.csv", "compare": "mass", "error": {"normal": 1}}
    keys = {section: {"ranges": {"rate": [0, 1]}}} if section else {}
    file = write_study(tmp_path, "Decay", store="{date}.zarr", validation=[observed], **keys)
    monkeypatch.setattr(dates, "scheduled_time", lambda: datetime.datetime(2020, 2, 29))
    with pytest.raises(InputError, match=r"2020-02-29\.(csv|zarr)"):
        inspect.unwrap(flow.fn)(file)
