"""The state of a PCG64 generator as plain memory, which compiled code can swap between members."""

import ctypes

import numpy as np
from numpy.typing import NDArray


def pcg64_memory(bits: np.random.BitGenerator) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """Views that are valid while `bits` lives.

    The first has four words: the state and the increment, each with its low half first. The second
    has one, with the unused half of a draw.
    """
    outer = np.ctypeslib.as_array((ctypes.c_uint64 * 2).from_address(bits.ctypes.state_address))
    return np.ctypeslib.as_array((ctypes.c_uint64 * 4).from_address(int(outer[0]))), outer[1:]
