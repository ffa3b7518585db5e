"""Files and folders that appear whole or not at all.

Each is written under another name on the same file system, synced, and renamed into place. So after
a kill or a power cut its name holds the old content or the new, never a part. The new name itself
survives a power cut only once its folder is synced.
"""

import contextlib
import errno
import os
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

# Giving the cache's pages back at once, for the next chunk, more than halves the cost of writing.
_UNCACHED_BYTES = 500_000


@contextlib.contextmanager
def replacing(target: Path, staging: Path | None = None) -> Iterator[Path]:
    """Yield an unused name, in `staging` or beside `target`, for a file that then replaces it."""
    draft = (staging or target.parent) / f".{uuid.uuid4().hex}"
    try:
        yield draft
        draft.replace(target)
    except OSError:
        draft.unlink(missing_ok=True)
        raise


def write_synced(draft: Path, data: bytes, mode: int = 0o666) -> None:
    """Create a file, and wait until its content is on the disk."""
    with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
        if len(data) >= _UNCACHED_BYTES and sys.platform == "linux":
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write_atomically(target: Path, data: bytes, staging: Path | None = None) -> None:
    with replacing(target, staging) as draft:
        write_synced(draft, data)


def publish(draft: Path, target: Path) -> None:
    """Durably move a finished file or folder into place. An old folder is left beside the draft."""
    for path in (*draft.rglob("*"), draft):
        sync(path)
    if target.is_dir():
        target.rename(draft.with_name("replaced"))
    draft.replace(target)
    sync(target.parent)


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    # Windows cannot open a folder, and journals a rename by itself.
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            # Some file systems cannot sync a folder.
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
        finally:
            os.close(descriptor)
