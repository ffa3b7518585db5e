"""Parquet files and workbooks, as lines of CSV, so that every rule for tables holds for them."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from prefect_ensemble.errors import InputError, import_extra, suggest
from prefect_ensemble.io.tables.limits import require_expansion, require_size
from prefect_ensemble.io.tables.options import TableFormat

_ROWS_AT_ONCE = 8192


def parquet_lines(stream: IO[bytes], form: TableFormat) -> Iterator[str]:
    with _parquet() as parquet:
        file = parquet.ParquetFile(stream)
        yield from _lines([list(map(_heading, file.schema_arrow))])
        for batch in file.iter_batches(_ROWS_AT_ONCE):
            yield from _lines(zip(*(column.to_pylist() for column in batch.columns), strict=True))


def check_parquet(stream: IO[bytes], file_bytes: int) -> None:
    """Refuse a file that is too large to hold as a table, without expanding its values."""
    with _parquet() as parquet:
        import pyarrow.compute

        metadata = parquet.ParquetFile(stream).metadata
        require_size(metadata.num_rows, metadata.num_columns)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
        size = sum(max(2 * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks)
        require_expansion(size, file_bytes)
        # A dictionary holds a long text once, however many rows have it.
        texts = {
            chunk.path_in_schema
            for chunk in chunks
            if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page
        }
        file = parquet.ParquetFile(stream, read_dictionary=texts)
        flat = sorted(texts.intersection(file.schema_arrow.names))
        for batch in file.iter_batches(columns=flat) if flat else ():
            for column in (each for each in batch.columns if hasattr(each, "dictionary")):
                lengths = pyarrow.compute.binary_length(column.dictionary).take(column.indices)
                size += lengths.sum().as_py() or 0
            require_expansion(size, file_bytes)


@contextmanager
def _parquet() -> Iterator[Any]:
    parquet = import_extra("pyarrow.parquet", "parquet", "Reading Parquet")
    import pyarrow

    try:
        yield parquet
    except pyarrow.ArrowException as error:
        raise InputError(f"this Parquet file cannot be read ({error}). Write it again.") from None


def workbook_lines(stream: IO[bytes], form: TableFormat) -> Iterator[str]:
    calamine = import_extra("python_calamine", "excel", "Reading a workbook")
    try:
        book = calamine.CalamineWorkbook.from_filelike(stream)
        names, sheet = book.sheet_names, form.sheet
        if sheet is None:
            filled = [name for name in names if book.get_sheet_by_name(name).height] or names[:1]
            if len(filled) > 1:
                raise InputError(f"say which sheet to read, with sheet. {suggest('', filled)}")
            sheet = filled[0]
        elif sheet not in names:
            if not (sheet.isdecimal() and 1 <= int(sheet) <= len(names)):
                raise InputError(f"there is no sheet '{sheet}'. {suggest(sheet, names)}")
            sheet = names[int(sheet) - 1]
        rows = book.get_sheet_by_name(sheet).to_python(skip_empty_area=False)
    except calamine.CalamineError as error:
        raise InputError(f"this workbook cannot be read ({error}). Save it as .xlsx.") from None
    yield from _lines(map(_as_typed, row) for row in rows)


def _heading(field: Any) -> str:
    name = "" if field.name.startswith("__index_level_") else str(field.name)
    units = (field.metadata or {}).get(b"units")
    return f"{name} [{units.decode()}]" if units else name


def _as_typed(cell: Any) -> Any:
    """Turn 3.0 back into 3, since a workbook keeps every number as a float."""
    return (
        int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell
    )


def _lines(rows: Any) -> Iterator[str]:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(rows)
    text.seek(0)
    return text
