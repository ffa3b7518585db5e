"""Find the table in a text file: its encoding, its separator, its header and its rows of data."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.tables.cells import bare_name, is_missing, is_value

SAMPLED_ROWS = 500
_ONE_COLUMN = "\x1f"
_END = "\x04"
# In order of preference, for when several fit equally well.
_SEPARATORS = ("\t", ";", "|", ",", _ONE_COLUMN, " ")
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COMMENT = re.compile(r"(?:#(?!N/A|[A-Z/0]+[!?])|//|%\s)[#\s]*")
_RULE = re.compile(r"[-=_*+:` ]{3,}")
_UNIT = re.compile(
    r"""[\[(].*[\])] | %.* | °.* | units? | 1/\w+
    | (?: (?:[kcdhmµμnM]?(?:m|g|s|l|L|Pa|W|J|mol)|K|C|degC|deg|d|h|y|yr|a|min|days?|years?|ha)
          (?:\^?-?\d|[²³])? (?:[\ /*·.]+|$) )+""",
    re.VERBOSE,
)


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Text:
    content: bytes
    encoding: str

    def lines(self) -> Iterator[str]:
        stream = io.TextIOWrapper(io.BytesIO(self.content), self.encoding)
        first = stream.readline().lstrip("\ufeff")
        return itertools.chain([first], stream)

    def has_more_rows_than(self, count: int) -> bool:
        """A quick count of the lines that are neither blank nor comments."""
        if self.content.count(b"\n") <= count:
            return False
        rows = (line for line in self.lines() if line.strip(",;\t \n") and line[0] != "#")
        return next(itertools.islice(rows, count, None), None) is not None


@dataclass(frozen=True)
class Layout:
    separator: str
    header: Row | None
    """None for a bare grid of numbers."""
    width: int
    first_line: int
    value_columns: frozenset[int]

    def data_rows(self, text: Text) -> Iterator[Row]:
        """The rows of data, each of `width` cells."""
        names = self.header.cells if self.header else None
        for row in _rows(text.lines(), self.separator):
            line, cells = row
            # The header comes again where files were joined end to end.
            if line < self.first_line or cells == names or self._is_comment(cells):
                continue
            if len(cells) > self.width:
                raise InputError(
                    f"line {line} has {len(cells)} cells, but the table has {self.width} columns. "
                    f"Name every column, and put quotes around a cell that holds "
                    f"{self.separator!r}."
                )
            if self.separator == " " and 1 < len(cells) < self.width:
                raise InputError(
                    f"line {line} has {len(cells)} cells for {self.width} columns, and spaces do "
                    "not show which is lacking. Write NA in an empty cell, and put quotes around "
                    "a name that holds a space."
                )
            cells += [""] * (self.width - len(cells))
            yield row

    def _is_comment(self, cells: list[str]) -> bool:
        mark = _COMMENT.match(cells[0])
        if mark is None:
            return False
        # In a full row that starts with text, #3 or #ff0000 is data.
        return mark[0] != "#" or len(cells) < self.width or 0 in self.value_columns


def decode(content: bytes, encoding: str | None) -> Text:
    if content.startswith(_WORKBOOKS):
        raise InputError("this is a workbook or an archive. Save the sheet as CSV.")
    for candidate in [encoding] if encoding else _likely_encodings(content):
        try:
            if "\0" not in content.decode(candidate):
                return Text(content, candidate)
        except (UnicodeError, LookupError):
            continue
    if encoding:
        raise InputError(f"this is not text in the encoding '{encoding}'. Correct encoding.")
    raise InputError(
        "this is neither text, NetCDF nor Zarr: it holds NUL bytes. Save it as one of those, or "
        "remove the damaged part."
    )


def find_layout(
    text: Text, separator: str | None, expected: Collection[str], as_text: Collection[str]
) -> Layout:
    """Judge from the first rows. `expected` names tell the header from titles and units."""
    known, textual = set(map(bare_name, expected)), set(map(bare_name, as_text))
    lines = list(itertools.islice(text.lines(), SAMPLED_ROWS))
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE):
        separator, lines[0] = separator or declared[1], "\n"
    separator = separator or max(_SEPARATORS, key=lambda option: _fit(lines, option, known))
    rows = _sample(lines, separator)
    body = _body(rows)
    if not body:
        raise InputError("the file is empty. Give it a header and rows of data.")
    width = Counter(len(row.cells) for row in reversed(body)).most_common(1)[0][0]
    header = _find_header(rows, width, known)
    if header is None:
        first = next((row for row in rows if is_value(row.cells[0])), body[0])
        width = max(len(row.cells) for row in body)
        return Layout(separator, None, width, first.line, _value_columns(body))
    if separator == " " and len(header.cells) > width:
        header = Row(header.line, _with_units_joined(header.cells))
    below = [row for row in rows if row.line > header.line]
    value_columns = _value_columns(_body(below)) - {
        column for column, name in enumerate(header.cells) if bare_name(name) in textual
    }
    units = list(itertools.takewhile(lambda row: _holds_units(row, value_columns), below[:3]))
    first_line = [header, *units][-1].line + 1
    return Layout(separator, header, len(header.cells), first_line, value_columns)


def _likely_encodings(content: bytes) -> list[str]:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if content.startswith(mark):
            return [encoding]
    start = content[:200]
    if start.count(0) > len(start) // 3:
        return ["utf-16-be" if start[0] == 0 else "utf-16-le"]
    return ["utf-8", "cp1252", "latin-1"]


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Rows that hold something, without padding or empty cells at the end."""
    if separator == " ":
        lines = (line.replace("\t", " ") for line in lines)
    # A quote that is never closed swallows the rest of the file, and this last line with it.
    reader = csv.reader(itertools.chain(lines, [_END]), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for padded in reader:
            if padded == [_END]:
                return
            if padded and padded[-1].endswith(_END):
                break
            cells = [cell.strip().replace("\N{NO-BREAK SPACE}", " ") for cell in padded]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not (_RULE.fullmatch(cells[0]) and _RULE.fullmatch("".join(cells))):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        pass
    raise InputError(f"line {line} has a cell that does not end. Close its quotation mark.")


def _sample(lines: list[str], separator: str) -> list[Row]:
    rows = []
    try:
        for row in _rows(lines, separator):
            rows.append(row)
    except InputError:
        # The sample may end within a quoted cell. A real fault comes up again with the data.
        pass
    return rows


def _body(rows: list[Row]) -> list[Row]:
    """The last rows, which are data whatever stands above the table."""
    plain = [row for row in rows if not _COMMENT.match(row.cells[0])] or rows
    return plain[-max(1, min(20, len(plain) // 2)) :]


def _fit(lines: list[str], separator: str, expected: set[str]) -> float:
    """How well a separator cuts the rows into values, under a header of as many known names."""
    rows = _sample(lines, separator)
    body = _body(rows)
    widest = max((len(row.cells) for row in body + rows[-2:]), default=0)
    if widest < (1 if separator == _ONE_COLUMN else 2):
        return -1
    cells = [cell for row in body for cell in row.cells if not is_missing(cell)]
    headers = (
        (1 + sum(bare_name(cell) in expected for cell in row.cells) / len(row.cells)) / 2
        for row in rows
        if len(row.cells) >= widest
        and not _COMMENT.match(row.cells[0])
        and not any(map(is_value, row.cells))
    )
    return sum(map(is_value, cells)) / max(len(cells), 1) + max(headers, default=0)


def _value_columns(body: list[Row]) -> frozenset[int]:
    """The columns that hold numbers or dates, and no words."""
    filled = [
        (column, cell)
        for row in body
        for column, cell in enumerate(row.cells)
        if not is_missing(cell)
    ]
    wordy = {column for column, cell in filled if not is_value(cell)}
    return frozenset(column for column, _ in filled if column not in wordy)


def _find_header(rows: list[Row], width: int, expected: set[str]) -> Row | None:
    best, best_rank = None, (0, 0, False)
    for line, cells in rows:
        # NumPy and many loggers write the header as a comment.
        comment = _COMMENT.match(cells[0]) if cells[0] != "#" or width == len(cells) - 1 else None
        if comment:
            rest = cells[0][comment.end() :]
            cells = [rest, *cells[1:]] if rest else cells[1:]
        known = sum(bare_name(cell) in expected for cell in cells)
        names = sum(not is_missing(cell) and not is_value(cell) for cell in cells)
        has_values = any(map(is_value, cells))
        if 2 * len(cells) <= width or not names or (has_values and not known):
            continue
        if (comment or has_values) and len(cells) != width:
            continue
        rank = (known, min(names, width), not comment)
        if rank > best_rank:
            best, best_rank = Row(line, cells), rank
    return best


def _with_units_joined(cells: list[str]) -> list[str]:
    """Spaces cut `Rain (mm / d)` into pieces, though it is one name."""
    names: list[str] = []
    for cell in cells:
        if names and (cell.startswith(("(", "[")) or re.search(r"[\[(][^\])]*$", names[-1])):
            names[-1] += f" {cell}"
        else:
            names.append(cell)
    return names


def _holds_units(row: Row, value_columns: frozenset[int]) -> bool:
    """A single odd cell may be a mistyped number, which must not be skipped in silence."""
    if set(row.cells) <= {"", "-"}:
        return True
    cells = [cell for column, cell in enumerate(row.cells) if column in value_columns]
    words = [cell for cell in cells if cell != "1" and not is_missing(cell)]
    if any(is_value(word) for word in words):
        return False
    wordy = sum(word[0].isalpha() for word in words) > 1
    return wordy or any(_UNIT.fullmatch(word) for word in words)
