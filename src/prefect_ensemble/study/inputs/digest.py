"""A digest of values, whatever their format, their type of number and the pieces they come in."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.study.inputs.labels import LabelIndex


def digest_values(
    indexes: Sequence[LabelIndex], value_shape: tuple[int, ...], pieces: Iterable[NDArray[Any]]
) -> str:
    """Digest an input's values.

    The `pieces` follow each other by step, and within a step in the order of the sorted labels.
    """
    selectors = [(index.dim, sorted(index.positions)) for index in indexes]
    digest = hashlib.sha256(repr((selectors, value_shape)).encode())
    # Floats round large integers. What they lose goes into a digest of its own, with its place.
    rounded = hashlib.sha256()
    count = 0
    for piece in pieces:
        values = piece.ravel()
        if values.dtype.kind in "OUT":
            digest.update("".join(f"{text!r}" for text in values.tolist()).encode())
        else:
            floats = values.astype("<c16" if values.dtype.kind == "c" else "<f8")
            floats += 0.0  # -0.0 is 0.0
            floats[np.isnan(floats)] = np.nan
            digest.update(floats.data)
            if values.dtype.kind in "iu":
                large = np.flatnonzero(np.abs(floats) >= 2**53)
                rounded.update(np.stack([count + large, values[large].astype("<i8")], 1).tobytes())
        count += values.size
    digest.update(rounded.digest())
    return digest.hexdigest()
