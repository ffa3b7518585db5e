"""Lines of text, cut into rows of cells."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from prefect_ensemble.errors import InputError

COMMENT = re.compile(r"(?:#(?!N/A|[A-Z/0]+[!?])|//|%\s|\*+)[#\s]*")
# What a program means as a comment: a whole line, or the end of one, outside quotation marks.
_REMARK = re.compile(r'^[ \t]*(?:#|%|//).*|[ \t]#(?:[ \t][^"\n]*)?$', re.MULTILINE)
_RULE = re.compile(r"[-=_*+:` ]{3,}")
_END = "\x04"


class Row(NamedTuple):
    line: int
    cells: list[str]
    """Without padding, or empty cells at the end."""
    written: int
    """How many cells the line has, the empty ones included."""


def without_remarks(text: str) -> str:
    return _REMARK.sub("", text) if "#" in text or "%" in text or "//" in text else text


def split_rows(
    lines: Iterable[str], separator: str, strict: bool, first_line: int = 1
) -> Iterator[Row]:
    """Cut lines into cells, and yield the rows that are neither blank nor a drawn rule."""
    if separator == " ":
        lines = (line.replace("\t", " ").rstrip(" \n") + "\n" for line in lines)
    # A quote that is never closed swallows the rest of the file, and this last line with it.
    reader = csv.reader(itertools.chain(lines, [_END]), delimiter=separator, skipinitialspace=True)
    line = first_line
    try:
        for padded in reader:
            if padded == [_END]:
                return
            if padded and padded[-1].endswith(_END):
                break
            cells = [cell.strip().replace("\N{NO-BREAK SPACE}", " ") for cell in padded]
            while cells and not cells[-1]:
                cells.pop()
            # Fortran prints stars for a number that is too wide.
            if cells and not (_is_rule(cells) and not (strict and "*" in cells[0])):
                yield Row(line, cells, len(padded))
            line = first_line + reader.line_num
    except csv.Error:
        pass
    raise InputError(f"line {line} has a cell that does not end. Close its quotation mark.")


def sample_rows(lines: list[str], separator: str, strict: bool) -> list[Row]:
    rows = []
    try:
        for row in split_rows(lines, separator, strict):
            rows.append(row)
    except InputError:
        # The sample may end within a quoted cell. A real fault comes up again with the data.
        pass
    return rows


def _is_rule(cells: list[str]) -> bool:
    return bool(_RULE.fullmatch(cells[0]) and _RULE.fullmatch("".join(cells)))
