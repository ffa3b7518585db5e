"""A heading that is spread over several comment lines, with its words above their columns."""

import itertools
import re

from prefect_ensemble.io.tables.cells import bare_name
from prefect_ensemble.io.tables.rows import Row

_GAP = re.compile(r"\S  +\S")
_PHRASE = re.compile(r"\S+(?: \S+)*")
_YEAR_AND_MONTH = re.compile(r"(1[6-9]|2[01])\d\d (0?[1-9]|1[0-2])")


def is_heading(line: str) -> bool:
    return line.startswith("#") and len(_GAP.findall(line)) > 1


def names_by_position(lines: list[str], body: list[Row], wanted: set[str]) -> list[str]:
    """Name each column by the words that stand above it in the heading.

    If the words of one line are among the `wanted` names, they alone are used. `lines` end with the
    first row of data. Returns no names if the heading does not line up with that row.
    """
    spans = [cell.span() for cell in re.finditer(r"\S+", lines[-1].expandtabs())]
    phrases: list[list[str]] = [[] for _ in spans]
    for line in reversed(list(itertools.takewhile(is_heading, reversed(lines[:-1])))):
        for phrase in _PHRASE.finditer(f" {line[1:]}".expandtabs()):
            start, end = phrase.span()
            below = [at for at, (left, right) in enumerate(spans) if start < right and left < end]
            if len(below) > 1:
                return []
            for at in below:
                phrases[at].append(phrase[0])
    names = []
    for above in phrases:
        asked_for = [phrase for phrase in above if bare_name(phrase) in wanted]
        names.append(asked_for[0] if asked_for else " ".join(above))
    if names[:2] == ["", ""] and all(
        _YEAR_AND_MONTH.fullmatch(" ".join(r.cells[:2])) for r in body
    ):
        names[:2] = "year", "month"
    return names
