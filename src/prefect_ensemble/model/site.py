"""What a model that starts other programs needs to know of the run that it is part of."""

import re
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from prefect_ensemble.io.atomic import write_atomically
from prefect_ensemble.processes.scratch import process_folder

_BUNDLE = re.compile(rb"bundle-of-files-[0-9a-f]{32}")


class Interrupted(BaseException):
    """The run is stopping, and has ended the member's program. That is no fault of the member."""


class ReadOnlyShelf(Protocol):
    def get(self, key: str) -> bytes | None:
        """Return what is kept under a key, or None if it is absent or damaged."""


class Shelf(ReadOnlyShelf, Protocol):
    """Where a member leaves what is too large for a checkpoint, or what its next try will need."""

    def put(self, key: str, data: bytes) -> None:
        """Durable once this has returned."""

    def clear(self, folder: str) -> None:
        """Remove every key that starts with `folder/`."""


@dataclass(frozen=True)
class ScratchShelf:
    """The shelf of members that have no store. By default it ends with this process."""

    folder: Path | None = None

    def get(self, key: str) -> bytes | None:
        return path.read_bytes() if (path := self._path(key)).is_file() else None

    def put(self, key: str, data: bytes) -> None:
        self._path(key).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self._path(key), data)

    def clear(self, folder: str) -> None:
        for path in self._path(folder).glob("*"):
            path.unlink()

    def items(self) -> Iterator[tuple[str, bytes]]:
        """Yield each key with its content, the bundles before whatever may name them."""
        for path in sorted(self._path("").rglob("[!.]*")):
            if path.is_file():
                yield path.relative_to(self._path("")).as_posix(), path.read_bytes()

    def _path(self, key: str) -> Path:
        return (self.folder or process_folder()) / key


@dataclass(frozen=True)
class Site:
    """The surroundings of some members. The defaults are those of a trial, which has no store."""

    cores: int = 1
    """How many each member may use."""
    shelf: Shelf = field(default_factory=ScratchShelf)
    other_shelves: tuple[ReadOnlyShelf, ...] = ()
    """Those of the store's archive, and of the store that the study starts from."""
    store: str = ""
    """The store's path or URL."""
    store_id: str = ""
    run: str = ""
    """What tells this run of the study from earlier ones."""
    first_member: int | None = None
    """The store's number for the first of these members."""
    must_stop: Callable[[], bool] = bool

    def find(self, key: str) -> bytes | None:
        found = (shelf.get(key) for shelf in (self.shelf, *self.other_shelves))
        return next((data for data in found if data is not None), None)

    def member(self, row: int) -> int | None:
        return None if self.first_member is None else self.first_member + row


def new_bundle() -> str:
    """Name a folder of the shelf. It is kept for as long as a checkpoint holds this name."""
    return f"bundle-of-files-{uuid.uuid4().hex}"


def bundles_in(state: bytes) -> set[str]:
    """Return the bundles that a saved state refers to, found without unpickling it."""
    return {name.decode() for name in _BUNDLE.findall(state)}


def member_key(member: int, subject: str) -> str:
    """Return the folder of the shelf in which a member's next try looks for its files."""
    return f"member-{member}/{subject}"


def member_of(key: str) -> int | None:
    """Return the member that a key of the shelf is for, or None if it is part of a bundle."""
    found = re.match(r"member-(\d+)/", key)
    return int(found[1]) if found else None
