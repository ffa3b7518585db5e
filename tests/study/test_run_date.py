"""A study that names its date, and one whose files for today have not come."""

import datetime
from zoneinfo import ZoneInfo

import pytest

from prefect_ensemble import InputError, Study, simulate
from prefect_ensemble.integration.cache_policy import STORE_CONTENTS
from prefect_ensemble.integration.forms.settings import DeploymentSettings
from prefect_ensemble.integration.run_names import first_name
from prefect_ensemble.integration.schedules.dates import dated
from tests.engine.test_rewinding import Bucket

CLOCK = {"start": "{date}", "stop": "{date} + 2d", "step": "1d"}


@pytest.mark.parametrize(
    "day", ["2024-01-31", datetime.date(2024, 1, 31), "2024-01-31 00:30+09:00"]
)
def test_a_study_that_names_its_date_keeps_it_in_a_flow(day):
    study = Study(model=Bucket, clock=CLOCK, store="{date}.zarr", run_date=day)
    chosen = dated(study.replace(seed=1))
    assert (chosen.store, chosen.clock.stop) == ("2024-01-31.zarr", "2024-02-02")
    assert first_name("rain", chosen.run_date) == "rain, 2024-01-31"


def test_a_run_date_keeps_the_name_of_its_time_zone():
    day = datetime.datetime(2024, 1, 31, 6, tzinfo=ZoneInfo("Europe/Paris"))
    assert dated(Study(model=Bucket, store="{date:%H%Z}.zarr", run_date=day)).store == "06CET.zarr"


def test_a_task_is_not_answered_from_the_cache_of_another_date():
    first, again, second = (
        STORE_CONTENTS.compute_key(
            None, {"study": Study(model="sir", clock=CLOCK, run_date=day)}, {}
        )
        for day in ("2024-01-30", "2024-01-30", "2024-01-31")
    )
    assert first == again != second


def test_a_run_date_that_is_no_date_is_refused():
    with pytest.raises(InputError, match=r"run_date: 'yesterday' is not a date\. Write"):
        Study(model=Bucket, clock=CLOCK, run_date="yesterday")


def test_a_study_can_be_deployed_before_todays_file_has_come(tmp_path):
    (tmp_path / "2024-01-31.csv").write_text("t,rain\n2024-01-31,10\n")
    rain = {"file": f"{tmp_path}/{{date}}.csv"}
    study = Study(model=Bucket, clock=CLOCK, parameters={"rain": rain})
    offer = DeploymentSettings(study, False, None, None, None, ())
    assert "clock" in offer.signature(study).parameters
    with pytest.raises(InputError, match="rian"):
        offer.signature(study.replace(sweep={"rian": [1]}))
    with pytest.raises(InputError, match=r"no file .* The last of its kind is '2024-01-31\.csv'"):
        simulate(study)
