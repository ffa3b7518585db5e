"""Markdown for artifacts, in which users' text stays text."""

import base64
import re
from collections.abc import Iterable, Sequence

_MARKUP = re.compile(r"[\\`*_{}\[\]()<>#+!|~&$=]|^-|(?<=\d)\.(?= |$)")
# Renderers link a bare address even when it is escaped, but not across an invisible joiner.
_ADDRESS = re.compile(r"(?<=:)(?=//)|(?<=www)(?=\.)|(?=@)", re.IGNORECASE)


def escape(text: object) -> str:
    """One line that is displayed as it is, in a paragraph, a heading or a table."""
    line = _ADDRESS.sub("\N{WORD JOINER}", " ".join(str(text).split()))
    return _MARKUP.sub(r"\\\g<0>", line)


def code_block(text: str, language: str = "") -> str:
    """Lines that are displayed as they are, behind a fence that they cannot close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """A table whose every cell is escaped."""
    lines = [map(escape, header), ["---"] * len(header), *(map(escape, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def image(png: bytes, description: str) -> str:
    """A picture that travels inside the artifact, so that it needs no storage of its own."""
    return f"![{escape(description)}](data:image/png;base64,{base64.b64encode(png).decode()})"


def artifact_key(*words: str) -> str:
    """Prefect keeps the artifacts of one key as versions. It allows a-z, 0-9 and dashes."""
    return re.sub("[^a-z0-9]+", "-", " ".join(words).lower()).strip("-")[:200]
