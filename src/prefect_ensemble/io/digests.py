"""Digests of text, arrays and files. Stores hold them, so they must never change."""

import functools
import hashlib
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SETTLED_SECONDS = 0.05


def digest(data: str | bytes | np.ndarray[Any, Any]) -> str:
    if isinstance(data, np.ndarray):
        if data.dtype.kind not in "biufc":
            return digest(repr(data.tolist()))
        hasher = hashlib.sha256(f"{data.dtype}{data.shape}".encode())
        hasher.update(np.ascontiguousarray(data).reshape(-1).view(np.uint8).data)
        return hasher.hexdigest()[:32]
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()[:32]


def mix(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Scramble 64-bit words with the SplitMix64 finalizer, which is one to one."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits ^= bits >> 27
    bits *= 0x94D049BB133111EB
    bits ^= bits >> 31
    return bits


def file_digest(path: Path) -> str:
    """Digest a file's content. It is read again only if its size or time has changed."""
    status = path.stat()
    # Within one tick of the file system's clock, a second write leaves the time as it is.
    is_settled = status.st_ctime < time.time() - _SETTLED_SECONDS
    read = _content_digest if is_settled else _content_digest.__wrapped__
    return read(str(path), (status.st_size, status.st_ctime_ns))


@functools.lru_cache(4096)
def _content_digest(path: str, stamp: tuple[int, int]) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
