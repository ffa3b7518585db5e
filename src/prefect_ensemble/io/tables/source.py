"""The lines of a table's file, however it is packed and encoded."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.text import find_encoding, read_lines

_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_STREAMED_SAMPLE_BYTES = 2**16


@dataclass(frozen=True)
class Source:
    path: Path
    encoding: str

    @classmethod
    def of(cls, path: Path, encoding: str | None, most_bytes: int | None) -> "Source":
        """A file of any size, with `most_bytes` None, is judged by its first lines."""
        with _unpacked(path) as (stream, _):
            size = path.stat().st_size
            if most_bytes is None:
                content = stream.read(_STREAMED_SAMPLE_BYTES)
                content += stream.readline(_STREAMED_SAMPLE_BYTES)
                # A line feed may be only the start of a wide character.
                content += stream.read(-len(content) % 4 if b"\0" in content else 0)
            elif size > most_bytes or len(content := stream.read(most_bytes + 1)) > most_bytes:
                raise InputError(
                    f"the table is too large: the limit is {most_bytes // 2**20} MiB. Split it, or "
                    "save it as NetCDF or Zarr."
                )
        if content.startswith(_WORKBOOKS):
            raise InputError("this is a workbook or an archive. Save the sheet as CSV.")
        return cls(path, encoding or find_encoding(content))

    @contextmanager
    def lines(self) -> Iterator[tuple[Iterator[str], Callable[[], float]]]:
        """The lines, and a function that tells which share of them has been read."""
        with _unpacked(self.path) as (stream, raw):
            size = max(1, self.path.stat().st_size)
            yield read_lines(stream, self.encoding), lambda: 1 if raw.closed else raw.tell() / size


@contextmanager
def _unpacked(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The content, and the file beneath it."""
    try:
        if path.exists() and not path.is_file():
            raise InputError("this is not a file. Give the path of a table.")
        with path.open("rb") as raw:
            start = raw.peek(8)
            unpackers = [each for magic, each in _UNPACKERS.items() if start.startswith(magic)]
            yield unpackers[0](raw) if unpackers else raw, raw
    except (gzip.BadGzipFile, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(
            f"it cannot be unpacked ({error}). Check that the file is whole."
        ) from None
    except OSError as error:
        raise InputError(
            f"cannot read {path} ({error.strerror or error}). Check the path."
        ) from None
