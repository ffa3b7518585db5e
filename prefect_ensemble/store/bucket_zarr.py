"""Lazy reading of a store in a bucket."""

from obstore.exceptions import BaseError
from obstore.store import S3Store
from zarr.abc.store import ByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import ObjectStore

from prefect_ensemble.store.bucket import Fault


class BucketStore(ObjectStore[S3Store]):
    """Zarr's own store, with errors that hold no secret."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        try:
            return await super().get(key, prototype, byte_range)
        except (BaseError, OSError) as error:
            fault = Fault(error)
        raise fault.explained(f"read {self.store.prefix}/{key}")
