"""Notes and legends below a table."""

import re
from collections import Counter
from collections.abc import Sequence

from prefect_ensemble.io.tables.cells import is_date, is_missing, is_value
from prefect_ensemble.io.tables.layout import Layout
from prefect_ensemble.io.tables.rows import COMMENT, sample_rows

_TOKEN = re.compile(r'[^\s,;|"]+')
_PROSE = re.compile(r"[^\W\d_]{2}.* \S|:$")


def count_rows_alike(lines: Sequence[str]) -> int:
    """Count a file's last lines up to the last one that looks like the usual row.

    This needs no separator, so that the layout can be found without what follows.
    """
    shapes = [None if COMMENT.match(line) else _shape(line) for line in lines]
    usual = Counter(shape for shape in shapes if shape and shape[0])
    if not usual:
        return len(lines)
    values, words = max(usual, key=lambda shape: (usual[shape], shape[0], -shape[1]))
    alike = (shape and shape[0] >= values and shape[1] <= words + 1 for shape in shapes)
    return max(count for count, is_alike in enumerate(alike, 1) if is_alike)


def first_note(lines: Sequence[str], layout: Layout) -> int | None:
    """Find where the notes begin among a file's last lines, or return None if there are none.

    No row of data may follow them, so a faulty row is never taken for the end of the table.
    """
    first, follows_gap = None, False
    for at, line in enumerate(lines if layout.value_columns else ()):
        rows = sample_rows([line], layout.separator, strict=False)
        cells, written = rows[0][1:] if rows else (line.split('"')[1:], 1)
        if not any(cells) or COMMENT.match(line):
            follows_gap = follows_gap or not any(cells)
        elif _is_data(cells + [""] * (written - len(cells)), layout):
            first, follows_gap = None, False
        elif first is None and _begins_notes(cells, layout, follows_gap):
            first = at
    # A quoted cell may go on over several lines.
    return None if first is None or "".join(lines[first:]).count('"') % 2 else first


def _shape(line: str) -> tuple[int, int]:
    """How many values and how many words a line has."""
    tokens = _TOKEN.findall(line[:1000])
    values = sum(is_value(token) or is_missing(token) for token in tokens)
    return values, len(tokens) - values


def _values(cells: list[str], layout: Layout) -> list[bool]:
    """For each column of values that the row reaches, whether it has one there."""
    reached = (cells[at] for at in sorted(layout.value_columns) if at < len(cells))
    return [is_value(cell) or is_missing(cell) for cell in reached]


def _is_data(cells: list[str], layout: Layout) -> bool:
    """Whether a row has most of the table's values, or the first of them and gaps for others."""
    columns = sorted(layout.value_columns)
    present = [at for at in columns if at < len(cells) and is_value(cells[at])]
    if columns[0] not in present:
        return 2 * len(present) > len(columns)
    return is_date(cells[columns[0]]) or 2 * sum(_values(cells, layout)) > len(columns)


def _begins_notes(cells: list[str], layout: Layout, follows_gap: bool) -> bool:
    """Whether a row is the first of the notes.

    One that is mistyped or cut short is not, so that it gets refused.
    """
    if layout.separator == " ":
        is_prose = cells[0].endswith(":") or sum(map(str.isalpha, cells)) > 1
    else:
        is_prose = any(map(_PROSE.search, cells))
    is_full = len(cells) == len(layout.names)
    if is_value(cells[0]) or (is_full and (any(_values(cells, layout)) or not is_prose)):
        return False
    if follows_gap or 0 in layout.value_columns:
        return follows_gap or is_prose
    # In a first column of names, a few words may be one more name.
    return len(cells) == 1 and (":" in cells[0] or cells[0].count(" ") > 3)
