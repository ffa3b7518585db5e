"""A program's restart files as a few bytes, which a checkpoint can hold, and back.

The bytes are a line of JSON that lists the files, and then their content if that is small. Larger
content is streamed to the shelf, as a bundle of parts that the line names.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from prefect_ensemble.model.adapters.workspace.files import inside_folder
from prefect_ensemble.model.site import Shelf, Site, new_bundle

FORMAT_VERSION = 1
PART_BYTES = 16 * 2**20
INLINE_BYTES = 64 * 2**10


def find(folder: Path, patterns: Iterable[str]) -> list[str]:
    """List the files that match, or lie in a folder that does.

    Links that lead out of the member's folder are not followed.
    """
    matches = [path for pattern in patterns for path in folder.glob(pattern)]
    inside = [path for path in matches if path.resolve().is_relative_to(folder.resolve())]
    files = {each for path in inside for each in (path, *path.rglob("*")) if each.is_file()}
    return sorted(path.relative_to(folder).as_posix() for path in files)


def carry(source: Path, names: list[str], target: Path, *, keep: bool) -> None:
    """Bring files to another folder, in place of its own. Unless `keep`, the source is removed."""
    # Links first, while what they lead to is still there.
    for name in sorted(names, key=lambda name: not (source / name).is_symlink()):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).unlink(missing_ok=True)
        is_copied = keep or (source / name).is_symlink()
        (shutil.copy2 if is_copied else shutil.move)(source / name, target / name)
    if not keep:
        shutil.rmtree(source, ignore_errors=True)


def pack(
    folder: Path, names: list[str], shelf: Shelf, between_parts: Callable[[], object] = bool
) -> bytes:
    bundle, parts, files, buffer = new_bundle(), 0, [], bytearray()
    for name in names:
        with (folder / name).open("rb") as file:
            while chunk := file.read(min(PART_BYTES - len(buffer), 2**20)):
                buffer += chunk
                if len(buffer) == PART_BYTES:
                    shelf.put(f"{bundle}/{parts}", bytes(buffer))
                    parts += 1
                    buffer.clear()
                    between_parts()
            status = os.fstat(file.fileno())
            files.append([name, file.tell(), status.st_mode & 0o777, status.st_mtime_ns])
    if len(buffer) > INLINE_BYTES:
        shelf.put(f"{bundle}/{parts}", bytes(buffer))
        parts += 1
        buffer.clear()
    header: dict[str, Any] = {"format": FORMAT_VERSION, "files": files, "parts": parts}
    return json.dumps(header | ({"bundle": bundle} if parts else {})).encode() + b"\n" + buffer


def unpack(packed: bytes, folder: Path, site: Site) -> list[str]:
    """Write the files, and return their names. Raises ValueError if they cannot all be had."""
    line, _, inline = packed.partition(b"\n")
    header = json.loads(line)
    if header["format"] != FORMAT_VERSION:
        raise ValueError("another release saved its restart files")
    parts, left = _parts(header, inline, site), memoryview(b"")
    for name, size, mode, modified in header["files"]:
        path = folder / inside_folder(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        with path.open("wb") as file:
            while missing := size - file.tell():
                left = left or memoryview(next(parts))
                left = left[file.write(left[:missing]) :]
        path.chmod(mode)
        os.utime(path, ns=(modified, modified))  # a program may look for its newest
    return [name for name, *_ in header["files"]]


def _parts(header: dict[str, Any], inline: bytes, site: Site) -> Iterator[bytes]:
    for number in range(header["parts"]):
        if (part := site.find(f"{header['bundle']}/{number}")) is None:
            raise ValueError("a part of its restart files is missing or damaged")
        yield part
    yield inline
