"""A volume on a file system.

A grant is a folder. Files are staged in it and renamed into place, so once it has been renamed
away, no write of its holder can land, however long that process was paused.
"""

import contextlib
import errno
import os
import shutil
import tempfile
import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from prefect_ensemble.io import nfs
from prefect_ensemble.io.atomic import replacing, sync, write_synced
from prefect_ensemble.store.volumes.volume import (
    Claim,
    OwnershipLostError,
    StorageError,
    StorageFullError,
    Volume,
    parent_of,
)

_ABSENCES_KEPT = 10_000
_MANY_KEYS, _DELETING_THREADS = 200, 8


class FolderVolume(Volume):
    def __init__(self, root: Path) -> None:
        self.root = root
        self._unsynced: set[Path] = set()
        self._missed: deque[str] = deque(maxlen=_ABSENCES_KEPT)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return type(self), (self.root,)

    def get(self, key: str) -> bytes | None:
        with self._explained("read", key):
            try:
                return nfs.afresh(Path.read_bytes, self.root / key)
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                self._missed.append(key)
                return None

    def sizes(self, folder: str) -> dict[str, int]:
        found = {}
        pending = [(self.root / folder, "")]
        while pending:
            path, prefix = pending.pop()
            with self._explained("list", folder), _ignoring_absence():
                for entry in list(nfs.afresh(os.scandir, path)):
                    if entry.is_dir(follow_symlinks=False):
                        pending.append((path / entry.name, f"{prefix}{entry.name}/"))
                        continue
                    with _ignoring_absence():
                        found[prefix + entry.name] = nfs.afresh(os.lstat, path / entry.name).st_size
        return found

    def is_vacant(self, folder: str) -> bool:
        path = self.root / folder
        with self._explained("list", folder):
            return not nfs.exists(path) or (path.is_dir() and not any(path.iterdir()))

    def put(self, key: str, data: bytes, grant: str) -> None:
        target = self.root / key
        with self._explained("write", key, grant), replacing(target, self.root / grant) as draft:
            if key.startswith(f"{grant}/"):
                # A run's plan holds its secrets, so only those who may write here may read it.
                writers = (self.root / grant).stat().st_mode & 0o222
                write_synced(draft, data, writers | writers << 1)
            else:
                write_synced(draft, data)
                self._make_folder(target.parent)
        # Every folder on the way: another writer may have made one and not yet synced it.
        self._unsynced.update(target.parents[: key.count("/") + 1])

    def delete(self, key: str, grant: str) -> None:
        staged, target = self.root / grant / uuid.uuid4().hex, self.root / key
        with self._explained("delete", key, grant):
            if not nfs.exists(target):
                return
            target.replace(staged)
            staged.unlink()
        self._unsynced.update(target.parents[: key.count("/") + 1])
        with contextlib.suppress(OSError):
            for folder in target.parents[: max(key.count("/") - 1, 0)]:
                folder.rmdir()

    def delete_all(self, keys: Sequence[str], grant: str) -> None:
        """Remove many keys side by side, since each waits milliseconds for a disk or a server."""
        if len(keys) < _MANY_KEYS:
            super().delete_all(keys, grant)
            return
        with ThreadPoolExecutor(_DELETING_THREADS) as threads:
            for first in range(0, len(keys), _MANY_KEYS):
                some = keys[first : first + _MANY_KEYS]
                list(threads.map(lambda key: self.delete(key, grant), some))

    def sync(self) -> None:
        for folder in list(self._unsynced):
            with self._explained("sync", str(folder)), _ignoring_absence():
                sync(folder)
            self._unsynced.discard(folder)

    def claim(self, grant: str, record: bytes) -> bool:
        lock, token = self.root / parent_of(grant), Path(grant).name
        draft = lock.with_name(f".{lock.name}.{token}")
        with self._explained("write", parent_of(grant)):
            self._make_folder(self.root)
            try:
                (draft / token).mkdir(parents=True)
                (draft / token / "owner").write_bytes(record)
                # Renaming onto a folder succeeds only if that is absent or empty.
                draft.rename(lock)
            except OSError as error:
                shutil.rmtree(draft, ignore_errors=True)
                if error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT):
                    return False
                raise
            for left_by_a_crash in self.root.iterdir():
                if left_by_a_crash.name.startswith(f".{lock.name}."):
                    shutil.rmtree(left_by_a_crash, ignore_errors=True)
        return True

    def claimant(self, lock: str) -> Claim | None:
        with self._explained("read", lock), _ignoring_absence():
            for name in nfs.afresh(os.listdir, self.root / lock):
                # A power cut may have lost the record; the folder's own age then runs out.
                record = self.get(f"{lock}/{name}/owner") or b""
                renewed = (self.root / lock / name).stat().st_mtime
                return Claim(f"{lock}/{name}", record, time.time() - renewed)
        return None

    def renew(self, grant: str) -> None:
        with self._explained("write", grant, grant):
            os.utime(self.root / grant)

    def delegate(self, grant: str) -> None:
        with self._explained("write", grant, parent_of(grant)):
            (self.root / grant).mkdir()

    def revoke(self, grant: str) -> None:
        lock = grant.partition("/")[0]
        discarded = self.root / f".{lock}.{uuid.uuid4().hex}"
        with self._explained("remove", grant), _ignoring_absence():
            (self.root / grant).rename(discarded)
        shutil.rmtree(discarded, ignore_errors=True)
        with contextlib.suppress(OSError):
            (self.root / lock).rmdir()

    def zarr_store(self, folder: str) -> Any:
        from prefect_ensemble.store.volumes.folder_zarr import FolderStore

        return FolderStore(self.root / folder)

    def forget_absences(self) -> None:
        for key in {self._missed.pop() for _ in range(len(self._missed))}:
            nfs.exists(self.root / key)

    def ignores_case(self) -> bool:
        folder = next(each for each in (self.root, *self.root.parents) if each.is_dir())
        with self._explained("list", ""), contextlib.ExitStack() as stack:
            names = {path.name for path in folder.iterdir()}
            name = next((n for n in names if n.isascii() and n.swapcase() not in names), None)
            if name is None:
                probe = stack.enter_context(tempfile.NamedTemporaryFile(prefix=".case", dir=folder))
                name = Path(probe.name).name
            return os.path.lexists(folder / name.swapcase())

    def _make_folder(self, folder: Path) -> None:
        if not (nfs.exists(folder) and folder.is_dir()):
            self._make_folder(folder.parent)
            folder.mkdir(exist_ok=True)
            self._unsynced.add(folder.parent)

    @contextlib.contextmanager
    def _explained(self, action: str, key: str, grant: str | None = None) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if grant and not nfs.exists(self.root / grant):
                raise OwnershipLostError from None
            problem = f"Could not {action} {self.root / key}: {error.strerror}."
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise StorageFullError(
                    f"{problem} The disk is full. Make room and run the same command again: "
                    "what was finished is kept."
                ) from None
            raise StorageError(f"{problem} Check the folder and its permissions.") from None


def _ignoring_absence() -> contextlib.suppress:
    return contextlib.suppress(FileNotFoundError, NotADirectoryError)
