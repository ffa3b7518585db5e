"""The present state of a file, a search for files or a variable, in the words of a record."""

import glob
import json
import os
from collections.abc import Callable
from pathlib import Path

import psutil

from prefect_ensemble.changes.source import text_digest
from prefect_ensemble.io.digests import digest, file_digest

ABSENT, PRESENT = "absent", "present"
# Too few to give a secret away.
_VARIABLE_DIGITS = 4


def content_of(path: Path) -> str:
    """Return a digest of a file or a folder. In Python code, comments and layout do not count."""
    try:
        if path.is_dir():
            return folder_content([path], lambda file: False)
        if not path.is_file():
            return ABSENT
        return text_digest(path.read_bytes()) if path.suffix == ".py" else file_digest(path)
    except OSError:
        return ABSENT


def folder_content(paths: list[Path], is_exempt: Callable[[Path], bool]) -> str:
    """Return one digest of some files, and of all the files in some folders."""
    contents: dict[str, str] = {}
    for path in sorted(paths):
        for file in [path] if path.is_file() else sorted(path.rglob("*")):
            if file.is_file() and "__pycache__" not in file.parts and not is_exempt(file):
                name = str(file.relative_to(path.parent))
                # A pattern such as */rain.nc matches many files of one name.
                contents[name] = contents.get(name, "") + content_of(file)
    return digest(json.dumps(contents))


def presence_of(path: str | Path) -> str:
    return PRESENT if os.path.exists(path) else ABSENT  # noqa: PTH110


def stamp_of(path: str | Path) -> int:
    """Return the time of a file's last change in nanoseconds, or 0 if there is no such file."""
    try:
        return Path(path).stat().st_ctime_ns
    except (OSError, ValueError):
        return 0


def matches_of(pattern: str, folder: str = "/") -> list[str]:
    """Return what a pattern matches, apart from hidden files and Python's own caches."""
    found = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
    return sorted(os.path.normpath(each) for each in found if "__pycache__" not in each)


def files_being_written() -> set[str]:
    """Return the files that this process holds open for writing, as it does a log."""
    files = psutil.Process().open_files()
    return {each.path for each in files if getattr(each, "mode", "r")[0] in "wa"}


def value_of(variable: str) -> str:
    value = os.environ.get(variable)
    return ABSENT if value is None else digest(os.fsencode(value))[:_VARIABLE_DIGITS]
