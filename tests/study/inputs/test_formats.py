"""Parquet, workbooks, archives and rasters, each written by its usual library."""

import gzip
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import rasterio

from prefect_ensemble.graph import open_graph
from tests.study.inputs.opening import declared, opened, refusal, series

RAIN = [0.1 + 0.2, 0.0, 1234.25]
FRAME = pd.DataFrame({"date": pd.date_range("2012-01-01", periods=3), "rain": RAIN, "site": "#a"})
CSV = FRAME.to_csv(index=False)
FIELD = declared(np.ndarray, dims=("y", "x"))
GRID = (
    "NCOLS 3\nNROWS 2\nXLLCORNER 100\nYLLCORNER 200\nCELLSIZE 10\nNODATA_value -1\n1 2 3\n4 -1\n6\n"
)
HEIGHTS = [[1, 2, 3], [4, np.nan, 6]]


def zipped(path, **entries):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in entries.items():
            archive.writestr(name, text)
    return path


WRITERS = {
    "parquet": FRAME.to_parquet,
    "parquet with an index": FRAME.set_index("date").to_parquet,
    "parquet with a zone": FRAME.set_index("date").tz_localize("UTC").tz_convert("CET").to_parquet,
    "gzip": lambda path: path.write_bytes(gzip.compress(CSV.encode("utf-16"))),
    "zip": lambda path: zipped(path, **{"a/rain.csv": CSV, "__MACOSX/a/._rain.csv": ""}),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_another_format_is_no_change(table, tmp_path, write):
    write(tmp_path / "rain.dat")
    assert series(tmp_path / "rain.dat") == RAIN
    assert opened(tmp_path / "rain.dat").digest(3) == opened(table(CSV)).digest(3)


def test_a_workbook_with_a_title_and_several_sheets(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"note": ["Read me"]}).to_excel(book, sheet_name="Notes")
        FRAME.to_excel(book, sheet_name="2012", startrow=2, startcol=1, index=False)
        book.sheets["2012"]["A1"] = "Rain, by day"
    assert "with sheet. Choose from: 2012, Notes" in refusal(path)
    assert "Did you mean 'Notes'" in refusal(path, sheet="Note")
    assert series(path, sheet=2012) == series(path, sheet=2) == pytest.approx(RAIN)


def test_an_archive_of_several_files(tmp_path):
    path = zipped(tmp_path / "a.zip", readme="Hello", rain=CSV)
    assert "Name one with entry. Choose from: rain, readme" in refusal(path)
    assert series(path, entry="rain") == RAIN


@pytest.mark.parametrize("method", ["to_parquet", "to_excel"])
def test_a_graph_in_another_format(tmp_path, monkeypatch, method):
    monkeypatch.setenv("PREFECT_ENSEMBLE_GRAPH_CACHE", str(tmp_path / "cache"))
    edges = pd.DataFrame({"source": [0, 1], "target": [1, 2], "weight": [0.5, 2], "note": "x"})
    getattr(edges, method)(tmp_path / "edges.xlsx", index=False)
    graph = open_graph(tmp_path / "edges.xlsx", directed=True, ignore=["note"])
    assert [ends.tolist() for ends in graph.edges()] == [[0, 1], [1, 2]]
    assert (list(graph.edge_schema), graph.edge_features("weight").tolist()) == (
        ["weight"],
        [0.5, 2],
    )


def geotiff(path, *bands):
    place = rasterio.Affine(10, 0, 100, 0, -10, 220)
    layout = {"width": 3, "height": 2, "count": len(bands), "dtype": "int16", "compress": "lzw"}
    with rasterio.open(path, "w", "GTiff", nodata=-1, transform=place, **layout) as file:
        file.write(np.nan_to_num(bands, nan=-1).astype("int16"))
    return path


@pytest.fixture(params=["ascii", "tiff"])
def raster(request, table, tmp_path):
    return table(GRID) if request.param == "ascii" else geotiff(tmp_path / "a.tif", HEIGHTS)


def test_a_raster_has_its_gaps_and_the_centres_of_its_cells(raster):
    field = opened(raster, None, FIELD)
    np.testing.assert_array_equal(field.read({}, 0, 1)[0], HEIGHTS)
    labels = {dim: each.tolist() for dim, each in field.labels().items()}
    assert labels == {"y": [215, 205], "x": [105, 115, 125]}
    np.testing.assert_array_equal(series(raster, None, FIELD, reverse="y")[0], HEIGHTS[::-1])
    by_position = declared(np.ndarray, dims=("row", "column"))
    np.testing.assert_array_equal(series(raster, None, by_position)[0], HEIGHTS)


def test_a_band_is_selected(tmp_path):
    path = geotiff(tmp_path / "a.tif", np.zeros((2, 3)), HEIGHTS)
    assert "select: {band: 1}" in refusal(path, None, FIELD)
    np.testing.assert_array_equal(series(path, None, FIELD, select={"band": 2})[0], HEIGHTS)


def test_a_grid_that_is_cut_short(table):
    assert "has 5 values, but its header promises 2 rows of 3" in refusal(table(GRID[:-2]))


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"GRIB\0\0\0\x02", "GRIB"),
        (b"%PDF-1.7\n", "a PDF document"),
        (b'{"rain": [1, 2]}', "JSON"),
        (b"<!DOCTYPE html>\n<p>Not found", "HTML or XML"),
        (gzip.compress(b"CDF\x01\0\0"), "NetCDF"),
        (np.random.default_rng(0).bytes(2000), "in an unknown format"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_format_that_is_not_read_is_named(table, content, name):
    said = refusal(table(content))
    assert f"this is {name}" in said
    assert "damaged" not in said


@pytest.mark.parametrize(
    ("content", "module", "extra"),
    [
        (b"PAR1", "pyarrow.parquet", "parquet"),
        (b"\xd0\xcf\x11\xe0", "python_calamine", "excel"),
        (b"II*\0", "rasterio", "raster"),
    ],
)
def test_a_broken_file_and_a_missing_extra(table, monkeypatch, content, module, extra):
    assert "cannot be read" in refusal(table(content))
    monkeypatch.setitem(sys.modules, module, None)
    assert f"'{extra}' extra" in refusal(table(content))
