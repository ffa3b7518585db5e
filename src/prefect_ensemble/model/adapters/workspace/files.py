"""The files that a model's declaration names, and making sure that they stay as they were."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.digests import file_digest
from prefect_ensemble.model.adapters.adapter import listed

Files = Sequence[str | Path] | Mapping[str, str | Path]
"""Paths, or a mapping from the name in the member's folder to the path."""

_TEMPLATE_SUFFIXES = (".j2", ".jinja", ".template")
_SETTLED_SECONDS = 2


class FileChangedError(Exception):
    """A file is no longer as set-up found it."""


@dataclass(frozen=True)
class PinnedFile:
    """A file that may be too large to travel, with the content that set-up found."""

    path: Path
    digest: str
    stamp: tuple[int, int] | None
    """While the file keeps this, no worker needs to read it to know that it is the same."""

    @classmethod
    def pin(cls, path: Path) -> "PinnedFile":
        try:
            stamp = _stamp(path)
            # Within one tick of the file system's clock, a second write leaves the time as it is.
            is_settled = stamp[1] / 1e9 < time.time() - _SETTLED_SECONDS
            return cls(path, file_digest(path), stamp if is_settled else None)
        except OSError as error:
            raise unreadable(path, error) from None

    def checked(self) -> Path:
        if _stamp(self.path) != self.stamp and file_digest(self.path) != self.digest:
            raise FileChangedError(f"{self.path} was changed after the run began. Restore it.")
        return self.path


def walk(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield a file, or a folder and all that lies in it. Links are followed."""
    if path.is_dir() and path.resolve() in above:
        raise InputError(f"{path} is a link to a folder that it lies in. Remove the link.")
    if path.exists() and not (path.is_dir() or path.is_file()):
        raise InputError(f"{path} is neither a file nor a folder. Remove it.")
    yield path
    try:
        inside = sorted(path.iterdir()) if path.is_dir() else []
    except OSError as error:
        raise unreadable(path, error) from None
    for each in inside:
        yield from walk(each, (*above, path.resolve()))


def inside_folder(name: str | Path) -> str:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise InputError(f"'{name}' is outside the member's folder. Give a path within it.")
    return str(name)


def by_name(
    folder: Path, files: Files, suffixes: tuple[str, ...] = _TEMPLATE_SUFFIXES
) -> dict[str, Path]:
    """Return each file's path, by its name in the member's folder."""
    if not isinstance(files, Mapping):
        paths = [Path(each) for each in listed(files)]
        names = [path.stem if path.suffix in suffixes else path.name for path in paths]
        if len(set(names)) < len(names):
            raise InputError(
                f"Two of {', '.join(map(str, paths))} would have one name in the member's folder. "
                "Give a mapping from each name to its path."
            )
        files = dict(zip(names, paths, strict=True))
    return {inside_folder(name): folder / Path(path).expanduser() for name, path in files.items()}


def unreadable(path: Path, error: OSError) -> InputError:
    return InputError(
        f"Cannot read {path} ({error.strerror}). Relative paths start at the model's file."
    )


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_ctime_ns
