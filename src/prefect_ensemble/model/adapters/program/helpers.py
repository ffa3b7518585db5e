"""Finding the executables and scripts that a command leads to, beyond its first word.

Nothing is run. A Python script is followed through its imports, and any script through the other
scripts and executables that its text names.
"""

import ast
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from prefect_ensemble._compat.python import parse
from prefect_ensemble.model.places import is_local_data

_SCRIPT_SUFFIXES = {".py", ".sh", ".bash", ".r", ".jl", ".m", ".pl", ".rb", ".js", ".lua", ".jar"}
_BINARY_SIGNATURES = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_LONGEST_SCRIPT = 1_000_000
_WORD = re.compile(r"[\w./+-]{1,500}")
_REMARK = re.compile(r"^\s*#.*", re.MULTILINE)


def is_code(path: Path) -> bool:
    """Tell whether a file is an executable or a script. On some disks every file has the x bit."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(4)
    except (OSError, ValueError):
        return False
    return path.suffix.lower() in _SCRIPT_SUFFIXES or start.startswith((b"#!", *_BINARY_SIGNATURES))


def helpers_in(words: Iterable[str], home: Path, import_path: list[Path]) -> Iterator[Path]:
    """Yield the code that a command's arguments name, as paths, through the PATH or after -m."""
    previous = ""
    for argument in words:
        if previous == "-m":
            yield from _modules(f"{argument}.__main__", import_path)
        for word in dict.fromkeys([argument, *_WORD.findall(argument)]):
            if is_code(path := home / word) and (path == Path(word) or "../" in word):
                yield path
            # Any word might be the name of one of the system's own tools.
            elif "/" not in word and (found := shutil.which(word)) and is_local_data(found):
                yield Path(found)
        previous = argument


def with_what_they_use(code: Iterable[Path], import_path: list[Path]) -> list[Path]:
    """These files, and all the code that they lead to."""
    found: dict[Path, None] = {}
    pending = [(path, path.resolve().parent) for path in code]
    while pending:
        path, top = pending.pop()
        if (path := Path(os.path.normpath(path))) not in found:
            found[path] = None
            text = _script_text(path)
            imported = _imported(text, path.resolve().parent, [top, *import_path])
            pending += [(each, top) for each in imported]
            pending += [(each, each.parent) for each in _named(text, path.resolve().parent)]
    return list(found)


def _script_text(path: Path) -> str:
    """Empty for a binary, and for what came with the system or with Python."""
    if not is_local_data(str(path)) or path.stat().st_size > _LONGEST_SCRIPT:
        return ""
    data = path.read_bytes()
    return "" if b"\0" in data else data.decode("utf-8-sig", errors="replace")


def _named(text: str, folder: Path) -> Iterator[Path]:
    for word in set(_WORD.findall(_REMARK.sub("", text))):
        # What is left of "$HERE/solver" or "$(dirname $0)/solver" lies beside the script.
        for path in (folder / word, folder / word.partition("/")[2]):
            if is_code(path) and is_local_data(str(path)):
                yield path


def _imported(text: str, folder: Path, import_path: list[Path]) -> Iterator[Path]:
    try:
        nodes = ast.walk(parse(text))
    except (SyntaxError, ValueError, RecursionError):
        return  # it is not Python
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _modules(alias.name, import_path)
        elif isinstance(node, ast.ImportFrom):
            folders = [folder, *folder.parents][node.level - 1 :][:1] if node.level else import_path
            for alias in node.names:
                yield from _modules(f"{node.module or ''}.{alias.name}", folders)


def _modules(name: str, folders: list[Path]) -> Iterator[Path]:
    """Yield the files of a module and of the packages that it lies in."""
    for place in folders:
        for part in filter(None, name.split(".")):
            files = [place / f"{part}.py", place / part / "__init__.py"]
            compiled = [*place.glob(f"{part}.*.so"), place / f"{part}.so"]
            yield from (file for file in (*files, *compiled) if file.is_file())
            place /= part
