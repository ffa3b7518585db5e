"""A table in memory, and the ways to ask for its columns."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.missing import MissingMarks
from prefect_ensemble.io.tables.cells import SPELLINGS, is_missing, is_number, split_units
from prefect_ensemble.io.tables.layout import SAMPLED_ROWS
from prefect_ensemble.io.tables.numbers import (
    CellError,
    decimal_mark,
    read_numbers,
    usual_decimal_mark,
)
from prefect_ensemble.io.tables.options import TableFormat
from prefect_ensemble.io.tables.source import TableSource
from prefect_ensemble.io.wording import as_yaml


@dataclass(frozen=True)
class Table:
    """A table's cells as they were typed. A column is interpreted only when it is asked for."""

    names: Sequence[str]
    """The header; every name is empty for a bare grid of numbers."""
    cells: NDArray[Any]
    lines: NDArray[np.int64]
    """The line of the file on which each row starts."""
    separator: str
    source: TableSource
    marks: MissingMarks
    every_row: NDArray[Any]
    """Rows that were not selected still show how the file spells its numbers and dates."""
    above: Sequence[str] = ()
    """The lines before the header."""
    headings: Sequence[Sequence[str]] = ()
    """The header and the rows of units, as the file has them."""

    @property
    def form(self) -> TableFormat:
        return self.source.form

    def take(self, rows: Any) -> "Table":
        return replace(self, cells=self.cells[rows], lines=self.lines[rows])

    def without_unwanted(self) -> "Table":
        """Empty the columns that the user ignores, and the cells that they call missing."""
        ignored = [column_of(self.names, name) for name in self.form.ignore]
        self.cells[:, ignored] = ""
        for word in self.form.missing or ():
            if isinstance(word, str):
                self.cells[self.cells == word] = ""
        names = ["" if at in ignored else name for at, name in enumerate(self.names)]
        return replace(self, names=names)

    def find(self, name: str) -> int | None:
        return find_column(self.names, name)

    def column(self, name: str) -> int:
        try:
            return column_of(self.names, name)
        except InputError as error:
            if self.source.encoding != "cp1252" or name.isascii():
                raise
            raise InputError(f"{error} If it is not in cp1252, give its encoding.") from None

    def first(self, column: int) -> str:
        """Give the first cell of a column that is not missing."""
        return next((cell for cell in self.cells[:, column] if not is_missing(cell)), "")

    def repeats(self, columns: Iterable[int]) -> bool:
        """Whether any two rows are alike in these columns."""
        cells = (self.cells[:, column].tolist() for column in columns)
        return len(set(zip(*cells, strict=True))) < len(self.lines)

    def text(self, column: int) -> NDArray[np.object_]:
        return self.cells[:, column].astype(object)

    def holds_numbers(self, column: int) -> bool:
        """Whether most of the column is numbers, so that any other cell is a mistake."""
        cells = self.cells[:SAMPLED_ROWS, column].tolist()
        votes = [is_number(cell) for cell in cells if not is_missing(cell)]
        return 2 * sum(votes) > len(votes)

    def numbers(self, column: int, decimal: str | None = None) -> NDArray[Any]:
        """Read integers if every cell is one, and else floats, with NaN for what is missing."""
        cells = self.cells[:, column]
        with contextlib.suppress(ValueError, OverflowError):
            return cells.astype(np.int64)
        try:
            return read_numbers(cells, decimal or self._decimal_mark(column))
        except CellError as error:
            row = cells.tolist().index(error.cell)
            raise InputError(f"{self.place(row, column)}: {error}") from None

    def values(self, column: int, decimal: str | None = None) -> NDArray[Any]:
        """Read a column's numbers, with NaN also for those that mark a missing value."""
        return self.marks.apply(self.numbers(column, decimal))

    def place(self, row: int, column: int) -> str:
        name = f"'{self.names[column]}'" if self.names[column] else column + 1
        return f"{self.source.row_word} {self.lines[row]}, column {name}"

    def key(self, column: int) -> str:
        """Write a column's name or number as a study would give it."""
        name = self.names[column]
        return as_yaml(name if name and list(self.names).count(name) == 1 else column + 1)

    def _decimal_mark(self, column: int) -> str:
        cells = self.cells[:, column]
        mark = self.form.decimal or decimal_mark(cells) or decimal_mark(self.every_row[:, column])
        # In a file separated by commas, a comma in some other cell is no sign of decimal commas.
        others = (cell for cell in self.every_row[:SAMPLED_ROWS].flat if self.separator not in cell)
        return mark or decimal_mark(others) or usual_decimal_mark(cells, self.separator)


def find_column(names: Sequence[str], name: str) -> int | None:
    """Find a column by its exact name, or else without regard to units, and then to case."""
    for simplify in SPELLINGS:
        found = [at for at, header in enumerate(names) if simplify(header) == simplify(name)]
        if len(found) > 1:
            which = " and ".join(f"{at + 1} ('{names[at]}')" for at in found[:2])
            raise InputError(
                f"'{name}' could be either of the columns {which}. Give its number, or rename one."
            )
        if found:
            return found[0]
    return None


def column_of(names: Sequence[str], name: str) -> int:
    """Find a column by its name, or else by its number counted from 1, or refuse."""
    found = find_column(names, name)
    if found is not None:
        return found
    if name.isdecimal() and 1 <= int(name) <= len(names):
        return int(name) - 1
    if not any(names):
        raise InputError(
            f"there is no header with one name for each column, so no column '{name}'. Give its "
            f"number, from 1 to {len(names)}, or name them all with columns: [...]."
        )
    known = [split_units(header)[0] for header in names if header]
    raise InputError(f"there is no column '{name}'. {suggest(name, known)}")
