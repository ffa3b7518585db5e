"""Lazy reading in which a lost chunk is an error, and not its fill value."""

import asyncio
from typing import Any

from zarr.abc.buffer import Buffer
from zarr.storage import WrapperStore

from prefect_ensemble.store.arrays import DamagedChunkError
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.losses import RequiredChunks
from prefect_ensemble.store.place import Place


class CheckedStore(WrapperStore[Any]):
    def __init__(self, place: Place, catalog: Catalog) -> None:
        super().__init__(place.volume.zarr_store(place.name))
        self._location, self._required = place.location, RequiredChunks(place, catalog)

    async def get(self, key: str, *arguments: Any, **options: Any) -> Buffer | None:
        found: Buffer | None = await self._store.get(key, *arguments, **options)
        if not found:
            await asyncio.to_thread(self._raise_if_needed, key)
        return found or None

    def get_sync(self, key: str, **options: Any) -> Buffer | None:
        found: Buffer | None = self._store.get_sync(key, **options)
        if not found:
            self._raise_if_needed(key)
        return found or None

    def _raise_if_needed(self, key: str) -> None:
        try:
            if not self._required.needs(key):
                return
            fault = f"The chunk {key} is missing."
        except DamagedChunkError as error:
            fault = str(error)
        raise DamagedChunkError(
            f"{self._location}: {fault} If a run has changed the store since you opened it, open "
            "it again. Otherwise run the study again, which computes what is lost."
        )
