"""What a process is told about the step that it is taking."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prefect_ensemble.model.site import Site

_NO_SITE = Site()


class Context:
    """What a process is told about its member and the present step.

    Every stage of a `Process` gets one as its argument `ctx`. You never make one yourself.

    Attributes:
        time: The clock's label at the start of the step: a float, or a datetime on a date clock.
        dt: The length of the step. On a date clock it is in days, unless the clock has a `unit`.
        step: The number of the step, counted from 0.

    Example:
        >>> from prefect_ensemble import Process, Study, simulate, state
        >>> class Diary(Process):
        ...     entry: str = state()
        ...
        ...     def initialize(self, ctx):
        ...         self.entry = "empty"
        ...
        ...     def step(self, ctx):
        ...         self.entry = f"step {ctx.step} began at {ctx.time:%H:%M} and took {ctx.dt} d"
        >>> clock = {"start": "2024-03-01", "stop": "2024-03-02", "step": "6h"}
        >>> simulate(Study(model=Diary, clock=clock)).entry.values[0, -1]
        'step 3 began at 18:00 and took 0.25 d'
    """

    __slots__ = (
        *("_alert", "_count", "_is_initializing", "_labels", "_make_rng", "_reads_clock"),
        *("_converts_time", "_results", "_rng", "_row", "_site", "_stop", "_unit"),
        *("dt", "step", "time"),
    )

    time: Any
    dt: float
    step: int

    def __init__(
        self, count: int, labels: Callable[[], NDArray[Any]], make_rng: Callable[["Context"], Any]
    ) -> None:
        self._count = count
        self._labels = labels
        self._make_rng = make_rng
        self._rng: Any = None
        # Of a model that runs in one go. They are set beforehand if a trial has computed them.
        self._results: Any = None
        self._unit: str | None = None
        self._site, self._row = _NO_SITE, 0
        self._reads_clock = self._is_initializing = self._converts_time = False
        self._stop: NDArray[np.bool_] | None = None
        # The one flag that the step loop tests; whatever needs its attention sets it.
        self._alert = False

    @property
    def rng(self) -> np.random.Generator:
        """The member's NumPy generator, as in `ctx.rng.normal()`.

        Its numbers are fixed by the study's seed, the replicate and the member's scalar parameters.
        In a vectorized model, each call gives one draw for each member.
        """
        if self._rng is None:
            self._rng = self._make_rng(self)
        return self._rng  # type: ignore[no-any-return]

    @property
    def clock(self) -> NDArray[Any]:
        """Every label of the clock. A member that reads it starts again if the clock grows."""
        self._reads_clock = True
        return self._labels()

    def stop(self, where: ArrayLike = True) -> None:
        """End the member after this step. It gets the status "stopped", and keeps its results.

        Args:
            where: In a vectorized model, a boolean for each member that says whether it ends.

        Example:
            >>> class Brief(Diary):
            ...     def after_step(self, ctx):
            ...         if ctx.step == 2:
            ...             ctx.stop()
            >>> simulate(Study(model=Brief, clock=clock)).end_time.dt.hour.item()
            18
        """
        chosen = np.asarray(where, dtype=bool)
        if chosen.any():
            chosen = np.broadcast_to(chosen, self._count).copy()
            self._stop = chosen if self._stop is None else self._stop | chosen
            self._alert = True
