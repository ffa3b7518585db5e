"""Files that lie beside the checkpoints: large parts of states, and what a member's next try needs.

A *bundle* is a folder of parts, which is written once and named in the states that need it. It is
kept, archived and removed with the checkpoints that hold those states.

Guarantee: a bundle is durable before anything names it, and is removed only after all that names
it. A kill in between leaves a bundle that nothing names, which the end of the next run removes.
"""

import copy
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.model.site import bundles_in, member_of
from prefect_ensemble.store.arrays import with_checksum, without_checksum
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.store.volumes.volume import StorageError, Volume

FORMAT_VERSION = 1
_FOLDER = f"shelf-{FORMAT_VERSION}"


@dataclass(frozen=True)
class ShelfFolder:
    """One store's shelf, beside the store or in its archive."""

    volume: Volume
    folder: str

    @classmethod
    def beside(cls, place: Place, store_id: str) -> "ShelfFolder":
        # A copy, as a volume keeps count of what it has to sync, and commits have another thread.
        return cls(copy.copy(place.volume), f"{place.checkpoints}/{_FOLDER}/{store_id}")

    @classmethod
    def in_archive(cls, archive: Place) -> "ShelfFolder":
        return cls(archive.volume, f"{archive.name}/{_FOLDER}")

    def get(self, key: str) -> bytes | None:
        """Read one part, or return None if it is absent or damaged."""
        return without_checksum(self.volume.get(f"{self.folder}/{key}") or b"")

    def sizes(self) -> dict[str, int]:
        return self.volume.sizes(self.folder)

    def delete(self, keys: Iterable[str], grant: str) -> None:
        for key in keys:
            self.volume.delete(f"{self.folder}/{key}", grant)
        self.volume.sync()

    def copy_bundles(self, bundles: Collection[str], target: "ShelfFolder", grant: str) -> None:
        """Copy part by part, passing over those that are there already."""
        present = target.sizes()
        for key, size in self.sizes().items():
            if bundle_of(key) in bundles and present.get(key) != size:
                data = self.volume.get(f"{self.folder}/{key}") or b""
                target.volume.put(f"{target.folder}/{key}", data, grant)
                if target.volume.get(f"{target.folder}/{key}") != data:
                    raise StorageError(f"The copy of {self.folder}/{key} differs from it.")
        target.volume.sync()


@dataclass(frozen=True)
class StoreShelf:
    """The `Shelf` of a store's members."""

    own: ShelfFolder
    grant: str

    @classmethod
    def of(cls, writer: Writer, store_id: str) -> "StoreShelf":
        return cls(ShelfFolder.beside(writer.place, store_id), writer.grant)

    def get(self, key: str) -> bytes | None:
        return self.own.get(key)

    def put(self, key: str, data: bytes) -> None:
        self.own.volume.put(f"{self.own.folder}/{key}", with_checksum(data), self.grant)
        self.own.volume.sync()

    def clear(self, folder: str) -> None:
        names = self.own.volume.sizes(f"{self.own.folder}/{folder}")
        self.own.delete((f"{folder}/{name}" for name in names), self.grant)

    def forget(self, chosen: NDArray[np.bool_]) -> None:
        """Remove what the chosen members have left for their next try."""
        members = {key: member_of(key) for key in self.own.sizes()}
        keys = [key for key, at in members.items() if at is not None and chosen[at : at + 1].any()]
        self.own.delete(keys, self.grant)

    def sweep(self, needed: Collection[str]) -> None:
        """Remove the bundles that are neither needed nor left for a next try. No batch may run."""
        keys = self.own.sizes()
        left = (self.get(key) or b"" for key in keys if member_of(key) is not None)
        kept = {*needed, *(bundle for each in left for bundle in bundles_in(each))}
        spare = [key for key in keys if member_of(key) is None and bundle_of(key) not in kept]
        self.own.delete(spare, self.grant)


def bundle_of(key: str) -> str:
    return key.partition("/")[0]


def clear_shelves(writer: Writer) -> None:
    """Remove the shelf of whatever store was here before."""
    every = ShelfFolder(writer.place.volume, f"{writer.place.checkpoints}/{_FOLDER}")
    every.delete(every.sizes(), writer.grant)
