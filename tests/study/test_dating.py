"""`{date}` in clocks and in the names of files."""

import datetime

import numpy as np
import pytest

from prefect_ensemble import InputError, Study, simulate
from prefect_ensemble.integration.forms.form import Form
from prefect_ensemble.integration.schedules import dates
from prefect_ensemble.study.clock import ClockSpec
from prefect_ensemble.study.dating import filled
from tests.engine.test_rewinding import Bucket
from tests.support import run

WHEN = datetime.datetime(2024, 1, 31, 6, 30, tzinfo=datetime.UTC)
CLOCK = {"start": "{date}", "stop": "{date} + 2d", "step": "1d"}


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("{date}", "2024-01-31"),
        ("{date} + 10d", "2024-02-10"),
        ("{date}-1d", "2024-01-30"),
        ("{date} + 1mo", "2024-02-29"),
        ("{date:%Y}-01-01", "2024-01-01"),
        ("{date:%Y-%m-%d %H}:00 + 36h", "2024-02-01 18:00:00"),
    ],
)
def test_a_label_may_add_a_period_to_the_date(label, expected):
    assert ClockSpec(stop=label, step="1d").on(WHEN).stop == expected


@pytest.mark.parametrize("label", ["{date} + 10", "{date} + 3 fortnights", "{date} + 99999y"])
def test_a_label_that_gives_no_date_is_refused(label):
    with pytest.raises(InputError, match=r"clock: .* gives no date"):
        simulate(Study(model=Bucket, clock=CLOCK | {"stop": label}))


def test_outside_a_flow_the_date_is_todays():
    before = datetime.datetime.now(datetime.UTC).date()
    start = simulate(Study(model=Bucket, clock=CLOCK)).time.values[0].astype("M8[D]").item()
    assert start in (before, datetime.datetime.now(datetime.UTC).date())


def test_a_form_keeps_the_date_open_and_its_run_reads_that_days_file(tmp_path):
    (tmp_path / "2024-01-31.csv").write_text("t,rain\n2024-01-31,10\n2024-02-01,20\n")
    rain = {"file": f"{tmp_path}/{{date}}.csv"}
    form = Form(Study(model=Bucket, clock=CLOCK, parameters={"rain": rain}, run_date=WHEN))
    defaults = {key: each["default"] for key, each in form.schemas()["clock"]["properties"].items()}
    variant = form.read({"clock": defaults})
    assert (defaults, variant.changes) == (CLOCK, {})
    found = simulate(variant.study)
    assert found.time[-1] == np.datetime64("2024-02-02")
    assert found.rain.values.tolist() == [10, 20]


def test_a_dated_run_refuses_the_state_of_another_day(tmp_path, monkeypatch):
    monkeypatch.setattr(dates, "scheduled_time", lambda: WHEN)
    outlook = Study(model=Bucket, clock=CLOCK, start_from=tmp_path / "s")
    past = {"start": "2024-01-01", "step": "1d"}
    run(Study(model=Bucket, clock=past | {"stop": "2024-01-10"}), tmp_path / "s")
    with pytest.raises(InputError, match=r"is of 2024-01-10, but .* starts at 2024-01-31"):
        run(dates.dated(outlook), tmp_path / "outlook")
    run(Study(model=Bucket, clock=past | {"stop": "2024-01-31"}), tmp_path / "s")
    assert dates.dated(outlook).clock == filled(outlook.replace(run_date=WHEN)).clock


def test_a_rerun_gets_the_scheduled_day_even_if_nothing_else_is_dated(monkeypatch):
    monkeypatch.setattr(dates, "scheduled_time", lambda: WHEN)
    rerun = {"clock": CLOCK, "parameters": {"rain": {"file": "{date}.csv"}}}
    gauge = {"name": "gauge", "file": "gauge.csv", "compare": "rain", "rerun": rerun}
    dated = dates.dated(Study(model=Bucket, validation=gauge)).validation[0].rerun
    assert (dated.clock.start, dated.clock.stop) == ("2024-01-31", "2024-02-02")
    assert dated.parameters == {"rain": {"file": "2024-01-31.csv"}}
