import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import xarray as xr

from prefect_ensemble import InputError, Study, export_results, open_results, param, simulate
from prefect_ensemble.analysis import spread
from prefect_ensemble.cli import main
from prefect_ensemble.store.reader import OutputReader
from tests.analysis.support import Line, Plane


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Half of the members stop at time 2."""
    path = tmp_path_factory.mktemp("spread") / "s.zarr"
    sweep = {"slope": [1, 2, 4, 8, 16], "level": [0, 10], "stop_at": [2, 9]}
    simulate(Study(model=Line, clock={"stop": 4, "step": 1}, sweep=sweep), path)
    return path


@pytest.mark.parametrize("ending", ["nc", "zarr"])
def test_they_are_xarrays_in_bounded_parts(store, tmp_path, monkeypatch, ending):
    sizes, floats = [], OutputReader.floats
    monkeypatch.setattr(spread, "VALUES_AT_ONCE", 20)
    monkeypatch.setattr(
        OutputReader, "floats", lambda *given: (sizes.append((v := floats(*given)).size), v)[1]
    )
    options = {"quantiles": [0.1, 0.5], "exceeds": 12, "by": "level", "variables": "height"}
    found = xr.load_dataset(export_results(store, tmp_path / f"q.{ending}", **options))
    height = open_results(store).height.load()
    expected = height.groupby("level").quantile([0.1, 0.5])
    xr.testing.assert_allclose(
        found.height_quantile.variable, expected.variable.transpose("level", "quantile", "time")
    )
    above = (height > 12).where(height.notnull()).groupby("level").mean()
    np.testing.assert_allclose(found.height_exceedance.sel(threshold=12), above)
    assert found.height_count.sel(level=10).values.tolist() == [10, 10, 10, 5, 5]
    assert max(sizes) == 20


@pytest.mark.parametrize(("ending", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_a_table_has_a_column_for_each_level(store, tmp_path, ending, read):
    words = "--variables", "height", "--exceeds", "3,15", "--quantiles", "0.5", "--where", "level=0"
    assert main(["export", str(store), str(out := tmp_path / f"q.{ending}"), *words]) == 0
    assert read(out).iloc[1].to_dict() == {
        "time": 1,
        "height_quantile_0.5": 4,
        "height_exceedance_3": 0.6,
        "height_exceedance_15": 0.2,
        "height_count": 10,
    }


def test_series_fields_and_final_values_are_drawn(store, tmp_path):
    outputs = [{"variables": ["depth"]}, {"variables": ["slope"], "at": "end"}]
    keys = {"clock": {"stop": 2, "step": 1}, "sweep": {"slope": [1, 2, 3]}, "outputs": outputs}
    simulate(Study(model=Plane, **keys), fields := tmp_path / "fields.zarr")
    for words in (
        [store, "--variables", "height", "--exceeds", "12", "--by", "level"],
        [fields, "--quantiles", "0.5"],
    ):
        assert main(["plot", *map(str, words), "-o", str(tmp_path / "p.svg")]) == 0
    assert "quantile = 0.5, time = 2" in (tmp_path / "p.svg").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantiles": "95"}, "Write 0.95"),
        ({"quantiles": "low"}, "Give numbers"),
        ({"exceeds": 1}, "Name the output"),
        ({"by": "level"}, "Give one of those"),
        ({"quantiles": 0.5, "by": "levl"}, "Did you mean 'level'"),
    ],
)
def test_refusals(store, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        export_results(store, tmp_path / "q.csv", **options)


def test_quantiles_of_dates_keep_their_calendar(tmp_path):
    clock = {"start": "2012-01-01", "stop": "2012-04-01", "step": "30d", "calendar": "360_day"}
    peak = {"variables": "height", "at": "end", "reduce": "argmax"}
    simulate(Study(model=Line, clock=clock, outputs=peak), store := tmp_path / "s.zarr")
    found = xr.load_dataset(export_results(store, tmp_path / "q.nc", quantiles=0.5))
    assert str(found.height_argmax_quantile.item()) == "2012-04-01 00:00:00"


@pytest.mark.parametrize(
    ("options", "message"),
    [({"engine": "hdf"}, "no 'hdf'"), ({"engine": "h5netcdf", "format": "netcdf3"}, "Use scipy")],
)
def test_an_engine_is_checked_as_for_members(store, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        export_results(store, tmp_path / "q.nc", quantiles=0.5, **options)


class Sited(Line):
    site: str = param("")


def test_tables_of_quantiles_follow_the_rules_for_those_of_members(tmp_path):
    clock = {"start": "2012-02-30", "stop": "2012-03-01", "step": "1d", "calendar": "360_day"}
    keys = {"clock": clock, "sweep": {"site": ["=1+1", "north"]}, "outputs": ["height"]}
    simulate(Study(model=Sited, **keys), store := tmp_path / "s.zarr")
    text, typed = (
        export_results(store, tmp_path / name, quantiles=0.5, by="site")
        for name in ("q.csv", "q.parquet")
    )
    assert pd.read_csv(text).iloc[0, :2].tolist() == ["'=1+1", "2012-02-30T00:00:00"]
    assert pd.read_parquet(typed).iloc[0, :2].tolist() == ["=1+1", "2012-02-30T00:00:00"]
    attributes = pyarrow.parquet.read_schema(typed).metadata
    assert attributes[b"prefect_ensemble_export_format"] == b"1"
    assert b"Sited" in attributes[b"provenance"]


def test_a_map_names_its_date(tmp_path):
    clock = {"start": "2012-01-01", "stop": "2012-01-03", "step": "1d"}
    simulate(Study(model=Plane, clock=clock), store := tmp_path / "s.zarr")
    assert main(["plot", str(store), "--quantiles", "0.5", "-o", str(tmp_path / "p.svg")]) == 0
    assert "time = 2012-01-03 " in (tmp_path / "p.svg").read_text()
