"""A volume in an S3 bucket.

A grant stands while the object `<grant>/granted` exists. To write, its holder uploads below the
grant, sees that it stands, and has the server copy the upload into place. Revoking removes the
marker and every upload, so a writer that was paused, however long, has nothing left to copy.
(A put on condition of the ETag is not enough: it still lands if the new owner has left the key
alone, or has removed it, or has written the same bytes.)

`<lock>/claim` names the latest owner's grant, and changes only by compare-and-swap.

Limits: a copy that the server has begun may end just after the revocation. And a delete cannot be
staged: a holder that is paused between its check and its request still removes that one key. It
then says so, and `verify` finds the gap.
"""

import datetime
import uuid
from collections.abc import Callable
from typing import Any

from prefect_ensemble.errors import InputError
from prefect_ensemble.store.volumes.bucket import Bucket
from prefect_ensemble.store.volumes.volume import (
    Claim,
    OwnershipLostError,
    StorageError,
    Volume,
    parent_of,
)

_CLAIM, _GRANTED, _RENEWED = "claim", "granted", "renewed"
_MOST_ROUNDS = 50


class ObjectVolume(Volume):
    def __init__(self, bucket: Bucket) -> None:
        self.bucket = bucket

    def get(self, key: str) -> bytes | None:
        return self.bucket.get(key)

    def sizes(self, folder: str) -> dict[str, int]:
        return self.bucket.sizes(folder)

    def is_vacant(self, folder: str) -> bool:
        return not self.bucket.has_below(folder) and self.bucket.modified(folder) is None

    def put(self, key: str, data: bytes, grant: str) -> None:
        staged = f"{grant}/{uuid.uuid4().hex}"
        self._put_below(grant, staged, data)
        if not self.bucket.copy(staged, key):
            raise OwnershipLostError
        self.bucket.delete(staged)

    def delete(self, key: str, grant: str) -> None:
        if not self._stands(grant):
            raise OwnershipLostError
        self.bucket.delete(key)
        if not self._stands(grant):
            raise OwnershipLostError(
                f"Another run took over this store while this one removed {self.bucket.url(key)}. "
                "When that run has ended, check the store with `prefect-ensemble verify --repair`."
            )

    def sync(self) -> None:
        """An object is durable once the server has answered."""

    def claim(self, grant: str, record: bytes) -> bool:
        lock = parent_of(grant)
        key, token = f"{lock}/{_CLAIM}", grant.removeprefix(f"{lock}/")
        latest, tag = self.bucket.get_tagged(key) or (None, None)
        if latest and self._stands(f"{lock}/{latest.decode()}"):
            return False
        self.bucket.put(f"{grant}/{_GRANTED}", record)
        if not self.bucket.swap(key, token.encode(), tag) and tag and tag.startswith('"'):
            # Ceph before 2025 and DigitalOcean Spaces match an ETag only without its quotes.
            self.bucket.swap(key, token.encode(), tag.strip('"'))
        # Not the swap's own answer: one that was sent twice is refused though it took effect.
        if self.bucket.get(key) == token.encode():
            self._require_conditional_writes(grant)
            # Whoever revoked the owner before may have died before its batches were fenced.
            self._empty(lock, grant, lambda name: name.partition("/")[0] not in (_CLAIM, token))
            if self._stands(grant):
                return True
        self.revoke(grant)
        return False

    def claimant(self, lock: str) -> Claim | None:
        token = self.bucket.get(f"{lock}/{_CLAIM}")
        if not token:
            return None
        grant = f"{lock}/{token.decode()}"
        record = self.bucket.get(f"{grant}/{_GRANTED}")
        if record is None:
            return None
        now = self._now(grant)
        since = self.bucket.modified(f"{grant}/{_RENEWED}")
        since = since or self.bucket.modified(f"{grant}/{_GRANTED}")
        return Claim(grant, record, max((now - since).total_seconds(), 0)) if since else None

    def renew(self, grant: str) -> None:
        # Writing the marker again could bring a revoked grant back.
        self._put_below(grant, f"{grant}/{_RENEWED}", b"")

    def delegate(self, grant: str) -> None:
        self._put_below(parent_of(grant), f"{grant}/{_GRANTED}", b"")

    def revoke(self, grant: str) -> None:
        self.bucket.delete(f"{grant}/{_GRANTED}")
        self._empty(grant)

    def zarr_store(self, folder: str) -> Any:
        from prefect_ensemble.store.volumes.bucket_zarr import BucketStore

        return BucketStore(self.bucket, folder)

    def _stands(self, grant: str) -> bool:
        return self.bucket.get(f"{grant}/{_GRANTED}") is not None

    def _put_below(self, grant: str, key: str, data: bytes) -> None:
        """Write a key, and then check the grant.

        If that still stands, revoking will find the key.
        """
        self.bucket.put(key, data)
        if not self._stands(grant):
            self.bucket.delete(key)
            raise OwnershipLostError

    def _empty(
        self, folder: str, owner: str | None = None, chosen: Callable[[str], bool] = bool
    ) -> None:
        """Delete the keys below a folder in rounds, since a batch may still be staging more."""
        maybe_markers: set[str] = set()
        for _ in range(_MOST_ROUNDS):
            sizes = self.bucket.sizes(folder)
            names = [name for name in sizes if chosen(name) and name not in maybe_markers]
            if not names:
                return
            if owner and not self._stands(owner):
                return  # the list may show the keys of a successor
            self.bucket.delete(*(f"{folder}/{name}" for name in names))
            # A console's folder markers are listed as empty objects, which obstore cannot delete.
            maybe_markers.update(name for name in names if not sizes[name])
        raise StorageError(
            f"Could not empty {self.bucket.url(folder)}: its keys are still listed after "
            f"{_MOST_ROUNDS} rounds of deleting them. Check that the server lets you delete."
        )

    def _require_conditional_writes(self, grant: str) -> None:
        key = f"{grant}/{_RENEWED}"
        self.bucket.put(key, b"")
        if self.bucket.swap(key, b"", None) and self._stands(grant):
            self.revoke(grant)
            raise InputError(
                f"The server of {self.bucket.url('')} ignores conditional writes, so two runs "
                "could own one store. Upgrade it, or store the results elsewhere."
            )

    def _now(self, grant: str) -> datetime.datetime:
        """The server's time, which stamped the claim. Ours may be minutes off."""
        key = f"{grant}/clock-{uuid.uuid4().hex}"
        try:
            self.bucket.put(key, b"")
            now = self.bucket.modified(key)
            self.bucket.delete(key)
        except StorageError:
            now = None  # whoever may only read cannot take the store over either
        return now or datetime.datetime.now(datetime.UTC)
