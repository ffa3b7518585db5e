"""Find a table's header, and which of its columns hold node ids."""

import re
from collections import Counter

from prefect_ensemble.errors import InputError
from prefect_ensemble.graph.text_table import Layout, Row, TextTable
from prefect_ensemble.graph.values import looks_numeric

_NODE = r"(node|vertex|id|nodeid)"
_SOURCE = re.compile(rf"(source|src|from|origin|start){_NODE}?|{_NODE}[1a]|u|i")
_TARGET = re.compile(rf"(target|dst|dest|destination|to|end){_NODE}?|{_NODE}[2b]|v|j")
_ID = re.compile(_NODE)


def edge_layout(table: TextTable, header: bool | None, columns: list[str] | None) -> Layout:
    rows = _below_titles(table) if header is not False else table.sample
    if not rows:
        return Layout(1, None, ["source", "target"], [0, 1])
    number, first = rows[0]
    if len(first) < 2:
        raise InputError(
            f"Line {number} of {table.path} has one field: {first[0][:80]!r}. An edge list needs a "
            "source and a target on each line, separated by spaces, tabs, commas or semicolons."
        )
    has_header = _starts_with_header(table, rows) if header is None else header
    names = columns or (first if has_header else _names_without_header(table, rows))
    if columns and (len(columns) != len(first) or _named_ends(columns) is None):
        raise InputError(
            f"'columns' is {columns}, but must name each of the {len(first)} columns of "
            f"{table.path}, among them 'source' and 'target'."
        )
    ends = _named_ends(names) or [at for at, name in enumerate(names) if name][:2]
    if len(ends) < 2:
        raise InputError(f"The header of {table.path} must name a source and a target column.")
    # Without a header nothing passes for a title: reading starts at the top, and refuses it.
    layout = Layout(number + 1, first, names, ends) if has_header else Layout(1, None, names, ends)
    return _checked(table, layout)


def node_layout(table: TextTable) -> Layout:
    rows = _below_titles(table)
    if not rows or looks_numeric(rows[0][1][0]):
        raise InputError(f"{table.path} needs a header, such as 'id,age', to name its features.")
    number, names = rows[0]
    return _checked(table, Layout(number + 1, names, names, (_matching(_ID, names) or [0])[:1]))


def _below_titles(table: TextTable) -> list[Row]:
    """The sample without the leading lines of prose, which fill one cell of a wider table."""
    for at, (_, fields) in enumerate(table.sample):
        if sum(map(bool, fields)) > 1:
            return table.sample[at:]
    return table.sample


def _starts_with_header(table: TextTable, rows: list[Row]) -> bool:
    (number, first), rest = rows[0], [fields for _, fields in rows[1:]]
    if _named_ends(first):
        return True
    if any(map(looks_numeric, first)):
        return False
    if not rest or any(first[0] in fields or first[1] in fields for fields in rest):
        return False
    if any(map(looks_numeric, rest[0])):
        return True
    raise InputError(
        f"Line {number} of {table.path}, {first}, could be a header or an edge. "
        "Say which with 'header: true' or 'header: false'."
    )


def _names_without_header(table: TextTable, rows: list[Row]) -> list[str]:
    width = len(rows[0][1])
    if len(table.last_comment) == width and _named_ends(table.last_comment):
        return table.last_comment
    names = ["source", "target", "weight", *(f"column{at}" for at in range(4, width + 1))]
    # A delimiter at the end of every line is no column.
    filled = {at for _, fields in rows for at, field in enumerate(fields) if field} | {0, 1}
    return names[: max(filled) + 1][:width]


def _named_ends(names: list[str]) -> list[int] | None:
    sources, targets = _matching(_SOURCE, names), _matching(_TARGET, names)
    return [sources[0], targets[0]] if sources and targets else None


def _matching(pattern: re.Pattern[str], names: list[str]) -> list[int]:
    """The columns with such a name, longest first, so that "source" wins over "start"."""
    plain = [re.sub(r"[\W_]", "", name.lower()) for name in names]
    found = [at for at, name in enumerate(plain) if pattern.fullmatch(name)]
    return sorted(found, key=lambda at: -len(plain[at]))


def _checked(table: TextTable, layout: Layout) -> Layout:
    for name, count in Counter(filter(None, layout.names)).items():
        if count > 1:
            raise InputError(f"{table.path} has {count} columns called '{name}'. Rename them.")
    return layout
