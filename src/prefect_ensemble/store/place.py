"""Where a store lies, and the keys of what lies beside it."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from prefect_ensemble.errors import InputError, import_extra
from prefect_ensemble.store.volumes.access import Access
from prefect_ensemble.store.volumes.folder import FolderVolume
from prefect_ensemble.store.volumes.memory import MemoryVolume
from prefect_ensemble.store.volumes.volume import Volume


@dataclass(frozen=True)
class Place:
    location: str
    """The path or URL, as shown to people."""
    volume: Volume
    name: str
    """The key of the store's own folder in the volume."""
    access: Access = field(default_factory=Access, repr=False, compare=False)
    """For the places that go with this one, such as its archive, in whichever process."""

    @property
    def lock(self) -> str:
        return f"{self.name}.lock"

    @property
    def checkpoints(self) -> str:
        return f"{self.name}.checkpoints"

    def get(self, key: str) -> bytes | None:
        return self.volume.get(f"{self.name}/{key}")

    def locate(self, location: str) -> "Place":
        """Find a place that this store names, and reach it with the same credentials."""
        return _locate(location, self.access, is_known=True)

    def reaching(self, *locations: str | None) -> "Place":
        """Add the credentials that workers need for this place and for those locations."""
        if any(location and "://" in location.removeprefix("file://") for location in locations):
            return replace(self, access=self.access.completed())
        return self


@dataclass(frozen=True)
class Writer:
    """A place, with the grant under which it is written. Keys start at the store's own folder."""

    place: Place
    grant: str

    def put(self, key: str, data: bytes) -> None:
        self.place.volume.put(f"{self.place.name}/{key}", data, self.grant)

    def delete(self, key: str) -> None:
        self.place.volume.delete(f"{self.place.name}/{key}", self.grant)

    def delete_array(self, name: str) -> None:
        for key in self.place.volume.sizes(f"{self.place.name}/{name}"):
            self.delete(f"{name}/{key}")

    def sync(self) -> None:
        self.place.volume.sync()


def locate(location: str | os.PathLike[str]) -> Place:
    """The place at a path, or at a file:// or s3:// URL. Nothing is read yet."""
    return _locate(os.fspath(location), Access(), is_known=False)


def in_memory(name: str = "memory") -> Place:
    return Place(name, MemoryVolume(), "store")


def _locate(text: str, access: Access, is_known: bool) -> Place:
    if text.startswith("file://"):
        text = unquote(urlsplit(text).path)
    scheme, is_url, rest = text.partition("://")
    if is_url and scheme.lower() == "s3":
        return _in_bucket(rest, access, is_known)
    if is_url:
        raise InputError(f"Stores cannot lie at {scheme}:// addresses. Give a path or s3://.")
    if text.startswith("s3:/"):
        raise InputError("An S3 address starts with s3://. In Python, give it as text, not a Path.")
    # Through any link, so that two names for one store share its lock.
    path = Path(text).expanduser().resolve()
    return Place(str(path), FolderVolume(path.parent), path.name, access)


def _in_bucket(address: str, access: Access, is_known: bool) -> Place:
    name, *parts = re.split("/+", address.rstrip("/"))
    # The address is not repeated: it may hold a password.
    if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and parts and address.isprintable()):
        raise InputError(
            "An S3 address names a bucket and a folder in it, as in s3://bucket/study.zarr, and "
            "holds no credentials."
        )
    if {".", ".."} & set(parts):
        raise InputError("An S3 address cannot hold '.' or '..' as a folder. Spell it out.")
    import_extra("obstore", "s3", "A store on s3://")
    from prefect_ensemble.store.volumes.bucket import Bucket
    from prefect_ensemble.store.volumes.objects import ObjectVolume

    access = access.completed()
    volume = ObjectVolume(Bucket(name, "/".join(parts[:-1]), access, has_answered=is_known))
    return Place(f"s3://{name}/{'/'.join(parts)}", volume, parts[-1], access)
