"""128-bit keys made from members' values. They match members and seed their random streams.

Stored results depend on these exact bits: a change here would change every noisy result.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.io.digests import mix

Keys = NDArray[np.uint64]
"""Shape (2, members)."""


def keys_of(columns: Mapping[str, NDArray[Any]], count: int) -> Keys:
    """Make a key for each member. A column of length 1 holds for them all."""
    keys = np.zeros((2, 1), np.uint64)
    for name in sorted(columns):
        keys = mix(mix(keys ^ _words(name.encode())[:, None]) + _bits(columns[name]))
    return np.broadcast_to(keys, (2, count))


def first_of_each(keys: Keys) -> NDArray[np.intp] | None:
    """List the positions at which each key first occurs, or None if no key is repeated."""
    if np.diff(np.sort(keys[0])).all():
        return None
    return np.sort(np.unique(keys, axis=1, return_index=True)[1])


def earlier_copies(keys: Keys) -> NDArray[np.intp]:
    """Count how often each key has come before."""
    groups = np.unique(keys, axis=1, return_inverse=True)[1].ravel()  # NumPy 2.0 gives it two axes
    order, counts = np.argsort(groups, kind="stable"), np.empty(len(groups), np.intp)
    counts[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return counts


def find(wanted: Keys, among: Keys) -> NDArray[np.intp]:
    """Give the position of each wanted key among the others, or -1 where it is absent."""
    order = np.argsort(among[0])
    nearest = order[np.searchsorted(among[0][order], wanted[0]).clip(max=len(order) - 1)]
    return np.where((among[:, nearest] == wanted).all(axis=0), nearest, -1)


def _words(data: bytes) -> NDArray[np.uint64]:
    return np.frombuffer(hashlib.blake2b(data, digest_size=16).digest(), "<u8")


def _bits(column: NDArray[Any]) -> NDArray[np.uint64]:
    kind = column.dtype.kind
    if column.ndim > 1 or kind == "c":
        rows = column.astype(complex) + 0 if kind in "biufc" else column
        return np.array([_words(repr(row).encode())[0] for row in rows.tolist()])
    if kind == "O":
        # Numbers and text have the keys that they would have among their own kind.
        alone = {
            repr(each): np.array([f"\0{each}" if isinstance(each, bool | None) else each])
            for each in column.tolist()
        }
        bits = {text: _bits(each)[0] for text, each in alone.items()}
        return np.array([bits[repr(each)] for each in column.tolist()], np.uint64)
    if kind not in "biuf":
        texts, positions = np.unique(column.astype(str), return_inverse=True)
        return np.array([_words(text.encode())[0] for text in texts])[positions]
    # As floats, so that 1 is 1.0 and -0.0 is 0.0; but floats would merge very large integers.
    floats = column.astype(np.float64) + 0.0
    if kind in "iu":
        return np.where(np.abs(floats) < 2**53, floats.view(np.uint64), column.astype(np.uint64))
    return floats.view(np.uint64)
