"""The one reader of tables: forcing, cases, observations, programs' results and graphs."""

import contextlib
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.missing import MissingMarks, declared_marks
from prefect_ensemble.io.tables.cells import is_missing, is_number, is_value
from prefect_ensemble.io.tables.layout import SAMPLED_ROWS, Layout, find_layout
from prefect_ensemble.io.tables.limits import (
    MAX_LINE_LENGTH,
    MAX_TABLE_BYTES,
    MAX_TABLE_ROWS,
    SPLIT_IT,
    require_size,
)
from prefect_ensemble.io.tables.notes import count_rows_alike, first_note
from prefect_ensemble.io.tables.options import TableFormat, TableHints
from prefect_ensemble.io.tables.rows import COMMENT, Row, split_rows, without_remarks
from prefect_ensemble.io.tables.source import TableSource
from prefect_ensemble.io.tables.table import Table

# Few enough cells to be gone before the garbage collector starts to walk them.
_BLOCK_BYTES = 2**13
_LAST_LINES = 300
_SAMPLED_CHARACTERS = 2**21
_FOOTNOTE = re.compile(r"(?<!\S)[(\"']?([*#])[)\"']?(?:[,.;:]|\s|$)")
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_ZERO_PADDED = re.compile(r"0(?<!\d0)\d")
# Whatever takes more than cutting at the separator: quotes, comments, rules and odd spaces.
_SPECIAL = ('"', "#", "%", "//", "---", "===", "___", "*", "+++", "```", "\xa0", "\u202f")


class RowBlock(NamedTuple):
    cells: NDArray[Any]
    lines: NDArray[np.int64]
    share_read: float


class LineScan(NamedTuple):
    """What one quick pass over a file's lines shows."""

    rows: int = 0
    """The lines that are neither blank nor comments."""
    tail: Sequence[str] = ()
    """The last lines."""
    before_tail: int = 0


@dataclass(frozen=True)
class TableFile:
    """A table whose layout is known. The caller names the file in errors."""

    source: TableSource
    hints: TableHints
    layout: Layout
    marks: MissingMarks
    """Those that the user lists, and those that the lines above the table declare."""
    above: Sequence[str] = ()
    """The lines before the first row of data, skipped ones included."""

    @classmethod
    def open(
        cls, source: TableSource, hints: TableHints, scan: LineScan | None = None
    ) -> "TableFile":
        """Find a table's layout, and the marks of its missing values.

        Notes below the table are passed over if there is a `scan` to find them in.
        """
        source.require_table()
        form = source.form
        if source.is_typed:
            has_header = True if source.format == "Parquet" else form.header
            form = form.model_copy(update={"separator": ",", "header": has_header})
        sample = _sample(source, hints)
        layout = _layout_above_notes(sample, scan, form, hints) if scan else None
        layout = layout or find_layout(sample, form, hints)
        with replace(source, form=form.model_copy(update={"skip": 0})).lines() as (lines, _):
            above = list(itertools.islice(lines, layout.first_line - 1))
        declared = declared_marks(above)
        # A mark that is declared as -999.000 shows that 1.500 is not 1500.
        if not form.decimal and any(f"{mark:.3f}" in line for mark in declared for line in above):
            source = replace(source, form=source.form.model_copy(update={"decimal": "."}))
        marks = MissingMarks(() if form.trusts_numbers else (*form.missing_numbers, *declared))
        return cls(source, hints, layout, marks, above)

    def blocks(self, size: int, compact: bool = False) -> Iterator[RowBlock]:
        """Yield the rows of data, about `size` bytes of text at a time.

        A `compact` block can be saved as it is: integers if it holds nothing else, or else text
        of a fixed width.
        """
        sample = self.layout.sample
        line_bytes = sum(len(cell) + 1 for row in sample for cell in row.cells) / max(
            len(sample), 1
        )
        count, number = int(size / max(line_bytes, 1)) + 1, self.layout.first_line
        with self.source.lines() as (lines, share_read):
            rest = itertools.islice(lines, number - 1, self.layout.last_line)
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
                    yield RowBlock(cells, numbers, share_read())

    def _cut(
        self, text: str, lines: list[str], first: int, compact: bool
    ) -> tuple[NDArray[Any], NDArray[np.int64]]:
        if "\0" in text:
            raise InputError(
                f"line {first + text.count(chr(10), 0, text.index(chr(0)))} holds a NUL byte, so "
                "it is not text. Remove the damaged part, or give the encoding."
            )
        tidy = self.hints.rewrite(text.replace("\x1a", "").replace("\N{BYTE ORDER MARK}", ""))
        tidy = without_remarks(tidy) if self.hints.strict else tidy
        if tidy != text:
            lines = [f"{line}\n" for line in tidy.removesuffix("\n").split("\n")]
        dtype = str if compact else np.dtypes.StringDType()
        cells = self._integers(tidy, lines) if compact else None
        cells = self._plain(tidy, lines, dtype) if cells is None else cells
        if cells is not None:
            return cells, np.arange(first, first + len(lines))
        rows = list(self._data(split_rows(lines, self.layout.separator, self.hints.strict, first)))
        return np.array([row.cells for row in rows], dtype), np.array([row.line for row in rows])

    @property
    def _delimiter(self) -> str | None:
        return None if self.layout.separator == " " else self.layout.separator

    def _integers(self, text: str, lines: list[str]) -> NDArray[Any] | None:
        """Read lines of integers alone, as in most edge lists, ten times faster than `_plain`."""
        if text.strip() and not ("." in text or _ZERO_PADDED.search(text)):
            with contextlib.suppress(ValueError):
                cells = np.loadtxt(lines, np.int64, None, self._delimiter, ndmin=2)
                return cells if cells.shape[1] == len(self.layout.names) else None
        return None

    def _plain(self, text: str, lines: list[str], dtype: Any) -> NDArray[Any] | None:
        """Cut lines at the separator alone. Returns None unless all are full rows of data."""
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
        separator, names, strict = self.layout.separator, self.layout.names, self.hints.strict
        width = len(names)
        for row in rows:
            line, cells, written = row
            if cells in self.layout.headings or (not strict and self._is_comment(cells)):
                continue
            if len(cells) > width:
                if not self._ends_in_remark(cells):
                    raise InputError(
                        f"line {line} has {len(cells)} cells, but the table has {width} columns. "
                        + self._remedy_for_long_row()
                    )
                del cells[width:]
            if written < width and (strict or (separator == " " and written > 1)):
                is_first = line == self.layout.first_line and not self.layout.headings
                raise InputError(
                    f"line {line} has {written} cells for {width} columns. It may be cut short, or "
                    "two numbers may have run together. Write NA in an empty cell, put quotes "
                    "around a name that holds a space, and start a line that is no data with #."
                    + (f" If the table begins below this line, add skip: {line}." * is_first)
                )
            cells += [""] * (width - len(cells))
            yield row

    @functools.cached_property
    def _full_rows(self) -> list[list[str]]:
        """The sampled rows of data that have no more cells than the table has columns."""
        first, width = self.layout.first_line, len(self.layout.names)
        rows = (row for row in self.layout.sample if row.line >= first)
        return [row.cells for row in rows if len(row.cells) <= width <= row.written]

    def _ends_in_remark(self, cells: list[str]) -> bool:
        """Whether words follow a full row's last number. Other rows must do without them."""
        if self.hints.strict or not self._full_rows:
            return False
        width = len(self.layout.names)
        lasts = [cell for row in (cells, self._full_rows[0]) for cell in row[width - 1 : width]]
        values = [cells[at] for at in self.layout.value_columns if at < width]
        is_in_place = all(
            is_value(cell.rstrip("*#")) or is_missing(cell) for cell in (*lasts, *values)
        )
        remark = next(filter(None, cells[width:]))
        return is_in_place and not (is_value(remark) or is_missing(remark))

    def _remedy_for_long_row(self) -> str:
        if self._full_rows:
            return (
                f"Put quotes around a cell that holds {self.layout.separator!r}, or start the line "
                "with # if it is no data."
            )
        return (
            "Name every column (in R, write with row.names = FALSE). Or add skip: "
            f"{self.layout.first_line - 1} and header: false, and give the columns by number."
        )

    def _is_comment(self, cells: list[str]) -> bool:
        mark = COMMENT.match(cells[0])
        if mark is None:
            return False
        # In a full row that starts with text, #3 or #ff0000 is data.
        is_short = len(cells) < len(self.layout.names)
        if mark[0].startswith("*"):
            # Stars also flag a row, or stand for a number that was too wide.
            is_flag = not cells[0].strip("*") and 2 * sum(map(is_value, cells)) >= len(cells)
            is_flag &= len(cells) >= len(self.layout.names)
            return not is_flag and (is_short or " " in mark[0] or 0 in self.layout.value_columns)
        return mark[0] != "#" or is_short or 0 in self.layout.value_columns


def whole_source(path: Path, form: TableFormat) -> TableSource:
    """Open a file that is to be held in memory, and so has a limit on its size."""
    return TableSource.of(path, form, MAX_TABLE_BYTES)


def read_table(source: TableSource, hints: TableHints, most_rows: int = MAX_TABLE_ROWS) -> Table:
    """Read a whole table into memory. The caller names the file in errors."""
    source.require_table()
    # Parquet has been checked by its own description, and holds nothing but the table.
    scan = LineScan() if source.format == "Parquet" else _scan_lines(source, most_rows)
    file = TableFile.open(source, hints, None if hints.strict else scan)
    layout = file.layout
    if not layout.names:
        raise InputError("the file is empty. Give it a header and rows of data.")
    notes = scan.tail[layout.last_line - scan.before_tail :] if layout.last_line else []
    require_size(scan.rows - _count_rows([*file.above, *notes]), len(layout.names), most_rows)
    blocks, count = [], 0
    for block in file.blocks(_BLOCK_BYTES):
        blocks.append(block)
        require_size(count := count + len(block.lines), len(layout.names), most_rows)
    if not blocks:
        raise InputError("the table has no rows of data. Add some below the header.")
    cells = np.concatenate([block.cells for block in blocks])
    if not hints.strict:
        last_comments = (line for line in scan.tail if line.startswith("*"))
        _drop_footnote_marks(cells, file.above, [*notes, *last_comments])
    lines = np.concatenate([block.lines for block in blocks])
    heading_lines = (row.line for row in layout.sample if row.cells in layout.headings)
    above = file.above[: next(heading_lines, layout.first_line) - 1]
    table = Table(
        layout.names,
        cells,
        lines,
        layout.separator,
        file.source,
        file.marks,
        cells,
        above,
        layout.headings,
    ).without_unwanted()
    if not hints.strict and source.format != "Parquet" and _ends_in_summary(table):
        return table.take(slice(-1))
    return table


def _scan_lines(source: TableSource, most_rows: int) -> LineScan:
    rows = count = 0
    tail: list[str] = []
    with source.lines() as (lines, _):
        while batch := list(itertools.islice(lines, 2**14)):
            if (length := max(map(len, batch))) > MAX_LINE_LENGTH:
                raise InputError(
                    f"a line has {length:,} characters, and the limit is {MAX_LINE_LENGTH:,}. "
                    + SPLIT_IT
                )
            rows, count = rows + _count_rows(batch), count + len(batch)
            tail = (tail + batch)[-_LAST_LINES:]
            require_size(rows - SAMPLED_ROWS - _LAST_LINES, 1, most_rows)
    return LineScan(rows, tail, count - len(tail))


def _count_rows(lines: Iterable[str]) -> int:
    return sum(1 for line in lines if line.strip(',;"\t \n') and line[0] != "#")


def _sample(source: TableSource, hints: TableHints) -> list[str]:
    """Read the first lines, or only a few of them if they are very long."""
    skipped = source.form.skip if isinstance(source.form.skip, int) else 0
    sample, size = [], 0
    with source.lines() as (lines, _):
        for line in itertools.islice(lines, SAMPLED_ROWS + skipped):
            sample.append(hints.rewrite(line))
            if (size := size + len(line)) > _SAMPLED_CHARACTERS and len(sample) > skipped + 3:
                break
    return sample


def _layout_above_notes(
    sample: list[str], scan: LineScan, form: TableFormat, hints: TableHints
) -> Layout | None:
    """Find the layout of a table that notes follow, or return None if none do."""
    alike = count_rows_alike(scan.tail)
    if not _count_rows(scan.tail[alike:]):
        return None
    end = scan.before_tail + alike
    try:
        layout = find_layout(sample[:end], form, hints)
    except InputError:
        return None
    first = first_note(scan.tail[alike:], layout)
    return None if first is None else replace(layout, last_line=end + first)


def _drop_footnote_marks(cells: NDArray[Any], above: Sequence[str], notes: Sequence[str]) -> None:
    """Read 41.0* as 41.0, if a line around the table explains the mark."""
    prose = [*(line.lstrip("#* \t") if line[:2] != "* " else line for line in above), *notes]
    marks = {mark for line in prose for mark in _FOOTNOTE.findall(line[:500])}
    for mark in marks | {"*" for line in notes if line.startswith("*")}:
        for place in zip(*np.nonzero(np.strings.endswith(cells, mark)), strict=True):
            if is_number(number := cells[place].rstrip(mark + " ")):
                cells[place] = number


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
