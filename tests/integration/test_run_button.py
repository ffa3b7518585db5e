"""What a run from the form leaves on the server and in the stores."""

import datetime
import logging
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from prefect import get_client
from prefect.flow_engine import run_flow

from prefect_ensemble import InputError, Study, open_results, simulate
from prefect_ensemble.flows import advance_ensemble, run_ensemble, study_flow
from prefect_ensemble.integration.forms.variant_stores import place_for_stop
from prefect_ensemble.integration.reports import progress
from prefect_ensemble.integration.reports import run as reports
from prefect_ensemble.integration.reports.artifacts import publish
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import locate
from tests.conftest import wait_until
from tests.integration.harness import EXAMPLES, write_study

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("deploy")]
TODAY = datetime.datetime.now(datetime.UTC).date()


class Pressed:
    """A run of a flow, as the server shows it."""

    def __init__(self, api, flow, name=None, **values):
        run = get_client(sync_client=True).create_flow_run(flow, name=name)
        self._api, self.id = api, str(run.id)
        self.state = run_flow(flow, flow_run=run, parameters=values, return_type="state")

    @property
    def name(self):
        return self._api.run(self.id)["name"]

    @property
    def report(self):
        assert {key.rpartition("-")[2] for key in self.keys} <= {"report", "results"}
        return self._api.markdown(self.id, "-report")["data"].replace("\\", "")

    @property
    def results(self):
        return self._api.markdown(self.id, "-results")["data"]

    @property
    def keys(self):
        return sorted(each["key"] for each in self._api.artifacts(self.id, "markdown"))

    def logs(self, level=0):
        wait_until(lambda: self._api.has_last_log_line(self.id))
        return self._api.logs(self.id, level)


def day(offset):
    return str(TODAY + datetime.timedelta(offset))


@pytest.fixture
def nightly(tmp_path):
    clock = {"start": day(-9), "stop": day(-5), "step": "1d"}
    file = write_study(tmp_path, "Decay", clock=clock, replicates=2)
    simulate(file, tmp_path / "results/decay.zarr")
    return file


def shape(file):
    store = open_results(file.parent / "results/decay.zarr")
    return store.sizes["member"], str(store.time.values[-1])[:10]


def test_a_what_if_has_its_own_store_and_starts_nothing(api, nightly):
    flow = study_flow(nightly, advance=True)
    tried = Pressed(api, flow, by="2d", sweep={"rate": "0, 2"})
    assert tried.name == f"{nightly.stem}: what-if, 4 members, to {day(-3)}, rate=0, 2"
    assert re.search(r"decay-what-if-\w{8}\.zarr$", tried.state.result().store)
    assert shape(nightly) == (2, day(-5))
    assert "This is a what-if" in tried.report

    past = Pressed(api, flow, to=day(-7))
    assert past.name == f"{nightly.stem}: 2 members, already at {day(-5)}"
    assert "Advancing" not in past.logs()
    assert f"stopping at {day(-7)} has no effect" in past.logs(logging.WARNING)

    # What follows an advance is made for today, so it could not start from an earlier day.
    assert "ends before the present" in Pressed(api, flow, to=day(-4)).report

    # A served form keeps its old values after the file is edited, and they are no departure.
    nightly.write_text(nightly.read_text().replace("replicates: 2", "replicates: 3"))
    real = Pressed(api, flow, "dry-year", replicates=2, to=day(0))
    assert (real.name, shape(nightly)) == ("dry-year", (3, day(0)))
    assert f"continued 2 members from {day(-4)}, and began 1 afresh" in real.report
    (event,) = wait_until(lambda: api.events(nightly.stem))
    assert event["payload"]["members"] == 3


@pytest.mark.parametrize("values", [{"by": "1w"}, {"to": day(3650)}])
def test_a_deployment_that_follows_the_calendar_stays_in_the_present(api, nightly, values):
    errors = Pressed(api, study_flow(nightly, advance=True), **values).logs(logging.ERROR)
    assert errors.startswith(f"{min(values)}: that would move the store to")
    assert shape(nightly) == (2, day(-5))


def test_python_may_advance_into_the_future(prefect_api, nightly):
    advance_ensemble(str(nightly), to=day(3))
    assert shape(nightly) == (2, day(3))


def test_a_sweep_of_the_grid_is_refused_before_it_shapes_the_store(api, tmp_path):
    flow = study_flow(shutil.copy(EXAMPLES / "diffusion/diffusion.yaml", tmp_path))
    with pytest.raises(InputError, match=r"grid__size = 16 changes the labels .* under Parameters"):
        flow(sweep={"grid__size": "16, 32"})
    assert not (tmp_path / "results").exists()


def test_a_refusal_is_an_error_in_the_words_of_the_form(api, nightly):
    errors = Pressed(api, study_flow(nightly), sweep={"rate": "linspace(0, 9, 2)"}).logs(
        logging.ERROR
    )
    assert errors == "sweep.rate: 'rate' must be less than 5, not 9.0. Change the value."


def test_one_report_has_the_best_of_this_run_and_of_the_store(api, tmp_path, monkeypatch):
    # Exactly the member whose speed is 2.
    (tmp_path / "seen.csv").write_text("time,distance\n1,2\n4,8\n")
    gauge = {"name": "gauge", "file": "seen.csv", "compare": "distance", "metrics": "mae"}
    file = write_study(tmp_path, "Talkative", sweep={"speed": [1, 2]}, validation=gauge, retries=0)
    simulate(Study.from_file(file), tmp_path / "results/talkative.zarr")
    drawn, draw = [], reports.draw_ensemble

    def draw_and_note(sample, **options):
        drawn.extend(sample.groups)
        publish(
            "Scores so far", f"{file.stem} what-if", "scores", "As a longer run would have left it"
        )
        return draw(sample, **options)

    monkeypatch.setattr(reports, "draw_ensemble", draw_and_note)
    monkeypatch.setattr(progress, "_LOG_SECONDS", (0, 0))
    run = Pressed(api, study_flow(file), "Sleek-Otter", sweep={"speed": "4, 6, 13"})
    assert run.name == f"{file.stem}: what-if, 3 members, speed=4, 6, 13"
    assert drawn == ["speed = 4", "speed = 6"]
    assert "Progress: 0 of 3 members" in run.logs()
    report = run.report
    for part in (
        "from 0 to 4, starting from the model's initial state",
        "![Observations over the ensemble](data:image/png",
        "| this run | 2 | 4 | 5 |\n| this run | 3 | 6 | 10 |\n| the store | 1 | 2 | 0 |",
        "talkative.zarr holds 5 members",
        "| distance | member 5, time 5 | m |",
        "| 4 | speed=13.0 |",
    ):
        assert part in report


def test_any_departure_is_a_what_if_beside_the_studys_own_result(api, tmp_path):
    file = write_study(tmp_path, "Talkative", sweep={"speed": [1, 2]})
    flow = study_flow(file, export_to=tmp_path / "out", export_url="https://example.org/runs/")
    own = Pressed(api, flow, "Small-Sweep")
    assert own.name == "Small-Sweep"
    assert own.keys == [f"{file.stem}-report", f"{file.stem}-results"]

    tried = Pressed(api, flow, parameters={"head_start": 10}, clock={"stop": 3})
    assert tried.keys == [f"{file.stem}-what-if-report", f"{file.stem}-what-if-results"]
    assert "departs from the study: head_start=10; stop=3." in tried.report
    assert "They are compared up to 3." in tried.report
    assert "| distance (m): median at the end | speed = 2 | 6 | 16 | +10 |" in tried.report
    assert "\n0\t1\tdone\t13\n1\t2\tdone\t16\n" in tried.results

    (table,) = (tmp_path / "out" / f"{file.stem}-what-if").glob("*/by-time.csv")
    assert pd.read_csv(table).distance.tolist() == [10, 11, 12, 13, 10, 12, 14, 16]
    assert f"(<https://example.org/runs/{table.relative_to(tmp_path / 'out')}>)" in tried.report


def test_a_report_tells_of_members_that_stop_short(api, tmp_path):
    file = write_study(tmp_path, "Talkative", sweep={"speed": [1, 2, 3]})
    simulate(file, tmp_path / "results/talkative.zarr")
    study = Study.from_file(file, ["clock.stop=6", "sweep.speed=[3, 4]"])
    report = Pressed(api, run_ensemble, study=study).report
    assert "This run continued 1 member from 4, and began 1 afresh." in report
    assert "The results of 2 members end at 4, as no run has taken them further." in report


def test_a_run_ends_at_its_own_stop_though_the_store_goes_further(api, tmp_path):
    # The member whose speed is 2 fits up to the stop, and the one whose speed is 1 after it.
    (tmp_path / "seen.csv").write_text("time,distance\n4,8\n40,40\n")
    gauge = {"name": "gauge", "file": "seen.csv", "compare": "distance", "metrics": "mae"}
    file = write_study(tmp_path, "Talkative", sweep={"speed": [1, 2]}, validation=gauge)
    longer = tmp_path / "results/talkative.zarr"
    simulate(Study.from_file(file, ["clock.stop=40", "sweep.speed=[1]"]), longer)

    run = Pressed(api, run_ensemble, study=str(file))
    assert run.state.result().store == str(longer.with_name("talkative-stop-4.zarr"))
    assert "from 0 to 4," in run.report
    assert "\n0\t1\tdone\t4\t1\t4\n1\t2\tdone\t0\t1\t8\n" in run.results
    assert dict(open_results(longer).distance.sizes) == {"member": 1, "time": 41}
    # A refusal of the shorter store offers overwrite, which must then spare the longer one.
    assert place_for_stop(Study.from_file(file), overwrite=True).name == "talkative-stop-4.zarr"
    assert place_for_stop(Study.from_file(file, ["clock.stop=3"]), overwrite=True) is None


def test_an_export_that_fails_fails_the_run_after_its_report(api, tmp_path):
    (tmp_path / "taken").touch()
    run = Pressed(api, study_flow(write_study(tmp_path, "Walk"), export_to=tmp_path / "taken"))
    assert run.state.is_failed()
    assert "The members are stored, but were not exported." in run.report


def test_cancelling_a_run_that_waits_is_no_crash(api, nightly):
    flow, client = study_flow(nightly), get_client(sync_client=True)
    run = client.create_flow_run(flow)

    def cancel():
        wait_until(lambda: "Waiting for the store" in api.logs(str(run.id)))
        api.set_state(run.id, type="CANCELLING")

    with Lease(locate(nightly.parent / "results/decay.zarr")), ThreadPoolExecutor() as thread:
        thread.submit(cancel)
        assert run_flow(flow, flow_run=run, return_type="state").is_cancelled()
    wait_until(lambda: api.has_last_log_line(str(run.id)))
    assert not api.logs(str(run.id), logging.ERROR)
