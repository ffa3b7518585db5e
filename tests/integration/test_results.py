"""The results artifact: its numbers, its limits, and what a spreadsheet makes of its text."""

import io
import re

import numpy as np
import pandas as pd
import pytest

from prefect_ensemble import Study, simulate
from prefect_ensemble.analysis import overview
from prefect_ensemble.analysis.selection import scenario_parameters
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.run import Run
from prefect_ensemble.integration.reports import results, story, what_if
from prefect_ensemble.store.place import in_memory, locate
from prefect_ensemble.study.experiment import prepare
from tests.engine.assimilation.models import tank
from tests.integration.models import Decay, Shapes, Talkative


@pytest.fixture
def artifact(tmp_path):
    def make(model, **keys):
        """The text, and its tables."""
        study = Study(model=model, **{"clock": {"stop": 4, "step": 1}} | keys)
        members = simulate(study, tmp_path / "s.zarr").member.values
        by = scenario_parameters(study, prepare(study).members, 6)
        chosen = overview.Overview(locate(tmp_path / "s.zarr"), members, by)
        text = results.results_text("title", chosen, study, {})
        blocks = re.findall(r"^```\n(.*?)\n```$", text, re.DOTALL | re.MULTILINE)
        return text, *(pd.read_csv(io.StringIO(each), sep="\t") for each in blocks)

    return make


def test_each_scenario_has_its_band_and_each_member_its_last_value(artifact):
    sweep = {"halvings": [0, 1], "rate": [0, 0.25, 0.5], "start": list(range(1, 102))}
    text, series, members = artifact(Decay, sweep=sweep)
    assert "Cut" not in text
    assert len(series) == 2 * 3 * 5
    decay = (1 - series["rate (1/d)"]) ** series.time / 2**series.halvings
    for name, start in {"5%": 6, "median": 51, "95%": 96}.items():
        np.testing.assert_allclose(series[f"mass (kg): {name}"], start * decay)
    assert set(series["mass: members"]) == {101}
    expected = members["start (kg)"] * (1 - members["rate (1/d)"]) ** 4 / 2**members.halvings
    np.testing.assert_allclose(members["mass (kg): last"], expected)


def test_a_field_counts_by_its_mean_and_extremes_and_flags_by_their_shares(artifact):
    _, series, members = artifact(Shapes, sweep={"last": [2, 9]}, outputs=["field", "cover"])
    assert members.status.tolist() == ["stopped", "done"]
    for kind, offset in {"lowest": 0, "mean": 6, "highest": 12}.items():
        assert members[f"field {kind} ($K$): last"].tolist() == [2 + offset, 4 + offset]
    assert members["cover share land: last"].tolist() == pytest.approx([2 / 3] * 2)
    assert series["field: members"].tolist() == [1, 1, 1, 0, 0, 1, 1, 1, 1, 1]


def test_the_series_that_a_function_returns_has_a_band(artifact):
    def line(slope):
        days = pd.date_range("2020-01-01", periods=3, name="time")
        return {"height": pd.Series(slope * np.arange(3.0), days)}

    _, series, members = artifact(line, clock=None, sweep={"slope": list(range(9))})
    assert series.time.tolist() == ["2020-01-01", "2020-01-02", "2020-01-03"]
    assert series["height: median"].tolist() == [0, 4, 8]
    assert members["height: last"].tolist() == list(range(0, 18, 2))


def test_a_cut_is_told_and_keeps_the_last_time_and_the_best_members(artifact, monkeypatch):
    monkeypatch.setattr(results, "MOST_CELLS", 24)
    monkeypatch.setattr(overview, "MOST_VALUES", 8)
    seen = pd.Series([70.0], pd.Index([10], name="time"), name="distance").to_xarray()
    gauge = {"name": "gauge", "data": seen, "compare": "distance", "metrics": "mae"}
    keys = {"clock": {"stop": 10, "step": 1}, "validation": gauge}
    text, series, members = artifact(Talkative, sweep={"speed": list(range(10))}, **keys)
    assert series.time.tolist() == [0, 4, 8, 10]
    assert members["speed (m/s)"].tolist() == [6, 7, 8]
    assert members["gauge__distance__mae (m)"].tolist() == [10, 0, 10]
    for cut in ("4 of the 11 times", "a random sample", "the best 3 of 10 members"):
        assert cut in text


@pytest.mark.slow
def test_a_forecast_reports_the_estimates_that_its_members_run_with(tmp_path):
    filtered = simulate(tank(3), tmp_path / "tank.zarr")
    clock = {"start": 3, "stop": 5, "step": 1}
    study = Study(model=tank().model, clock=clock, start_from=tmp_path / "tank.zarr")
    with Run(Setup(study, in_memory())) as run:
        found = story.estimates(run)
        rows = {name: value for name, value, _ in story.settings(run, found)}
    last = filtered.leak_estimate[:, -1].values
    np.testing.assert_array_equal(found["leak"], last)
    assert rows["leak"].startswith(f"{np.median(last):.3g} as the filter estimates it")


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "'@SUM(A1)"),
        ('"=1+1"', '\'"=1+1"'),
        ("wet\t=1\n+2", "wet =1 +2"),
        ("a,=1;=2", "a,'=1;'=2"),
        ("007", "'007"),
        *((each, f"'{each}") for each in ("(3)", "$5", "1e5", "TRUE", "MAR 1", "2 September")),
        *((each, each) for each in ("dry year", "March", "T1", "decay 2")),
        (-1.5, "-1.5"),
        (-np.inf, "'-inf"),
        (np.nan, ""),
    ],
)
def test_text_stays_text_in_one_cell(value, cell):
    assert results.pasteable([[value, 1]]) == f"{cell}\t1"


def test_a_what_if_names_only_the_scenarios_that_differ(tmp_path):
    def members(head_start):
        place = locate(tmp_path / f"{head_start}.zarr")
        simulate(study.replace(parameters={"head_start": head_start}), place.location)
        return place, np.arange(2)

    study = Study(model=Talkative, clock={"stop": 4, "step": 1}, sweep={"speed": [0, 1]})
    text = what_if.comparison(study, members(10), members(0), ["speed"]).replace("\\", "")
    assert "| distance (m): median at the end | speed = 1 | 4 | 14 | +10 |" in text
    alike = {("peak", "wet"): 3.0, ("peak", "dry"): 3.0}
    assert list(what_if._rows(alike, alike, 2)) == [["peak", "all", "3", "3", "0"]]
