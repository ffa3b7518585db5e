"""The one interface through which stores and checkpoints are written.

Guarantee: a put or delete is atomic, and takes effect only while its grant stands. It is durable
once `sync` has returned. Nothing is promised about the order of writes between two syncs.

A *grant* is a key. The owner of a store holds `<lock>/<token>`, and makes `<lock>/<token>/<name>`
for each batch. Revoking a grant revokes those below it, and removes every key below it.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from prefect_ensemble.errors import EnsembleError


class StorageError(EnsembleError):
    """The storage failed; trying again may work."""


class StorageFullError(EnsembleError):
    """The storage has no room; trying again will not work until some is made."""


class OwnershipLostError(EnsembleError):
    def __init__(
        self, message: str = "Another run has taken over this store, so this one stops."
    ) -> None:
        super().__init__(message)


@dataclass(frozen=True)
class Claim:
    grant: str
    record: bytes
    age: float
    """Seconds since the claim was made or renewed."""


class Volume(ABC):
    """The folder or bucket in which a store lies, beside its checkpoints and its lock."""

    @abstractmethod
    def get(self, key: str) -> bytes | None: ...

    @abstractmethod
    def sizes(self, folder: str) -> dict[str, int]:
        """The size of everything below `folder`, by its key relative to that folder."""

    @abstractmethod
    def is_vacant(self, folder: str) -> bool:
        """Whether nothing is at or below this key. Quick, however much is there."""

    @abstractmethod
    def put(self, key: str, data: bytes, grant: str) -> None: ...

    @abstractmethod
    def delete(self, key: str, grant: str) -> None:
        """Remove a key. One that is absent is no error."""

    def delete_all(self, keys: Sequence[str], grant: str) -> None:
        """Remove keys, in any order."""
        for key in keys:
            self.delete(key, grant)

    @abstractmethod
    def sync(self) -> None:
        """Make durable whatever this object has put or deleted."""

    @abstractmethod
    def claim(self, grant: str, record: bytes) -> bool:
        """Make the owner's grant, unless its lock has one. Of several rivals, one succeeds."""

    @abstractmethod
    def claimant(self, lock: str) -> Claim | None: ...

    @abstractmethod
    def renew(self, grant: str) -> None:
        """Reset the age of the owner's claim."""

    @abstractmethod
    def delegate(self, grant: str) -> None:
        """Make a batch's grant, below the owner's."""

    @abstractmethod
    def revoke(self, grant: str) -> None:
        """End a grant. One that has already ended is no error."""

    @abstractmethod
    def zarr_store(self, folder: str) -> Any:
        """What `xarray.open_zarr` takes, to read the store in this folder."""

    def forget_absences(self) -> None:  # noqa: B027
        """Let other programs here see what this object looked for before it was made."""

    def ignores_case(self) -> bool:
        """Whether Q and q are the same key."""
        return False


def parent_of(key: str) -> str:
    return key.rpartition("/")[0]
