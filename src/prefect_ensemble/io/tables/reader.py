"""The one reader of tables: forcing, cases, observations, programs' results and graphs."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.missing import Marks, declared_marks
from prefect_ensemble.io.tables.cells import is_number, is_value
from prefect_ensemble.io.tables.layout import SAMPLED_ROWS, Layout, find_layout
from prefect_ensemble.io.tables.options import Purpose, TableFormat
from prefect_ensemble.io.tables.rows import COMMENT, Row, split_rows, without_remarks
from prefect_ensemble.io.tables.source import Source
from prefect_ensemble.io.tables.table import Table, column_of

MAX_TABLE_BYTES = 256 * 2**20
MAX_TABLE_ROWS = 10_000_000
MAX_TABLE_CELLS = 100_000_000
# Few enough cells to be gone before the garbage collector starts to walk them.
_BLOCK_BYTES = 2**13
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_ZERO_PADDED = re.compile(r"0(?<!\d0)\d")
# Whatever takes more than cutting at the separator: quotes, comments, rules and odd spaces.
_SPECIAL = ('"', "#", "%", "//", "---", "===", "___", "***", "+++", "```", "\xa0", "\u202f")


class Block(NamedTuple):
    cells: NDArray[Any]
    lines: NDArray[np.int64]
    share_read: float


@dataclass(frozen=True)
class TableFile:
    """A table whose layout is known. The caller names the file in errors."""

    source: Source
    purpose: Purpose
    layout: Layout
    marks: Marks
    """Those that the user lists, and those that the lines above the table declare."""

    @classmethod
    def open(cls, source: Source, purpose: Purpose) -> "TableFile":
        source.require_table()
        form = source.form
        if source.is_typed:
            has_header = True if source.format == "Parquet" else form.header
            form = form.model_copy(update={"separator": ",", "header": has_header})
        count = SAMPLED_ROWS + (form.skip if isinstance(form.skip, int) else 0)
        with source.lines() as (lines, _):
            sample = [purpose.rewrite(line) for line in itertools.islice(lines, count)]
        layout = find_layout(sample, form, purpose)
        with replace(source, form=form.model_copy(update={"skip": 0})).lines() as (lines, _):
            above = list(itertools.islice(lines, layout.first_line - 1))
        declared = declared_marks(above)
        # A mark that is declared as -999.000 shows that 1.500 is not 1500.
        if not form.decimal and any(f"{mark:.3f}" in line for mark in declared for line in above):
            source = replace(source, form=source.form.model_copy(update={"decimal": "."}))
        marks = Marks(() if form.trusts_numbers else (*form.missing_numbers, *declared))
        return cls(source, purpose, layout, marks)

    def blocks(self, size: int, compact: bool = False) -> Iterator[Block]:
        """The rows of data, about `size` bytes of text at a time.

        A `compact` block can be saved as it is: integers if it holds nothing else, or else text
        of a fixed width.
        """
        sample = self.layout.sample
        line_bytes = sum(len(cell) + 1 for row in sample for cell in row.cells) / max(
            len(sample), 1
        )
        count, number = int(size / max(line_bytes, 1)) + 1, self.layout.first_line
        with self.source.lines() as (lines, share_read):
            rest = itertools.islice(lines, number - 1, None)
            while batch := list(itertools.islice(rest, count)):
                text = "".join(batch)
                # A quoted cell may go on in the next line.
                if text.count('"') % 2:
                    for line in itertools.islice(rest, SAMPLED_ROWS):
                        batch.append(line)
                        if line.count('"') % 2:
                            break
                    text = "".join(batch)
                cells, numbers = self._cut(text, batch, number, compact)
                number += len(batch)
                if len(cells):
                    yield Block(cells, numbers, share_read())

    def _cut(
        self, text: str, lines: list[str], first: int, compact: bool
    ) -> tuple[NDArray[Any], NDArray[np.int64]]:
        if "\0" in text:
            raise InputError(
                f"line {first + text.count(chr(10), 0, text.index(chr(0)))} holds a NUL byte, so "
                "it is not text. Remove the damaged part, or give the encoding."
            )
        tidy = self.purpose.rewrite(text.replace("\x1a", "").replace("\N{BYTE ORDER MARK}", ""))
        tidy = without_remarks(tidy) if self.purpose.strict else tidy
        if tidy != text:
            lines = [f"{line}\n" for line in tidy.removesuffix("\n").split("\n")]
        dtype = str if compact else np.dtypes.StringDType()
        cells = self._integers(tidy, lines) if compact else None
        cells = self._plain(tidy, lines, dtype) if cells is None else cells
        if cells is not None:
            return cells, np.arange(first, first + len(lines))
        rows = list(
            self._data(split_rows(lines, self.layout.separator, self.purpose.strict, first))
        )
        return np.array([row.cells for row in rows], dtype), np.array([row.line for row in rows])

    @property
    def _delimiter(self) -> str | None:
        return None if self.layout.separator == " " else self.layout.separator

    def _integers(self, text: str, lines: list[str]) -> NDArray[Any] | None:
        """The usual edge list, ten times faster than cutting lines in Python."""
        if text.strip() and not ("." in text or _ZERO_PADDED.search(text)):
            with contextlib.suppress(ValueError):
                cells = np.loadtxt(lines, np.int64, None, self._delimiter, ndmin=2)
                return cells if cells.shape[1] == len(self.layout.names) else None
        return None

    def _plain(self, text: str, lines: list[str], dtype: Any) -> NDArray[Any] | None:
        """Lines that are all full rows of data need no look at each cell."""
        if any(mark in text for mark in _SPECIAL):
            return None
        delimiter, names = self._delimiter, self.layout.names
        rows = [line.split(delimiter) for line in lines]
        if set(map(len, rows)) != {len(names)}:
            return None
        cells = np.strings.strip(np.array(rows, dtype))
        starts = ["", *(heading[0] for heading in self.layout.headings)]
        return None if any((cells[:, 0] == start).any() for start in starts) else cells

    def _data(self, rows: Iterable[Row]) -> Iterator[Row]:
        separator, names, strict = self.layout.separator, self.layout.names, self.purpose.strict
        width = len(names)
        for row in rows:
            line, cells, written = row
            if cells in self.layout.headings or (not strict and self._is_comment(cells)):
                continue
            if len(cells) > width:
                raise InputError(
                    f"line {line} has {len(cells)} cells, but the table has {width} columns. Name "
                    "every column (in R, write with row.names = FALSE), and put quotes around a "
                    f"cell that holds {separator!r}. Or name the columns with columns, or pass "
                    "over the line with skip."
                )
            if written < width and (strict or (separator == " " and written > 1)):
                raise InputError(
                    f"line {line} has {written} cells for {width} columns. It may be cut short, or "
                    "two numbers may have run together. Write NA in an empty cell, put quotes "
                    "around a name that holds a space, and start a line that is no data with #."
                )
            cells += [""] * (width - len(cells))
            yield row

    def _is_comment(self, cells: list[str]) -> bool:
        mark = COMMENT.match(cells[0])
        if mark is None:
            return False
        # In a full row that starts with text, #3 or #ff0000 is data.
        is_short = len(cells) < len(self.layout.names)
        return mark[0] != "#" or is_short or 0 in self.layout.value_columns


def whole_source(path: Path, form: TableFormat) -> Source:
    """A file that is to be held in memory."""
    return Source.of(path, form, MAX_TABLE_BYTES)


def read_table(source: Source, purpose: Purpose, most_rows: int = MAX_TABLE_ROWS) -> Table:
    """A whole table, in memory. The caller names the file in errors."""
    file = TableFile.open(source, purpose)
    names = file.layout.names
    if not names:
        raise InputError("the file is empty. Give it a header and rows of data.")
    most_rows = min(most_rows, MAX_TABLE_CELLS // len(names))
    too_long = InputError(
        f"the table has more than {most_rows:,} rows, which is the limit. Split it, or shorten it."
    )
    if not source.is_typed and _has_more_rows_than(source, most_rows + SAMPLED_ROWS):
        raise too_long
    blocks, count = [], 0
    for block in file.blocks(_BLOCK_BYTES):
        blocks.append(block)
        if (count := count + len(block.lines)) > most_rows:
            raise too_long
    if not blocks:
        raise InputError("the table has no rows of data. Add some below the header.")
    cells = np.concatenate([block.cells for block in blocks])
    ignored = [column_of(names, name) for name in source.form.ignore]
    cells[:, ignored] = ""
    for word in source.form.missing or ():
        if isinstance(word, str):
            cells[cells == word] = ""
    names = ["" if at in ignored else name for at, name in enumerate(names)]
    lines = np.concatenate([block.lines for block in blocks])
    table = Table(names, cells, lines, file.layout.separator, file.source, file.marks, cells)
    if not file.purpose.strict and source.format != "Parquet" and _ends_in_summary(table):
        return table.take(slice(-1))
    return table


def _has_more_rows_than(source: Source, count: int) -> bool:
    """A quick count of the lines that are neither blank nor comments."""
    with source.lines() as (lines, _):
        rows = (line for line in lines if line.strip(",;\t \n") and line[0] != "#")
        return next(itertools.islice(rows, count, None), None) is not None


def _ends_in_summary(table: Table) -> bool:
    """Whether the last row is a spreadsheet's total, rather than a case that is called Total."""
    last = table.cells[-1].tolist()
    words = [column for column, cell in enumerate(last) if _SUMMARY.fullmatch(cell)]
    if not words or len(table.lines) < 2:
        return False
    if is_value(table.cells[-2, words[0]]):
        return True
    if len(table.lines) < 3:
        return False
    columns = [table.numbers(i) for i, cell in enumerate(last) if is_number(cell)]
    return bool(columns) and all(np.isclose(np.nansum(each[:-1]), each[-1]) for each in columns)
