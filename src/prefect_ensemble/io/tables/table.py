"""One reader for every table that people save: forcing, cases and observations."""

import contextlib
import itertools
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.tables import cells as cell_forms
from prefect_ensemble.io.tables.layout import SAMPLED_ROWS, decode, find_layout
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.study.section import Section

MAX_TABLE_BYTES = 256 * 2**20
MAX_TABLE_ROWS = 10_000_000
MAX_TABLE_CELLS = 100_000_000
# Few enough to be gone before the garbage collector starts to walk them.
_CELLS_AT_ONCE = 1000
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


class TableFormat(Section):
    """What a table cannot always say for itself. Each is detected where it is not given."""

    separator: str | None = Field(default=None, min_length=1, max_length=1, pattern=r'[^"\r\n]')
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    dayfirst: bool | None = Field(default=None, description="Whether 01/02/2012 is in February.")
    date_format: str | None = Field(
        default=None, description="Such as %Y%j, or days since 1899-12-30."
    )


@dataclass(frozen=True)
class Table:
    """Cells as they were typed. A column is interpreted only when it is asked for."""

    names: Sequence[str]
    """The header; every name is empty for a bare grid of numbers."""
    cells: NDArray[Any]
    lines: NDArray[np.int64]
    """The line of the file on which each row starts."""
    separator: str
    form: TableFormat

    def find(self, name: str) -> int | None:
        """The column of this name; failing that, without regard to units, then to case."""
        for simplify in SPELLINGS:
            found = [i for i, header in enumerate(self.names) if simplify(header) == simplify(name)]
            if len(found) > 1:
                which = " and ".join(f"{i + 1} ('{self.names[i]}')" for i in found[:2])
                raise InputError(f"'{name}' could be either of the columns {which}. Rename one.")
            if found:
                return found[0]
        return None

    def column(self, name: str) -> int:
        found = self.find(name)
        if found is None:
            if not any(self.names):
                raise InputError(f"there is no header, so no column '{name}'. Add a row of names.")
            names = [cell_forms.split_units(header)[0] for header in self.names if header]
            raise InputError(f"there is no column '{name}'. {suggest(name, names)}")
        return found

    def text(self, column: int) -> NDArray[np.object_]:
        return self.cells[:, column].astype(object)

    def holds_numbers(self, column: int) -> bool:
        """Whether most of the column is numbers, so that any other cell is a mistake."""
        cells = self.cells[:SAMPLED_ROWS, column].tolist()
        votes = [cell_forms.is_number(cell) for cell in cells if not cell_forms.is_missing(cell)]
        return 2 * sum(votes) > len(votes)

    def numbers(self, column: int) -> NDArray[Any]:
        """Integers if every cell is one, and else floats, with NaN for what is missing."""
        cells = self.cells[:, column]
        with contextlib.suppress(ValueError, OverflowError):
            return cells.astype(np.int64)
        decimal = self._decimal_mark(column)
        if decimal == ".":
            with contextlib.suppress(ValueError):
                return np.where(cells == "", "nan", cells).astype(np.float64)
        read: dict[str, float] = {}
        typed = cells.tolist()
        for cell in dict.fromkeys(typed):
            try:
                missing = cell_forms.is_missing(cell)
                read[cell] = np.nan if missing else float(cell_forms.read_number(cell, decimal))
            except (ValueError, OverflowError):
                mark = "point" if decimal == "." else "comma"
                raise InputError(
                    f"{self.place(typed.index(cell), column)}: {cell!r:.60} is not a number with "
                    f"a decimal {mark}. Correct it."
                ) from None
        return np.array([read[cell] for cell in typed])

    def place(self, row: int, column: int) -> str:
        name = f"'{self.names[column]}'" if self.names[column] else column + 1
        return f"line {self.lines[row]}, column {name}"

    def _decimal_mark(self, column: int) -> str:
        cells = self.cells[:, column]
        mark = self.form.decimal or cell_forms.decimal_mark(cells)
        # In a file separated by commas, a comma in some other cell is no sign of decimal commas.
        mark = mark or cell_forms.decimal_mark(
            cell for cell in self.cells[:SAMPLED_ROWS].flat if self.separator not in cell
        )
        if mark:
            return mark
        for row, cell in enumerate(cells):
            # Semicolons are the habit of countries where 1.234 is a whole number.
            if ("," in cell or self.separator == ";") and cell_forms.has_either_mark(cell):
                raise InputError(
                    f"{self.place(row, column)}: '{cell}' could be {cell.replace(',', '.')} or "
                    f"{re.sub('[.,]', '', cell)}. Write it without a thousands mark or with a "
                    'fourth decimal; beside file, you can also give decimal: "," or decimal: ".".'
                )
        return "."


SPELLINGS = (
    str.strip,
    lambda header: cell_forms.split_units(header)[0],
    cell_forms.loosely,
    cell_forms.bare_name,
)


def read_table(
    path: Path,
    expected: Collection[str] = (),
    form: TableFormat | None = None,
    most_rows: int = MAX_TABLE_ROWS,
    as_text: Collection[str] = (),
) -> Table:
    """Read a text table. The caller names the file in errors, with `under`.

    The header is the row that holds most of the `expected` names. In a column named in `as_text`
    a word such as m is data, and never the sign of a row of units.
    """
    form = form or TableFormat()
    text = decode(_content(path), form.encoding)
    layout = find_layout(text, form.separator, expected, as_text)
    most_rows = min(most_rows, MAX_TABLE_CELLS // layout.width)
    too_long = InputError(
        f"the table has more than {most_rows:,} rows, which is the limit. Split it, or shorten it."
    )
    if text.has_more_rows_than(most_rows + SAMPLED_ROWS):
        raise too_long
    rows = layout.data_rows(text)
    cells, lines, count = [], [], 0
    while batch := list(itertools.islice(rows, _CELLS_AT_ONCE // layout.width + 1)):
        cells.append(np.array([row.cells for row in batch], dtype=np.dtypes.StringDType()))
        lines.append(np.array([row.line for row in batch]))
        if (count := count + len(batch)) > most_rows:
            raise too_long
    if not cells:
        raise InputError("the table has no rows of data. Add some below the header.")
    names = layout.header.cells if layout.header else [""] * layout.width
    table = Table(names, np.concatenate(cells), np.concatenate(lines), layout.separator, form)
    if _ends_in_summary(table):
        return replace(table, cells=table.cells[:-1], lines=table.lines[:-1])
    return table


def accepts_missing(variable: Variable) -> bool:
    """A model says that it can do without a value by making NaN the default."""
    return isinstance(variable.default, float) and math.isnan(variable.default)


def _content(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise InputError("this is not a file. Give the path of a table.")
        if (size := path.stat().st_size) > MAX_TABLE_BYTES:
            raise InputError(
                f"the table has {size / 2**20:,.0f} MiB, and the limit is "
                f"{MAX_TABLE_BYTES // 2**20} MiB. Split it, or save it as NetCDF or Zarr."
            )
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}). Check the path.") from None


def _ends_in_summary(table: Table) -> bool:
    """Whether the last row is a spreadsheet's total, rather than a case that is called Total."""
    last = table.cells[-1].tolist()
    words = [column for column, cell in enumerate(last) if _SUMMARY.fullmatch(cell)]
    if not words or len(table.lines) < 2:
        return False
    if cell_forms.is_value(table.cells[-2, words[0]]):
        return True
    if len(table.lines) < 3:
        return False
    columns = [table.numbers(i) for i, cell in enumerate(last) if cell_forms.is_number(cell)]
    return bool(columns) and all(np.isclose(np.nansum(each[:-1]), each[-1]) for each in columns)
