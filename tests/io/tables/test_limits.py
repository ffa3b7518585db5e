"""Small files that would expand to gigabytes are refused while they are still small."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.tables import limits
from prefect_ensemble.io.tables.options import TableFormat, TableHints
from prefect_ensemble.io.tables.reader import TableFile, read_table, whole_source


def read(path, **options):
    return read_table(whole_source(path, TableFormat(**options)), TableHints())


def test_text_that_unpacks_too_far(tmp_path):
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(b"1," * 2**19) * 12)
    with pytest.raises(InputError, match="more than 250 times"):
        read(path)


def test_a_line_that_is_too_long(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b\n" + "1," * limits.MAX_LINE_LENGTH)
    with pytest.raises(InputError, match="a line has 4,194,304 characters"):
        read(path)


def test_too_many_cells_are_refused_as_cells_before_any_is_read(tmp_path, monkeypatch):
    (path := tmp_path / "a.csv").write_text("A title\n\na,b\n" + "1,2\n" * 5 + "\nSome notes\n")
    monkeypatch.setattr(limits, "MAX_TABLE_CELLS", 10)
    assert read(path).cells.shape == (5, 2)
    monkeypatch.setattr(limits, "MAX_TABLE_CELLS", 9)
    monkeypatch.delattr(TableFile, "blocks")
    with pytest.raises(InputError, match="5 rows of 2 columns, and the limit is 9 cells"):
        read(path)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (lambda: pa.nulls(limits.MAX_TABLE_ROWS + 1, pa.int8()), "more than 10,000,000 rows"),
        (lambda: pa.nulls(5_000_000, pa.int8()), "more than 250 times"),
        (lambda: pa.DictionaryArray.from_arrays(np.zeros(9000, "i4"), ["x" * 10**5]), "250 times"),
        (lambda: pa.ListArray.from_arrays([0, 5_000_000], np.zeros(5_000_000, "i1")), "250 times"),
    ],
    ids=["rows", "repeats", "a long text", "a long list"],
)
def test_parquet_that_expands_too_far(tmp_path, column, message):
    pq.write_table(pa.table({"a": column()}), path := tmp_path / "a.parquet", store_schema=False)
    with pytest.raises(InputError, match=message):
        read(path)


def test_a_stray_cell_in_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("Stray")):
        sheet.append(["a", "b"])
        sheet.append([1, 2])
        sheet["CU50000"].number_format = "0.0"
    book["Stray"]["CU50000"] = 1
    book.save(path := tmp_path / "a.xlsx")
    assert read(path, sheet="Sheet").cells.tolist() == [["1", "2"]]
    for sheet in ("Stray", None):
        with pytest.raises(InputError, match="reaches to row 50,000 and column 99"):
            read(path, sheet=sheet)


@pytest.mark.parametrize(("filled", "message"), [(False, "nearly empty"), (True, "250 times")])
def test_repeated_rows_in_an_opendocument_sheet(tmp_path, filled, message):
    cell = '<table:table-cell table:number-columns-repeated="99" office:value-type="float"/>'
    many = f'<table:table-row table:number-rows-repeated="50000">{cell * filled}</table:table-row>'
    with zipfile.ZipFile(path := tmp_path / "a.ods", "w") as archive:
        last = f"<table:table-row>{cell}</table:table-row>"
        archive.writestr("content.xml", f"<table:table>{many}{last}</table:table>")
    with pytest.raises(InputError, match=message):
        read(path)
