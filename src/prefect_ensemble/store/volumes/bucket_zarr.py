"""Lazy reading of a store in a bucket."""

from typing import Any, Self

from obstore.exceptions import BaseError
from obstore.store import S3Store
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest
from zarr.storage import ObjectStore

from prefect_ensemble.store.volumes.bucket import Bucket
from prefect_ensemble.store.volumes.bucket_faults import Fault


class BucketStore(ObjectStore[S3Store]):
    """Zarr's own store, with errors that hold no secret."""

    def __init__(self, bucket: Bucket, folder: str) -> None:
        super().__init__(bucket.reader(folder), read_only=True)
        self._bucket, self._folder = bucket, folder

    def __reduce__(self) -> tuple[Any, ...]:
        # obstore cannot load its own pickle of a client that has an S3 endpoint.
        return BucketStore, (self._bucket, self._folder)

    def with_read_only(self, read_only: bool = False) -> Self:
        if not read_only:
            raise NotImplementedError("A store is written only under its lease.")
        return self

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        try:
            return await super().get(key, prototype, byte_range)
        except (BaseError, OSError) as error:
            fault = Fault(error)
        raise fault.explained(f"read {self._bucket.url(self._folder)}/{key}")
