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
_PAIR = re.compile(
    rf"(source|src|origin){_NODE}? (target|dst|dest|destination){_NODE}?|from{_NODE}? to{_NODE}?"
    rf"|start{_NODE}? end{_NODE}?|{_NODE}[1a] {_NODE}[2b]|u v|i j"
)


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
    if columns and (len(columns) != len(first) or not _names_ends(columns)):
        raise InputError(
            f"'columns' is {columns}, but must name each of the {len(first)} columns of "
            f"{table.path}, among them 'source' and 'target'."
        )
    ends = _ends(table, names)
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
    if _names_ends(first):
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
    if len(table.last_comment) == width and _names_ends(table.last_comment):
        return table.last_comment
    names = ["source", "target", "weight", *(f"column{at}" for at in range(4, width + 1))]
    # A delimiter at the end of every line is no column.
    filled = {at for _, fields in rows for at, field in enumerate(fields) if field} | {0, 1}
    return names[: max(filled) + 1][:width]


def _names_ends(names: list[str]) -> bool:
    return bool(_matching(_SOURCE, names) and _matching(_TARGET, names))


def _ends(table: TextTable, names: list[str]) -> list[int]:
    """The columns of source and target: two whose names belong together, or else the first two."""
    plain, first_two = list(map(_plain, names)), [at for at, name in enumerate(names) if name][:2]
    pairs = [[s, t] for s in _matching(_SOURCE, names) for t in _matching(_TARGET, names)]
    spelt = {f"{plain[s]} {plain[t]}": [s, t] for s, t in pairs}
    if "source target" in spelt:
        return spelt["source target"]
    spelt = {words: pair for words, pair in spelt.items() if _PAIR.fullmatch(words)} or spelt
    # In a list of contacts, these are more often times.
    times = spelt.pop("start end", None)
    if len(spelt) == 1:
        return spelt.popitem()[1]
    if not spelt and (times is None or min(times) <= first_two[1]):
        return times or first_two
    options = [*spelt.values()] or [first_two, times or []]
    listed = ", or ".join(" and ".join(f"'{names[at]}'" for at in pair) for pair in options)
    raise InputError(
        f"In {table.path} the ends of an edge could be {listed}. Call the right two 'source' and "
        "'target', in the header or with the option 'columns'."
    )


def _matching(pattern: re.Pattern[str], names: list[str]) -> list[int]:
    """The columns with such a name, longest first, so that "node_id" wins over "id"."""
    plain = list(map(_plain, names))
    found = [at for at, name in enumerate(plain) if pattern.fullmatch(name)]
    return sorted(found, key=lambda at: -len(plain[at]))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _checked(table: TextTable, layout: Layout) -> Layout:
    for name, count in Counter(filter(None, layout.names)).items():
        if count > 1:
            raise InputError(f"{table.path} has {count} columns called '{name}'. Rename them.")
    return layout
