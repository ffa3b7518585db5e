"""Lazy reading of a store in a folder."""

import uuid
from pathlib import Path
from typing import Any

from zarr.abc.buffer import Buffer
from zarr.storage import LocalStore

from prefect_ensemble.io import nfs


class FolderStore(LocalStore):
    """A Zarr store that asks NFS again before it takes a chunk to be absent."""

    def __init__(self, root: Path | str, *, read_only: bool = True) -> None:
        super().__init__(root, read_only=read_only)
        # Dask must not answer with what it read when the store was opened before.
        self._opening = uuid.uuid4().hex

    async def get(self, key: str, *arguments: Any, **options: Any) -> Buffer | None:
        found = await super().get(key, *arguments, **options)
        if found is None and nfs.exists(self.root / key):
            return await super().get(key, *arguments, **options)
        return found

    def get_sync(self, key: str, **options: Any) -> Buffer | None:
        nfs.exists(self.root / key)
        return super().get_sync(key, **options)
