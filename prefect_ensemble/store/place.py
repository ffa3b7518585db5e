"""Where a store lies, and the keys of what lies beside it."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from prefect_ensemble.errors import InputError
from prefect_ensemble.store.access import storage_options
from prefect_ensemble.store.folder import FolderVolume
from prefect_ensemble.store.volume import Volume

__all__ = ["Place", "Writer", "locate", "storage_options"]


@dataclass(frozen=True)
class Place:
    location: str
    """The path or URL, as shown to people."""
    volume: Volume
    name: str
    """The key of the store's own folder in the volume."""

    @property
    def lock(self) -> str:
        return f"{self.name}.lock"

    @property
    def checkpoints(self) -> str:
        return f"{self.name}.checkpoints"

    def get(self, key: str) -> bytes | None:
        return self.volume.get(f"{self.name}/{key}")


@dataclass(frozen=True)
class Writer:
    """A place, with the grant under which it is written. Keys start at the store's own folder."""

    place: Place
    grant: str

    def put(self, key: str, data: bytes) -> None:
        self.place.volume.put(f"{self.place.name}/{key}", data, self.grant)

    def delete(self, key: str) -> None:
        self.place.volume.delete(f"{self.place.name}/{key}", self.grant)

    def sync(self) -> None:
        self.place.volume.sync()


def locate(location: str | os.PathLike[str]) -> Place:
    text = os.fspath(location)
    if text.startswith("file://"):
        text = unquote(urlsplit(text).path)
    if "://" in text:
        raise InputError(f"Stores cannot lie at {urlsplit(text).scheme}:// addresses. Give a path.")
    # Through any link, so that two names for one store share its lock.
    path = Path(text).expanduser().resolve()
    return Place(str(path), FolderVolume(path.parent), path.name)
