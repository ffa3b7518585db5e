"""Delimited text as people publish it, read a block of lines at a time.

This is not the reader of `study/tables.py`, which holds a whole table in memory and takes a header
for granted. An edge list may outgrow memory, is often compressed, and seldom has a header.
"""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from prefect_ensemble.errors import InputError
from prefect_ensemble.graph.arrays import Array
from prefect_ensemble.graph.scratch import rows_per_block
from prefect_ensemble.graph.storage import Progress

_SAMPLE_LINES = 1000
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_COMMENT_MARKS = ("#", "%", "//")
_PADDING = ' \t,;|"\n\x1a\xa0\ufeff'
_TRAILING_COMMENT = re.compile(r'\s#(\s[^"]*)?$')
# What networkx.write_edgelist appends to each line by default.
_ATTRIBUTES = re.compile(r"\s\{(?:'weight':( [^,}]+))?\}$")
_TWO_NUMBERS = re.compile(r"\d+[ \t]+\d+(\s|$)")
_ZERO_PADDED = re.compile(r"0(?<!\d0)\d")

Line = tuple[int, str]
Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Layout:
    """Where a table's rows start, and what its columns mean."""

    first_line: int
    header: list[str] | None
    names: list[str]
    """One for each column. Those with an empty name are left out."""
    id_columns: list[int]

    def feature_columns(self) -> dict[str, int]:
        named = enumerate(self.names)
        return {name: at for at, name in named if name and at not in self.id_columns}


@dataclass(frozen=True)
class TextTable:
    path: Path
    delimiter: str | None
    """None for any run of white space."""
    sample: list[Row]
    """The first rows with their line numbers, a header included."""
    last_comment: list[str]
    """The words of the comment just above the rows, where many files name their columns."""

    @classmethod
    def sniff(cls, path: Path) -> "TextTable":
        lines: list[Line] = []
        comment = ""
        with _opened(path) as (text, _):
            for number, line in enumerate(text, start=1):
                if number == 1 and line.lstrip("% ").startswith("MatrixMarket"):
                    raise InputError(
                        f"{path} is a Matrix Market file, whose line of sizes would pass for an "
                        "edge. Give it the ending .mtx."
                    )
                if cleaned := _clean(path, number, line):
                    lines.append((number, cleaned))
                elif not lines and line.strip(_PADDING):
                    comment = line
                if len(lines) == _SAMPLE_LINES:
                    break
            delimiter = _find_delimiter([line for _, line in lines])
            rows = [(number, _split(line, delimiter)) for number, line in lines]
        return cls(path, delimiter, rows, re.findall(r"[^\s,;|#%/]+", comment))

    def blocks(self, layout: Layout, progress: Progress) -> Iterator[Array]:
        """The rows: as integers if a block holds nothing else, or else as text."""
        size = max(1, self.path.stat().st_size)
        with _opened(self.path) as (text, raw):
            number = 1 + sum(1 for _ in islice(text, layout.first_line - 1))
            # Python's strings take many times the room of the text that they hold.
            while lines := text.readlines(rows_per_block(8)):
                block = self._integers(lines, len(layout.names))
                if block is None:
                    block = self._fields(enumerate(lines, start=number), layout)
                number += len(lines)
                if len(block):
                    yield block
                progress(f"reading {self.path.name}", raw.tell() / size)

    def _integers(self, lines: list[str], width: int) -> Array | None:
        """The common case, ten times faster than splitting lines in Python."""
        text = "".join(lines)
        if text.isspace() or "." in text or _ZERO_PADDED.search(text):
            return None
        try:
            block = np.loadtxt(lines, np.int64, comments=None, delimiter=self.delimiter, ndmin=2)
        except ValueError:
            return None
        return block if block.shape[1] == width else None

    def _fields(self, lines: Iterator[Line], layout: Layout) -> Array:
        rows, width = [], len(layout.names)
        for number, line in lines:
            if not (cleaned := _clean(self.path, number, line)):
                continue
            fields = _split(cleaned, self.delimiter)
            if len(fields) < width or any(fields[width:]):
                raise InputError(
                    f"Line {number} of {self.path} has {len(fields)} fields where {width} were "
                    f"expected: {cleaned[:80]!r}. Complete it, or start it with # if it is no data."
                )
            if "#" in cleaned and '"' not in cleaned:
                self._refuse_hashtags(number, [fields[at] for at in layout.id_columns])
            # Files that were joined end to end repeat their header.
            if (fields := fields[:width]) != layout.header:
                rows.append(fields)
        return np.array(rows, dtype=str)

    def _refuse_hashtags(self, number: int, ids: list[str]) -> None:
        if tags := [node for node in ids if node.startswith("#")]:
            raise InputError(
                f"Line {number} of {self.path} has the id {tags[0]!r}, but lines that start with "
                "# are skipped as comments. Put such ids in double quotes."
            )


@contextmanager
def _opened(path: Path) -> Iterator[tuple[IO[str], IO[bytes]]]:
    """The decoded text, and the file beneath it, whose position tells the progress."""
    try:
        with path.open("rb") as raw:
            start = raw.peek(8)
            unpack = [f for magic, f in _DECOMPRESSORS.items() if start.startswith(magic)]
            stream = unpack[0](raw) if unpack else raw
            is_wide = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            with io.TextIOWrapper(stream, "utf-16" if is_wide else "utf-8-sig", "replace") as text:
                yield text, raw
    except (OSError, EOFError, zlib.error, lzma.LZMAError, csv.Error) as error:
        raise InputError(f"Cannot read {path}: {error}. Check that the file is whole.") from error


def _clean(path: Path, number: int, line: str) -> str:
    """A line's data, which is empty for comments and blank rows."""
    if not line.strip(_PADDING) or line.lstrip().startswith(_COMMENT_MARKS):
        return ""
    if "#" in line:
        line = _TRAILING_COMMENT.sub("", line)
    if "{" in line:
        line = _ATTRIBUTES.sub(r"\1", line)
    if "\ufffd" in line or "\0" in line:
        raise InputError(
            f"Line {number} of {path} is not UTF-8 text. Unpack a zip or tar archive, and save a "
            "spreadsheet or text in another encoding as 'CSV UTF-8'."
        )
    # An accent can be part of its letter or follow it, and one name must not become two nodes.
    return unicodedata.normalize("NFC", line.strip("\n\ufeff"))


def _split(line: str, delimiter: str | None) -> list[str]:
    if '"' not in line:
        fields = line.split(delimiter)
    elif delimiter is None:
        spaced = line.replace("\t", " ").strip()
        fields = next(csv.reader([spaced], delimiter=" ", skipinitialspace=True))
    else:
        fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [field.strip() for field in fields]


def _find_delimiter(lines: list[str]) -> str | None:
    # Commas come last, as they may be decimal commas.
    for delimiter in "\t;|,":
        rows = [_split(line, delimiter) for line in lines]
        widths = Counter(len(row) > 1 for row in rows)
        # In "1 2 0,5" and "1 2<tab>3" it is the space that separates the nodes.
        if widths[True] > widths[False] and not any(_TWO_NUMBERS.match(row[0]) for row in rows):
            return delimiter
    return None
