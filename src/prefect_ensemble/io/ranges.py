"""Sets of members as people write them: 0-9,15."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError


def parse_ranges(members: str | int | Iterable[int | str], count: int) -> NDArray[np.bool_]:
    """Make a mask of the members that a text such as 0-9,15 names. Empty text names none."""
    parts = (members.split(",") if members else []) if isinstance(members, str) else members
    chosen = np.zeros(count, bool)
    for part in parts if isinstance(parts, Iterable) else [parts]:
        match = re.fullmatch(r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?", str(part))
        if not match:
            raise InputError(f"'{part}' is no member's number. Write as in 0-9,15.")
        first, last = int(match[1]), int(match[2] or match[1])
        if not first <= last < count:
            raise InputError(
                f"the store has members 0 to {count - 1}, so {match[0].strip()} is not among them."
            )
        chosen[first : last + 1] = True
    return chosen


def spell_ranges(chosen: NDArray[np.bool_]) -> str:
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2).tolist()
    return ",".join(f"{a}-{stop - 1}" if stop - a > 1 else str(a) for a, stop in edges)
