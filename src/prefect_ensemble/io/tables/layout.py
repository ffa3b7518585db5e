"""Find the table in the first lines of a file: its separator, its header and its first row."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.tables.cells import bare_name, is_date, is_missing, is_number, is_value
from prefect_ensemble.io.tables.headings import is_heading, names_by_position
from prefect_ensemble.io.tables.options import TableFormat, TableHints
from prefect_ensemble.io.tables.rows import COMMENT, Row, sample_rows, without_remarks

SAMPLED_ROWS = 500
_ONE_COLUMN = "\x1f"
_MARKS = ("\t", ";", "|", ",")
"""In order of preference, for when several fit equally well."""
_HEADER_MARKERS = ("@", "!", "$", ";", ">")
_STILL_JOINED = re.compile(r"\d+[ \t;]+\d+(\s|;|$)|.*[,;]$")
_CUT_AFTER_A_MARK = re.compile(r"^\S*\d[,;] [-\d,;]")
_FIELD_WIDTH = re.compile(r"\d+[sdn]")
_UNIT = re.compile(
    r"""[\[(].*[\])] | %.* | °.* | units? | 1/\w+
    | (?: (?:[kcdhmµμnM]?(?:m|g|s|l|L|Pa|W|J|mol)|K|C|degC|deg|d|h|y|yr|a|min|days?|years?|ha)
          (?:\^?-?\d|[²³])? (?:[\ /*·.]+|$) )+""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    """One for each column; empty where it has none."""
    first_line: int
    sample: list[Row]
    """The first rows, a header included."""
    value_columns: frozenset[int] = frozenset()
    headings: Sequence[list[str]] = ()
    """The header and the rows of units, which come again where files were joined end to end."""
    last_line: int | None = None
    """Where the table ends, if notes follow it."""


def find_layout(lines: list[str], form: TableFormat, hints: TableHints) -> Layout:
    separator = form.separator
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE)):
        separator, lines = separator or declared[1], ["\n", *lines[1:]]
    if form.columns and not separator:
        last = {mark: sample_rows(lines, mark, strict=False)[-1:] for mark in (*_MARKS, " ")}
        fitting = (
            mark for mark, rows in last.items() if rows and rows[0].written == len(form.columns) > 1
        )
        separator = next(fitting, None)
    find = _strict_layout if hints.strict else _lenient_layout
    layout = find(lines, separator, form.header, hints)
    if not form.columns or not layout.names:
        return layout
    rows = [row for row in layout.sample if row.line >= layout.first_line]
    if rows and not any(len(row.cells) <= len(form.columns) <= row.written for row in rows):
        raise InputError(
            f"columns lists {len(form.columns)} names, but line {rows[-1].line} has "
            f"{len(rows[-1].cells)} cells. Give one name for each column."
        )
    return replace(layout, names=form.columns)


def _lenient_layout(
    lines: list[str], separator: str | None, has_header: bool | None, hints: TableHints
) -> Layout:
    """Find the layout of a table that people wrote, with any titles and units above it."""
    wanted, textual = set(map(bare_name, hints.expected)), set(map(bare_name, hints.as_text))
    known = wanted | set(hints.usual)
    options = (*_MARKS, _ONE_COLUMN, " ")
    separator = separator or max(options, key=lambda option: _fit(lines, option, known))
    rows = sample_rows(lines, separator, strict=False)
    body = _body(rows)
    if not body:
        return Layout(separator, [], 1, [])
    width = Counter(len(row.cells) for row in reversed(body)).most_common(1)[0][0]
    plain = next((row for row in rows if not COMMENT.match(row.cells[0])), rows[0])
    header = plain if has_header else None
    if has_header is None:
        candidates = [row for row in rows if separator != " " or not _is_spread(lines, row, body)]
        header = _find_header(candidates, width, known, separator)
        header = header or _header_above_remarks(candidates, known, separator)
    if header is None:
        width = max(len(row.cells) for row in body)
        full = (row for row in rows if len(row.cells) == width and any(map(is_value, row.cells)))
        starts = [row for row in rows if is_value(row.cells[0])][:1] or [next(full, body[0])]
        first = plain if has_header is False else starts[0]
        names = [""] * width
        above = [row for row in rows if row.line == first.line - 1 and has_header is None]
        if separator == " " and above and _is_spread(lines, above[0], body):
            names = names_by_position(lines[: first.line], body, wanted) or names
        return Layout(separator, names, first.line, rows, _value_columns(body))
    names = header.cells
    if separator == " " and len(names) > width:
        names = _with_units_joined(names)
    below = [row for row in rows if row.line > header.line]
    value_columns = _value_columns(_body(below)) - {
        column for column, name in enumerate(names) if bare_name(name) in textual
    }
    units = list(itertools.takewhile(lambda row: _holds_units(row, value_columns), below[:3]))
    headings = [row.cells for row in (header, *units)]
    # As it was typed, with any marker before it.
    headings += [row.cells for row in rows if row.line == header.line and row != header]
    return Layout(separator, names, [header, *units][-1].line + 1, rows, value_columns, headings)


def _is_spread(lines: list[str], row: Row, body: list[Row]) -> bool:
    """Whether a comment is one of several lines of a heading, whose words are not one a column."""
    if not COMMENT.match(row.cells[0]):
        return False
    nearby = [
        line.lstrip("#").split()
        for line in lines[max(row.line - 2, 0) : row.line + 1]
        if is_heading(line)
    ]
    counts = [len(words) for words in nearby if not any(map(is_value, words))]
    # Names above their units are two full lines.
    return len(counts) > 1 and counts.count(len(body[-1].cells)) < 2


def _strict_layout(
    lines: list[str], separator: str | None, has_header: bool | None, hints: TableHints
) -> Layout:
    """Find the layout of a table that a program wrote.

    The header is the first row below the titles. If that row holds numbers, a comment above it may
    give the names.
    """
    data = [without_remarks(line) for line in lines]
    separator = separator or _strict_separator(data)
    rows = sample_rows(data, separator, strict=True)
    # A title fills one cell of a wider table. A number there is a row that was cut short.
    is_title = [sum(map(bool, row.cells)) == 1 and not is_number(row.cells[0]) for row in rows]
    titles = 0 if all(is_title) else is_title.index(False)
    if titles and len(rows[titles].cells) > 1:
        rows = rows[titles:]
    if not rows:
        return Layout(separator, [], 1, [])
    line, first, written = rows[0]
    if has_header is None:
        has_header = not all(map(_is_printed_value, first))
    if has_header:
        if len(rows) > 2 and _is_row_of_units(rows[1].cells, rows[2].cells):
            line = rows[1].line
        return Layout(separator, first, line + 1, rows, headings=[first])
    above = [text.lstrip("#%/ \t") for text in lines[: line - 1] if text.strip()][-1:]
    comments = [row for mark in (separator, " ") for row in sample_rows(above, mark, strict=True)]
    width = max(len(row.cells) for row in rows if row.written == written)
    names = next((row.cells for row in comments if len(row.cells) == width), [""] * width)
    return Layout(separator, names, line, rows)


def _is_row_of_units(cells: list[str], following: list[str]) -> bool:
    """Whether every cell is a unit above a number.

    In a program's table any other word there is a fault, and must not be skipped.
    """
    pairs = [(cell, below) for cell, below in zip(cells, following, strict=False) if cell]
    return len(following) > 1 and all(
        cell == "-" or (_UNIT.fullmatch(cell) and is_number(below)) for cell, below in pairs
    )


def _is_printed_value(cell: str) -> bool:
    return is_value(cell) or is_missing(cell) or cell.lower().lstrip("+-") in ("inf", "infinity")


def _strict_separator(lines: list[str]) -> str:
    """Choose the mark that cuts most lines, or else spaces.

    The comma in "1 2 0,5" does not count, as it leaves numbers joined.
    """

    def share(mark: str) -> float:
        rows = sample_rows(lines, mark, strict=True)
        if not rows or any(_STILL_JOINED.match(row.cells[0]) for row in rows[len(rows) // 2 :]):
            return 0
        return sum(row.written > 1 for row in rows) / len(rows)

    best = max(_MARKS, key=share)
    return best if share(best) > 0.5 else " "


def _body(rows: list[Row]) -> list[Row]:
    """Take the last rows of a sample, which are data whatever stands above the table."""
    plain = [row for row in rows if not COMMENT.match(row.cells[0])] or rows
    return plain[-max(1, min(20, len(plain) // 2)) :]


def _fit(lines: list[str], separator: str, expected: set[str]) -> float:
    """Score how well a separator cuts the rows into values, under a header of known names."""
    rows = sample_rows(lines, separator, strict=False)
    body = _body(rows)
    widest = max((len(row.cells) for row in body + rows[-2:]), default=0)
    # Below their header, the rows of a table whose second column is empty have one cell.
    widths = (len(rows[0].cells), rows[0].written) if len(rows) > 1 else ()
    is_cut = widest > 1 or any(width == rows[-1].written > 1 for width in widths)
    if not (widest if separator == _ONE_COLUMN else is_cut):
        return -1
    cells = [cell for row in body for cell in row.cells if not is_missing(cell)]
    # Spaces do not cut "260,   15,   7", however well a line of prose above would fit as a header.
    if separator == " " and all(_CUT_AFTER_A_MARK.search(" ".join(row.cells)) for row in body):
        return -1
    headers = (
        (1 + sum(bare_name(cell) in expected for cell in row.cells) / len(row.cells)) / 2
        for row in rows
        if (len(row.cells) >= widest or _heads_some(row, body, expected))
        and not COMMENT.match(row.cells[0])
        and not any(map(is_value, row.cells))
    )
    return sum(map(is_value, cells)) / max(len(cells), 1) + max(headers, default=0)


def _heads_some(header: Row, body: list[Row], known: set[str]) -> bool:
    """Whether a row has a known name and fits rows of values, though others end in a remark."""
    fits = (len(row.cells) == len(header.cells) > 1 and is_value(row.cells[-1]) for row in body)
    return any(fits) and any(bare_name(cell) in known for cell in header.cells)


def _value_columns(body: list[Row]) -> frozenset[int]:
    """Find the columns that hold numbers or dates, and no words."""
    filled = [
        (column, cell)
        for row in body
        for column, cell in enumerate(row.cells)
        if not is_missing(cell)
    ]
    wordy = {column for column, cell in filled if not is_value(cell)}
    return frozenset(column for column, _ in filled if column not in wordy)


def _find_header(rows: list[Row], width: int, expected: set[str], separator: str) -> Row | None:
    """Choose the row that has the most known names, and then the most names of any kind."""
    widths = {width, *(row.written for row in rows[-1:] if separator != " ")}
    best, best_rank = None, (0, 0, False)
    for line, cells, written in rows:
        # NumPy and many loggers write the header as a comment.
        if separator == " " and cells[0] == "#" and len(cells) > width:
            cells = _with_units_joined(cells)
        if separator == " " and cells[0] in _HEADER_MARKERS and len(cells) > width:
            cells = cells[1:]
        is_a_name = cells[0] == "#" and (
            len(cells) == width if separator == " " else len(cells) != width + 1
        )
        comment = None if is_a_name else COMMENT.match(cells[0])
        if comment:
            rest = cells[0][comment.end() :]
            cells = [rest, *cells[1:]] if rest else cells[1:]
        known = sum(bare_name(cell) in expected for cell in cells)
        names = sum(not is_missing(cell) and not is_value(cell) for cell in cells)
        # A wide table has a column for each date.
        dates = sum(map(is_date, cells))
        known += dates > 2 and dates + names == len(cells)
        has_values = any(map(is_value, cells))
        if 2 * len(cells) <= width or not names or (has_values and not known):
            continue
        # Rows are shorter than their header where the last columns are empty.
        if (comment or has_values) and len(cells) not in widths:
            continue
        rank = (known, min(names, width), not comment)
        if rank > best_rank:
            best, best_rank = Row(line, cells, written), rank
    return best


def _header_above_remarks(rows: list[Row], known: set[str], separator: str) -> Row | None:
    """Find a known header that the next rows fit, though remarks widen later rows."""
    for row, *below in zip(rows, rows[1:], rows[2:], strict=False):
        if _heads_some(row, below, known) and not any(map(is_value, row.cells)):
            return _find_header([row], len(row.cells), known, separator)
    return None


def _with_units_joined(cells: list[str]) -> list[str]:
    """Join again a name such as `Rain (mm / d)`, which its spaces have cut into cells."""
    names: list[str] = []
    for cell in cells:
        if names and (cell.startswith(("(", "[")) or re.search(r"[\[(][^\])]*$", names[-1])):
            names[-1] += f" {cell}"
        else:
            names.append(cell)
    return names


def _holds_units(row: Row, value_columns: frozenset[int]) -> bool:
    """Whether a row below the header gives units, and is to be skipped.

    A single odd cell does not count, as it may be a mistyped number.
    """
    # Below its header, the RDB format gives the width and type of each column: 5s 15s 20d.
    if set(row.cells) <= {"", "-"} or all(map(_FIELD_WIDTH.fullmatch, row.cells)):
        return True
    cells = [cell for column, cell in enumerate(row.cells) if column in value_columns]
    words = [cell for cell in cells if cell != "1" and not is_missing(cell)]
    if any(is_value(word) for word in words):
        return False
    wordy = sum(word[0].isalpha() for word in words) > 1
    return wordy or any(_UNIT.fullmatch(word) for word in words)
