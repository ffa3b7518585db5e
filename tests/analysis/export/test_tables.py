"""CSV and Parquet."""

import csv
import datetime
import io

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_ensemble import InputError, Study, export_results, simulate
from prefect_ensemble.analysis.export.request import Export
from prefect_ensemble.io.spreadsheets import escape_formulas
from tests.analysis.export.models import menagerie
from tests.support import results, run, walk

pytestmark = [pytest.mark.xdist_group("export"), pytest.mark.usefixtures("small_pieces")]


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
@pytest.mark.parametrize("store", ["whole", "gaps"])
@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_round_trip(stores, executor, tmp_path, store, ending):
    out = Export(stores[store], tmp_path / f"out.{ending}").write(executor)
    if ending == "csv":
        exact = dict.fromkeys(["mass", "peak"], lambda text: float(text or "nan"))
        found = pd.read_csv(out, parse_dates=["time"], converters=exact)
    else:
        found = pd.read_parquet(out)
    expected = results(stores[store]).to_dataframe(["member", "time", "x"]).reset_index()
    assert list(found.columns[:3]) == ["member", "time", "x"]
    assert list(found.time) == list(expected.time)
    assert list(found.word.fillna("")) == list(expected.word.fillna(""))
    for name in ("member", "x", "rate", "status", "mass", "count", "wet", "peak"):
        np.testing.assert_array_equal(found[name].astype(float), expected[name].astype(float))
    np.testing.assert_array_equal(found["höhe"].astype("f4"), expected["höhe"])
    np.testing.assert_array_equal(found.wave_real + 1j * found.wave_imag, expected.wave)


def test_gaps_keep_types_and_differ_from_zero(stores, tmp_path):
    options = {"variables": ["count", "wet", "mass"], "members": "2"}
    table = pq.read_table(Export(stores["gaps"], tmp_path / "out.parquet", **options).write())
    assert table["count"].to_pylist() == [0, 1, 2, None, None]
    assert table["wet"].to_pylist() == [False, True, False, None, None]
    assert table["time"][2].as_py() == datetime.datetime(2000, 2, 29)
    assert table.schema.field("mass").metadata[b"units"].decode() == "µg"
    assert table.schema.metadata[b"prefect_ensemble_export_format"] == b"1"
    rows = rows_of(Export(stores["gaps"], tmp_path / "out.csv", **options).write())
    assert [row["count"] for row in rows] == ["0", "1", "2", "", ""]


def test_a_row_for_each_member_has_its_end_and_error(stores, tmp_path):
    export = Export(stores["noleap"], tmp_path / "out.csv", variables=["peak", "depth"])
    done, failed, stopped = rows_of(export.write())
    assert (done["peak"], done["depth"], done["end_time"]) == ("1.0", "2.5", "2000-03-02T00:00:00")
    assert (failed["peak"], failed["end_time"]) == ("", "")
    assert "négative" in failed["error"]
    assert stopped["end_time"] == "2000-03-01T00:00:00"


def gauge(level: float = 1.0):
    days = pd.date_range("2020-02-28", periods=3, freq="12h", name="time")
    return pd.DataFrame({"height": level * np.arange(3)}, days)


def test_the_dates_that_a_function_returns_stay_dates(tmp_path):
    simulate(Study(model=gauge), tmp_path / "store")
    rows = rows_of(export_results(tmp_path / "store", tmp_path / "out.csv"))
    assert [row["time"] for row in rows] == [day.isoformat() for day in gauge().index]
    table = pq.read_table(export_results(tmp_path / "store", tmp_path / "out.parquet"))
    assert table["time"].to_pylist() == gauge().index.tolist()


def test_a_dimension_without_labels_counts_positions(tmp_path):
    run(walk(3, [0]), tmp_path / "store")
    rows = rows_of(Export(tmp_path / "store", tmp_path / "out.csv", variables="trail").write())
    assert list(rows[0]) == ["member", "time", "mark", "drift", "replicate", "status", "trail"]
    assert [row["mark"] for row in rows if row["trail"] and row["time"] == "3.0"] == ["0", "1", "2"]


def test_variables_on_different_clocks_need_a_table_each(tmp_path):
    outputs = [{"variables": ["position"]}, {"variables": ["highest"], "every": 2, "dim": "pair"}]
    run(walk(4, [0], outputs=outputs), tmp_path / "store")
    with pytest.raises(InputError, match=r"One table cannot hold both .*--variables"):
        Export(tmp_path / "store", tmp_path / "out.csv")


def test_text_never_becomes_a_formula(tmp_path):
    labels = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", 'a,"b"\n']
    run(menagerie([-0.0], label=labels), tmp_path / "store")
    options = {"variables": ["peak"]}
    rows = rows_of(Export(tmp_path / "store", tmp_path / "out.csv", **options).write())
    assert [row["label"] for row in rows] == [f"'{each}" for each in labels[:5]] + labels[5:]
    table = pq.read_table(Export(tmp_path / "store", tmp_path / "o.parquet", **options).write())
    assert table["label"].to_pylist() == labels


def test_negative_numbers_stay_numbers(stores, tmp_path):
    rows = rows_of(Export(stores["gaps"], tmp_path / "out.csv", variables="peak").write())
    assert rows[1]["rate"] == "-1.0"


@given(st.text('=+-@ \t\r\n;,"a'), st.sampled_from(",;\t"))
def test_no_cell_is_a_formula_whichever_separator_is_guessed(text, separator):
    file = io.StringIO(newline="")
    csv.writer(file).writerow([1, escape_formulas(text), 2])
    file.seek(0)
    cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)
    assert escape_formulas(text).replace("'", "") == text
