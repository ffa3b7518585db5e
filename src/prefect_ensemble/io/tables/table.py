"""A table in memory, and the ways to ask for its columns."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.tables.cells import SPELLINGS, is_missing, is_number, split_units
from prefect_ensemble.io.tables.layout import SAMPLED_ROWS
from prefect_ensemble.io.tables.numbers import (
    CellError,
    decimal_mark,
    read_numbers,
    usual_decimal_mark,
)
from prefect_ensemble.io.tables.options import TableFormat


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
            names = [split_units(header)[0] for header in self.names if header]
            raise InputError(f"there is no column '{name}'. {suggest(name, names)}")
        return found

    def text(self, column: int) -> NDArray[np.object_]:
        return self.cells[:, column].astype(object)

    def holds_numbers(self, column: int) -> bool:
        """Whether most of the column is numbers, so that any other cell is a mistake."""
        cells = self.cells[:SAMPLED_ROWS, column].tolist()
        votes = [is_number(cell) for cell in cells if not is_missing(cell)]
        return 2 * sum(votes) > len(votes)

    def numbers(self, column: int, decimal: str | None = None) -> NDArray[Any]:
        """Integers if every cell is one, and else floats, with NaN for what is missing."""
        cells = self.cells[:, column]
        with contextlib.suppress(ValueError, OverflowError):
            return cells.astype(np.int64)
        try:
            return read_numbers(cells, decimal or self._decimal_mark(cells))
        except CellError as error:
            row = cells.tolist().index(error.cell)
            raise InputError(f"{self.place(row, column)}: {error}") from None

    def place(self, row: int, column: int) -> str:
        name = f"'{self.names[column]}'" if self.names[column] else column + 1
        return f"line {self.lines[row]}, column {name}"

    def _decimal_mark(self, cells: NDArray[Any]) -> str:
        # In a file separated by commas, a comma in some other cell is no sign of decimal commas.
        others = (cell for cell in self.cells[:SAMPLED_ROWS].flat if self.separator not in cell)
        mark = self.form.decimal or decimal_mark(cells) or decimal_mark(others)
        return mark or usual_decimal_mark(cells, self.separator)
