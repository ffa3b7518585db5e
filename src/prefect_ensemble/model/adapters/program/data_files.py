"""Telling the watch on a model's files of those that a program is given in its arguments."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

EVENT = "prefect_ensemble.file"
"""An audit event, with a path and the flags with which another process is taken to open it."""
_COMPARED_BYTES = 2**16


@contextlib.contextmanager
def reporting(paths: list[Path]) -> Iterator[None]:
    """Around a run. A file that is made or appended to meanwhile is an output, such as a log."""
    sizes = {path: path.stat().st_size for path in paths if _is_file(path)}
    ends = {path: _bytes_before(path, size) for path, size in sizes.items()}
    for path in sizes:
        sys.audit(EVENT, str(path), os.O_RDONLY)
    try:
        yield
    finally:
        for path in filter(_is_file, paths):
            size = sizes.get(path, -1)
            has_grown = path.stat().st_size > size
            if has_grown and (size < 0 or _bytes_before(path, size) == ends[path]):
                sys.audit(EVENT, str(path), os.O_WRONLY)


def _is_file(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113 (any text is tried)


def _bytes_before(path: Path, end: int) -> bytes:
    with path.open("rb") as file:
        return file.read(end - file.seek(max(end - _COMPARED_BYTES, 0)))
