"""A table's file as lines of text, whatever its format and however it is packed and encoded."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.tables.extents import check_sheets
from prefect_ensemble.io.tables.limits import SPLIT_IT, most_unpacked, require_expansion
from prefect_ensemble.io.tables.options import TableFormat
from prefect_ensemble.io.tables.typed import check_parquet, parquet_lines, workbook_lines
from prefect_ensemble.io.text import find_encoding, read_lines

_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ZIP = b"PK\x03\x04"
_IN_A_WORKBOOK = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_TYPED = {"Parquet": parquet_lines, "a workbook": workbook_lines}
_FORMATS = {
    "Parquet": rb"PAR1",
    "a workbook": rb"\xd0\xcf\x11\xe0|PK\x03\x04",
    "JSON": rb'(\xef\xbb\xbf)?\s*(\[\s*)*\{\s*"',
    "NetCDF": rb"CDF[\x01\x02\x05]|\x89HDF",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "GRIB": rb"GRIB...[\x01\x02]",
    "HDF4": rb"\x0e\x03\x13\x01",
    "a NumPy array": rb"\x93NUMPY",
    "an Arrow or Feather file": rb"ARROW1|FEA1",
    "a MATLAB file": rb"MATLAB \d\.\d MAT",
    "an R data file": rb"RD[XA]\d\n|X\n\0\0\0",
    "a pickle": rb"\x80[\x02-\x05]",
    "an SQLite database": rb"SQLite format 3\0",
    "a shapefile": rb"\0\0\x27\x0a",
    "a PDF document": rb"%PDF-",
    "a PNG image": rb"\x89PNG",
    "a JPEG image": rb"\xff\xd8\xff",
    "HTML or XML": rb"(?i)\s*<(\?xml|!doctype|html)",
    "a tar archive": rb".{257}ustar",
    "a 7z archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
    "a Zstandard archive": rb"\x28\xb5\x2f\xfd",
}
_STREAMED_SAMPLE_BYTES = 2**16
FRAME = "a DataFrame"
"""The format of a file that the user's own function has read."""


@dataclass(frozen=True)
class TableSource:
    path: Path
    form: TableFormat
    format: str
    """`text`, or as a message would name it."""
    encoding: str = "utf-8"

    @classmethod
    def of(cls, path: Path, form: TableFormat, most_bytes: int | None = None) -> "TableSource":
        """Tell a file's format and encoding from its content, and check its size.

        With no `most_bytes` it may have any size, and is judged by its first lines.
        """
        with _unpacked(path, form.entry) as (stream, _):
            content = stream.read(_STREAMED_SAMPLE_BYTES)
            named = (
                name for name, start in _FORMATS.items() if re.match(start, content, re.DOTALL)
            )
            found = next(named, "text")
            if form.sheet is not None and found != "a workbook":
                raise InputError(f"sheet is for workbooks, and this is {found}. Remove it.")
            size = path.stat().st_size
            if found == "a workbook":
                check_sheets(stream, form.sheet, size)
            elif found == "Parquet" and most_bytes is not None:
                check_parquet(stream, size)
            if found not in ("text", "JSON"):
                return cls(path, form, found)
            if most_bytes is None:
                content += stream.readline(_STREAMED_SAMPLE_BYTES)
                # A line feed may be only the start of a wide character.
                content += stream.read(-len(content) % 4 if b"\0" in content else 0)
            else:
                if size <= most_bytes:
                    content += stream.read(min(most_bytes, most_unpacked(size)))
                if max(size, len(content)) > most_bytes:
                    raise InputError(
                        f"the table is too large: the limit is {most_bytes // 2**20} MiB. "
                        + SPLIT_IT
                    )
                require_expansion(len(content), size)
        unknown = f"in an unknown format, which starts with {content[:8]!r}"
        try:
            encoding = form.encoding or find_encoding(content)
        except InputError:
            if b"\0" not in content:
                raise
            return cls(path, form, unknown)
        is_binary = b"\0" in content[:32].partition(b"\n")[0] and not re.search("16|32", encoding)
        return cls(path, form, unknown if is_binary else found, encoding)

    @property
    def is_typed(self) -> bool:
        """Whether it is Parquet or a workbook, whose lines we write ourselves as plain CSV."""
        return self.format in _TYPED

    @property
    def row_word(self) -> str:
        """What messages call a row."""
        return "row" if self.format == FRAME else "line"

    def require_table(self) -> None:
        if self.format != "text" and not self.is_typed:
            raise InputError(
                f"this is {self.format}. Tables are read from text, Parquet and workbooks, which "
                "may be packed with zip, gzip, bzip2 or xz, and an input may also be NetCDF, Zarr "
                "or GeoTIFF, unpacked. Convert it to one of those."
            )

    @contextmanager
    def lines(self) -> Iterator[tuple[Iterator[str], Callable[[], float]]]:
        """Yield the lines, and a function that tells which share of them has been read."""
        with _unpacked(self.path, self.form.entry) as (stream, raw):
            size = max(1, self.path.stat().st_size)
            if self.is_typed:
                lines = _TYPED[self.format](stream, self.form)
            else:
                lines = read_lines(stream, self.encoding)
            if skip := self.form.skip:
                # Left blank, so that the others keep their numbers.
                skipped = range(skip + 1) if isinstance(skip, int) else set(skip)
                lines = ("\n" if at in skipped else line for at, line in enumerate(lines, 1))
            yield lines, lambda: 1 if raw.closed else raw.tell() / size


@contextmanager
def _unpacked(path: Path, entry: str | None) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Open a file, and yield both its unpacked content and the raw file beneath that."""
    try:
        if path.exists() and not path.is_file():
            raise InputError("this is not a file. Give the path of a table.")
        with path.open("rb") as raw:
            start = raw.peek(8)
            unpackers = [each for magic, each in _UNPACKERS.items() if start.startswith(magic)]
            if start.startswith(_ZIP):
                yield _from_zip(raw, entry), raw
            else:
                yield unpackers[0](raw) if unpackers else raw, raw
    except (gzip.BadGzipFile, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(
            f"it cannot be unpacked ({error}). Check that the file is whole."
        ) from None
    except OSError as error:
        raise InputError(
            f"cannot read {path} ({error.strerror or error}). Check the path."
        ) from None


def _from_zip(raw: IO[bytes], entry: str | None) -> IO[bytes]:
    archive = zipfile.ZipFile(raw)
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
    if _IN_A_WORKBOOK.intersection(names):
        raw.seek(0)
        return raw
    if entry is None and len(names) != 1:
        raise InputError(
            f"the zip archive holds {len(names)} files. Name one with entry. {suggest('', names)}"
        )
    if entry is not None and entry not in names:
        raise InputError(f"the zip archive has no entry '{entry}'. {suggest(entry, names)}")
    try:
        return archive.open(entry or names[0])
    except RuntimeError as error:  # a password, or a rare method of packing
        raise InputError(f"it cannot be unpacked here ({error}). Unpack it first.") from None
