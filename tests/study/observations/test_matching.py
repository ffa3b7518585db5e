"""Which rows of a file are compared with a model."""

import json

import pytest

from prefect_ensemble import InputError, Process, Study, simulate, state
from prefect_ensemble.cli import main

REGIONS = "day,region,fips,y\n0,North,1,0\n1,North,1,1\n0,South,2,50\n1,South,2,70\n"


class Counter(Process):
    y: float = state()

    def initialize(self, ctx):
        self.y = 0.0

    def step(self, ctx):
        self.y += 1


@pytest.fixture
def score(tmp_path):
    def error_and_count(text, **options):
        (tmp_path / "seen.csv").write_text(text)
        observed = {"name": "a", "file": tmp_path / "seen.csv", "compare": "y", "metrics": "mae"}
        study = Study(model=Counter, clock={"stop": 3, "step": 1}, validation=observed | options)
        results = simulate(study)
        return results.a__y__mae.item(), results.a__y__count.item()

    return error_and_count


def test_rows_of_several_regions_are_not_pooled(score):
    with pytest.raises(InputError, match=r"'region' tells them apart.*select: \{region: North\}"):
        score(REGIONS)
    with pytest.raises(InputError, match=r"select: \{fips: 1\}"):
        score(REGIONS, ignore="region")
    assert score(REGIONS, select={"region": "North"}) == score(REGIONS, select={3: 1}) == (0, 2)
    assert score(REGIONS, ignore=["region", "fips"]) == ((50 + 69) / 4, 4)


def test_true_repeats_are_all_used(score):
    assert score("day,site,ph,y\n1,a,7.1,0\n1,a,7.3,2\n2,a,6.9,1\n2,a,7.2,3\n") == (1, 4)
    text = "day,site,y\n1,a,0\n1,a,2\n1,b,9\n1,b,oops\n"
    assert score(text, select={"site": "a"}) == (1, 2)


def test_rows_outside_the_window_cause_no_refusal(score):
    assert score(REGIONS + "2,North,1,2\n3,North,1,-999\n", window=[2, 2]) == (0, 1)


def test_files_of_several_sites_are_not_pooled(score, tmp_path):
    (tmp_path / "other.csv").write_text("day,y\n1,1\n2,2\n")
    assert score("day,y\n0,0\n1,1\n", file=tmp_path / "*.csv")[0] == 0
    with pytest.raises(InputError, match=r"pooled. They are in other\.csv and seen\.csv"):
        score("day,y\n0,0\n1,5\n", file=tmp_path / "*.csv")


def test_a_mark_is_not_scored(score):
    text = "day,y\n1,1\n2,-9999\n"
    with pytest.raises(InputError, match="'y' holds -9999"):
        score(text)
    assert score(text, missing=-9999) == score("# missing: -9999\n" + text) == (0, 1)


def test_tolerance_takes_the_nearest_snapshot(score):
    text = "day,y\n0,0\n0.9,1\n2.2,2\n"
    assert score(text) == (0, 1)
    assert score(text, tolerance=0.15) == (0, 2)
    assert score(text, tolerance=2) == (0, 3)


def test_plan_shows_how_each_file_was_read(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text(
        "# missing: -9\nYEAR,DOY,P,Q\n2012,1,1.5,3\n2012,2,-9,\n2012,3,4,5\n2012,4,99,6\n"
    )
    (tmp_path / "study.yaml").write_text(
        "model: hymod\nclock: {start: 2012-01-01, stop: 2012-01-04, step: 1d}\n"
        "parameters: {evaporation: 1, rain: {file: in.csv, variable: P, fill: hold}}\n"
        "validation: {name: gauge, file: in.csv, compare: {discharge: Q}}\n"
    )
    assert main(["plan", "study.yaml"]) == 0
    shown = capfd.readouterr().out
    assert (
        "rain from in.csv: column 'P', time from 'YEAR' (year), 'DOY' (doy); 2 rows used, "
        "2012-01-01 to 2012-01-03, 1 missing, values 1.5 to 4"
    ) in shown
    assert main(["plan", "study.yaml", "--json"]) == 0
    observed = json.loads(capfd.readouterr().out)["observations"]["gauge.discharge"]
    expected = {"rows": 3, "last": "2012-01-04", "missing": 1, "range": [3, 6]}
    assert {key: observed[key] for key in expected} == expected
