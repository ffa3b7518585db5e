"""A volume in this process's memory, for `simulate`."""

from typing import Any

from prefect_ensemble.store.volumes.volume import Claim, OwnershipLostError, Volume, parent_of


class MemoryVolume(Volume):
    def __init__(self) -> None:
        self.contents: dict[str, bytes] = {}
        self._grants: dict[str, bytes] = {}

    def get(self, key: str) -> bytes | None:
        return self.contents.get(key)

    def sizes(self, folder: str) -> dict[str, int]:
        return {
            key.removeprefix(f"{folder}/"): len(data)
            for key, data in list(self.contents.items())
            if key.startswith(f"{folder}/")
        }

    def is_vacant(self, folder: str) -> bool:
        return not self.sizes(folder)

    def put(self, key: str, data: bytes, grant: str) -> None:
        self.renew(grant)
        self.contents[key] = data

    def delete(self, key: str, grant: str) -> None:
        self.renew(grant)
        self.contents.pop(key, None)

    def sync(self) -> None:
        """Nothing here outlasts the process."""

    def claim(self, grant: str, record: bytes) -> bool:
        if self.claimant(parent_of(grant)):
            return False
        self._grants[grant] = record
        return True

    def claimant(self, lock: str) -> Claim | None:
        held = (grant for grant in self._grants if parent_of(grant) == lock)
        return next((Claim(grant, self._grants[grant], 0) for grant in held), None)

    def renew(self, grant: str) -> None:
        if grant not in self._grants:
            raise OwnershipLostError

    def delegate(self, grant: str) -> None:
        self.renew(parent_of(grant))
        self._grants[grant] = b""

    def revoke(self, grant: str) -> None:
        for entries in (self._grants, self.contents):
            for key in [key for key in entries if f"{key}/".startswith(f"{grant}/")]:
                del entries[key]

    def zarr_store(self, folder: str) -> Any:
        from zarr.buffer.cpu import Buffer
        from zarr.storage import MemoryStore

        contents = {key: self.contents[f"{folder}/{key}"] for key in self.sizes(folder)}
        buffers: Any = {key: Buffer.from_bytes(data) for key, data in contents.items()}
        return MemoryStore(buffers, read_only=True)
