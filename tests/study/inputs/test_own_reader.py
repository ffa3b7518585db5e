"""Files that the user's own function reads."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from prefect_ensemble import InputError, Process, Study, param, simulate, state
from prefect_ensemble.study.inputs import own_reader
from tests.study.inputs.opening import daily, days, declared, numbers, opened, refusal, series

RAIN = [0.1 + 0.2, 0.0, 1234.25]
DATES = pd.date_range("2012-01-01", periods=3)
FRAME = pd.DataFrame({"date": DATES, "rain": RAIN})
RETURNED = {
    "a column of dates": FRAME,
    "dates as text": FRAME.astype({"date": str}),
    "an index": FRAME.set_index("date"),
    "an index beside other dates": FRAME.set_axis(DATES).assign(date="1999-12-31", year=1999),
    "an index that is a column too": FRAME.set_index("date", drop=False),
    "an index with a zone": FRAME.set_index("date").tz_localize("UTC").tz_convert("Asia/Tokyo"),
    "periods": FRAME.set_index("date").to_period("D"),
    "dates in parts": pd.DataFrame({"year": 2012, "month": 1, "day": [1, 2, 3], "rain": RAIN}),
    "rows that were filtered": FRAME.set_axis([7, 3, 9]),
    "a series": pd.Series(RAIN, DATES),
    "an array": daily(RAIN),
    "a dataset": xr.Dataset({"rain": daily(RAIN), "wind": daily([7, 8, 9])}),
    "an array with a zone": pd.Series(RAIN, DATES.tz_localize("UTC").tz_convert("CET")).to_xarray(),
}


class Echo(Process):
    rain: float = param()
    seen: float = state()

    def initialize(self, ctx):
        self.seen = 0.0

    def step(self, ctx):
        self.seen = self.rain


@pytest.fixture
def file(table):
    return table(b"\0\1\2", "rain.bin")


@pytest.mark.parametrize("returned", RETURNED.values(), ids=RETURNED)
def test_whatever_is_returned_gives_the_values_and_digest_of_a_table(table, file, returned):
    source = opened(file, reader=lambda path: returned)
    assert source.read({}, 0, 3).tolist() == RAIN
    assert source.digest(3) == opened(table(FRAME.to_csv(index=False))).digest(3)


def test_a_frame_is_selected_and_checked_like_a_file(file):
    frame = pd.DataFrame(
        {"time": [0, 1, 0, 1], "site": list("aabb"), "rain": [1, 2, 3, -999]}
    ).set_index(["site", "time"])
    options = {"clock": numbers(stop=2), "reader": lambda path: frame}
    assert series(file, **options, select={"site": "a"}) == [1, 2]
    assert "select: {site: a}" in refusal(file, **options)
    assert "often marks a missing value" in refusal(file, **options, select={"site": "b"})
    by_site = opened(
        file, **options, members=["site"], variable=declared(default=np.nan), missing=-999
    )
    np.testing.assert_array_equal(by_site.read({"site": "b"}, 0, 2), [3, np.nan])
    slip = FRAME.assign(rain=[1, "O.5", 3])
    assert "row 2, column 'rain': 'O.5'" in refusal(file, reader=lambda path: slip)


@pytest.mark.parametrize("as_xarray", [False, True])
def test_the_files_of_a_pattern_are_read_in_turn_and_joined(table, tmp_path, as_xarray):
    for day in (3, 1, 2):
        table(str(10 * day), f"2012-01-0{day}.txt")

    def read(path):
        one = pd.Series([float(path.read_text())], pd.DatetimeIndex([path.stem], name="time"))
        return one.to_xarray() if as_xarray else one

    assert series(tmp_path / "*.txt", reader=read) == [10, 20, 30]


def test_workers_need_neither_the_reader_nor_the_file(tmp_path, all_are_large):
    daily(RAIN).to_netcdf(path := tmp_path / "rain.nc")
    source = opened(path, reader=lambda path: xr.open_dataset(path))
    path.unlink()
    assert pickle.loads(pickle.dumps(source)).read({}, 0, 3).tolist() == RAIN


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reader": lambda path: (FRAME, {})}, "returned a tuple"),
        ({"reader": lambda path: FRAME[:0]}, "no values"),
        ({"reader": lambda path: FRAME["snow"]}, 'FRAME["snow"]'),
        ({"reader": "epw"}, "must name a function"),
        ({"reader": "absent.py:read"}, "there is no file"),
        ({"reader": pd.read_csv, "skip": 2}, "skip has no effect"),
    ],
)
def test_faults_of_a_reader_are_named(file, options, message):
    said = refusal(file, **options)
    assert message in said
    assert "a way of your own" not in said


def test_values_past_the_limit_are_not_loaded(file):
    huge = xr.DataArray(np.broadcast_to(0.0, own_reader.MAX_READ_BYTES // 8 + 1))
    assert "the limit is 2 GiB" in refusal(file, reader=lambda path: huge)


@pytest.mark.parametrize(
    "content",
    [
        b"GRIB\0\0\0\x02",
        b"CDF\x01 cut short",
        "year month rain1 rain2\n2012 1 5 6\n",
        "day rain\nREACH 1 5\nREACH 2 6\n",
        "rain\n1\n2\n",
    ],
)
def test_a_refused_format_or_layout_shows_the_way_out(table, content):
    assert "reader: readers.py:read" in refusal(table(content))


def test_two_versions_of_a_series_are_combined_by_a_reader(tmp_path):
    versions = [daily([1, np.nan, np.nan]), daily([np.nan, 2, 3])]
    xr.concat(versions, pd.Index([1, 5], name="expver")).to_netcdf(path := tmp_path / "rain.nc")
    assert "reader:" in refusal(path)
    assert "reader:" in (said := refusal(path, select={"expver": 1}))
    assert "fill" not in said
    assert series(path, reader=lambda path: xr.open_dataset(path).max("expver")) == [1, 2, 3]


@pytest.mark.slow
def test_an_edit_of_the_reader_that_changes_the_values_is_noticed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_json("rain.json", date_format="iso", double_precision=15)
    code = "import pandas\n\ndef read(path):\n    return pandas.read_json(path).set_index('date')"
    given = {"file": "rain.json", "reader": "readers.py:read"}
    study = Study(
        model=Echo,
        clock=days().spec,
        parameters={"rain": given},
        validation={"name": "a", "compare": {"seen": "rain"}, "shift": "1d", **given},
    )
    for text in (code, code + "  # in mm"):
        (tmp_path / "readers.py").write_text(text)
        results = simulate(study, "rain.zarr")
        assert results.seen.values[0, 1:].tolist() == pytest.approx(RAIN)
        assert (results.a__seen__rmse.item(), results.a__seen__count.item()) == (0, 3)
    (tmp_path / "readers.py").write_text(code + " * 2")
    with pytest.raises(InputError, match=r"rain\.json"):
        simulate(study, "rain.zarr")


def test_the_offer_of_a_reader_follows_the_refusal_and_repeats_none_of_it(table):
    said = refusal(table("date,site,rain\n2012-01-01,a,1\n"), select={"site": "b"})
    assert said.count("select:") == 1
    assert "Choose from: a.\nTo read the file in a way of your own" in said
