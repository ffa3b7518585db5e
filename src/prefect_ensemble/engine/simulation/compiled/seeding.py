"""The state of `streams.generator_for`, for thousands of members at once.

NumPy takes 22 microseconds to seed one generator, which is more than a small member's whole run.
So this follows SeedSequence and PCG64, whose bits NumPy promises to keep, on arrays.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.study.identity import Keys

Words = NDArray[np.integer]
_PCG_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645


def seeded_states(keys: Keys) -> NDArray[np.uint64]:
    """A row for each member, laid out as by `pcg64_memory`."""
    halves = np.stack([keys[0], keys[0] >> 32, keys[1], keys[1] >> 32]).astype(np.uint32)
    # A key that fits one word takes only one.
    entropy = np.where(halves[1] == 0, halves[[0, 2, 3, 1]], halves)
    hashed = _hasher(0x43B0D7E5, 0x931E8875)
    pool = [hashed(word) for word in entropy]
    for source, target in np.ndindex(4, 4):
        if source != target:
            mixed = pool[target] * 0xCA01F9DD - hashed(pool[source]) * 0x4973F715
            pool[target] = mixed ^ (mixed >> 16)
    hashed = _hasher(0x8B51F9DD, 0x58F38DED)
    words = np.array([hashed(word) for word in pool * 2], np.uint64)
    seeds = (words[::2] | words[1::2] << 32).astype(object)
    increment = seeds[2] << 65 | seeds[3] << 1 | 1
    state = (increment + (seeds[0] << 64 | seeds[1])) * _PCG_MULTIPLIER + increment
    parts = np.stack([state, state >> 64, increment, increment >> 64], axis=1)
    return np.array(parts & (2**64 - 1), np.uint64)


def _hasher(constant: int, multiplier: int) -> Callable[[Words], Words]:
    def hashed(word: Words) -> Words:
        nonlocal constant
        word = word ^ constant
        constant = constant * multiplier % 2**32
        word = word * constant
        return word ^ (word >> 16)

    return hashed
