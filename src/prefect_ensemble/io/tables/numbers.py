"""Columns of text as numbers, with a decimal point or a decimal comma."""

import contextlib
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.numbers import parse_number
from prefect_ensemble.io.tables.cells import MISSING, is_number

_GROUPING_SPACE = re.compile(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d))")
_FULL_WIDTH = range(0xFF01, 0xFF5F)
_TO_ASCII = {code: code - 0xFEE0 for code in _FULL_WIDTH} | {ord("\N{MINUS SIGN}"): ord("-")}
_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_SPELLED_WITH = {
    decimal: re.compile(
        rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{decimal}]\d*)?(?:[eEdD][-+]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}


class CellError(InputError):
    """A cell is no number. The caller, which knows its line and column, adds those."""

    def __init__(self, message: str, cell: str = "") -> None:
        super().__init__(message)
        self.cell = cell


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Find the decimal mark from the first number that can be read in only one way."""
    for cell in cells:
        if ("." in cell or "," in cell) and is_number(cell):
            marks = [mark for mark, form in _SPELLED_WITH.items() if form.fullmatch(_compact(cell))]
            if len(marks) == 1:
                return marks[0]
    return None


def usual_decimal_mark(cells: Iterable[str], separator: str) -> str:
    """Choose a point where no cell shows the mark, but refuse a cell such as 1,234."""
    for cell in cells:
        # Semicolons are the habit of countries where 1.234 is a whole number.
        if ("," in cell or separator == ";") and _EITHER_MARK.fullmatch(_compact(cell)):
            raise CellError(
                f"'{cell}' could be {cell.replace(',', '.')} or {re.sub('[.,]', '', cell)}: the "
                'mark may be for decimals or thousands. Say which with decimal: "," or decimal: '
                '".", or write it with a fourth decimal or without the mark.',
                cell,
            )
    return "."


def read_numbers(cells: NDArray[Any], decimal: str) -> NDArray[Any]:
    """Read integers if every cell is one, and else floats, with NaN for what is missing."""
    with contextlib.suppress(ValueError, OverflowError):
        return cells.astype(np.int64)
    if decimal == ".":
        with contextlib.suppress(ValueError):
            return cells.astype(np.float64)
    cells = np.where(np.isin(np.strings.lower(cells), list(MISSING)), "nan", cells)
    if not (np.strings.find(cells, "," if decimal == "." else ".") >= 0).any():
        with contextlib.suppress(ValueError):
            return np.strings.replace(cells, ",", ".").astype(np.float64)
    typed = cells.tolist()
    read = {cell: _read_number(cell, decimal) for cell in dict.fromkeys(typed)}
    return np.array([read[cell] for cell in typed])


def _read_number(cell: str, decimal: str) -> float:
    text = _compact(cell)
    with contextlib.suppress(ValueError, OverflowError):
        if _SPELLED_WITH[decimal].fullmatch(text):
            text = text.replace("," if decimal == "." else ".", "").replace(decimal, ".")
            return float(parse_number(text))
        if decimal == "." or "." not in text:
            return float(parse_number(text))
    mark = "point" if decimal == "." else "comma"
    remedy = "Correct it" + ("" if re.search(r"\d", cell) else ", or list it under missing")
    raise CellError(f"{cell!r:.60} is not a number with a decimal {mark}. {remedy}.", cell)


def _compact(cell: str) -> str:
    return _GROUPING_SPACE.sub("", cell).translate(_TO_ASCII)
