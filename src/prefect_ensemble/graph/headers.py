"""Find a table's header, and which of its columns hold node ids."""

import re
from collections import Counter
from dataclasses import replace

from prefect_ensemble.errors import InputError
from prefect_ensemble.graph.values import looks_numeric
from prefect_ensemble.io.tables.layout import Layout
from prefect_ensemble.io.tables.rows import Row

_NODE = r"(node|vertex|id|nodeid)"
_SOURCE = re.compile(rf"(source|src|from|origin|start){_NODE}?|{_NODE}[1a]|u|i")
_TARGET = re.compile(rf"(target|dst|dest|destination|to|end){_NODE}?|{_NODE}[2b]|v|j")
_ID = re.compile(_NODE)
_PAIR = re.compile(
    rf"(source|src|origin){_NODE}? (target|dst|dest|destination){_NODE}?|from{_NODE}? to{_NODE}?"
    rf"|start{_NODE}? end{_NODE}?|{_NODE}[1a] {_NODE}[2b]|u v|i j"
)


def edge_layout(
    found: Layout, header: bool | None, columns: list[str] | None
) -> tuple[Layout, list[int]]:
    """Correct a layout by what is known of edge lists, and find the columns of the ids."""
    if not found.sample:
        return replace(found, names=["source", "target"]), [0, 1]
    line, first, written = found.sample[0]
    if written < 2:
        raise InputError(
            f"line {line} has one field: {first[0][:80]!r}. An edge list needs a source and a "
            "target on each line, separated by spaces, tabs, commas or semicolons."
        )
    has_header = _starts_with_header(found.sample) if header is None else header
    names = first if has_header else _names_without_header(found)
    if columns and (len(columns) not in (len(names), written) or not _names_ends(columns)):
        raise InputError(
            f"'columns' is {columns}, but must name each of the {len(names)} columns, among them "
            "'source' and 'target'."
        )
    names = _distinct(columns or names)
    ends = _ends(names)
    if len(ends) < 2:
        raise InputError("the header must name a source and a target column.")
    # Without a header nothing passes for a title: reading starts at the top, and refuses it.
    start, headings = (max(line + 1, found.first_line), [first]) if has_header else (1, [])
    return replace(found, names=names, first_line=start, headings=headings), ends


def node_layout(found: Layout) -> tuple[Layout, list[int]]:
    if not found.sample or looks_numeric(found.sample[0].cells[0]):
        raise InputError("it needs a header, such as 'id,age', to name its features.")
    return found, (_matching(_ID, _distinct(found.names)) or [0])[:1]


def _starts_with_header(rows: list[Row]) -> bool:
    (line, first, _), rest = rows[0], [row.cells for row in rows[1:]]
    if _names_ends(first):
        return True
    if not rest or any(map(looks_numeric, first)):
        return False
    if any(name in cells for cells in rest for name in first[:2]):
        return False
    if any(map(looks_numeric, rest[0])):
        return True
    raise InputError(
        f"line {line}, {first}, could be a header or an edge. "
        "Say which with 'header: true' or 'header: false'."
    )


def _names_without_header(found: Layout) -> list[str]:
    top = found.sample[0]
    if found.first_line == top.line and _names_ends(found.names):
        return found.names
    # A separator at the end of every line is no column.
    width = min(top.written, max(2, *(len(row.cells) for row in found.sample)))
    return ["source", "target", "weight", *(f"column{at}" for at in range(4, width + 1))][:width]


def _names_ends(names: list[str]) -> bool:
    return bool(_matching(_SOURCE, names) and _matching(_TARGET, names))


def _ends(names: list[str]) -> list[int]:
    """Find the source and the target: two columns whose names pair up, or else the first two."""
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
        f"the ends of an edge could be {listed}. Call the right two 'source' and "
        "'target', in the header or with the option 'columns'."
    )


def _matching(pattern: re.Pattern[str], names: list[str]) -> list[int]:
    """List the columns with such a name, longest first, so that "node_id" wins over "id"."""
    plain = list(map(_plain, names))
    found = [at for at, name in enumerate(plain) if pattern.fullmatch(name)]
    return sorted(found, key=lambda at: -len(plain[at]))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _distinct(names: list[str]) -> list[str]:
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise InputError(f"it has {count} columns called '{name}'. Rename them.")
    return names
