"""What a process is told about the step that it is taking."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Context:
    """The `ctx` argument of every stage."""

    __slots__ = (
        *("_alert", "_count", "_is_initializing", "_labels", "_make_rng", "_reads_clock"),
        *("_converts_time", "_rng", "_stop", "_unit", "dt", "step", "time"),
    )

    time: Any
    """The label at the start of the step: a float, or a datetime on a date clock."""
    dt: float
    """The length of the step; on a date clock in days, unless the clock's `unit` says otherwise."""
    step: int
    """The number of the step, from 0."""

    def __init__(
        self, count: int, labels: Callable[[], NDArray[Any]], make_rng: Callable[["Context"], Any]
    ) -> None:
        self._count = count
        self._labels = labels
        self._make_rng = make_rng
        self._rng: Any = None
        self._unit: str | None = None
        self._reads_clock = self._is_initializing = self._converts_time = False
        self._stop: NDArray[np.bool_] | None = None
        # The one flag that the step loop tests; whatever needs its attention sets it.
        self._alert = False

    @property
    def rng(self) -> np.random.Generator:
        """Random numbers fixed by the seed, the replicate and the member's scalar parameters."""
        if self._rng is None:
            self._rng = self._make_rng(self)
        return self._rng  # type: ignore[no-any-return]

    @property
    def clock(self) -> NDArray[Any]:
        """Every label of the clock. A member that reads it starts again if the clock grows."""
        self._reads_clock = True
        return self._labels()

    def stop(self, where: ArrayLike = True) -> None:
        """End the member after this step; in a vectorized model, those that `where` selects."""
        chosen = np.asarray(where, dtype=bool)
        if chosen.any():
            chosen = np.broadcast_to(chosen, self._count).copy()
            self._stop = chosen if self._stop is None else self._stop | chosen
            self._alert = True
