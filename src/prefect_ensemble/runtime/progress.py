"""A run's progress in words, and as a bar in a notebook."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator

from prefect_ensemble.io.durations import spell_duration
from prefect_ensemble.runtime.events import listening, on_progress


class ProgressText:
    """Such as "3 of 40 members, about 2 min left"."""

    def __init__(self) -> None:
        self._started, self._done_then, self._latest = 0.0, 0.0, math.inf

    def __call__(self, done: float, total: int) -> str:
        if done < self._latest / 2 or self._latest >= total:  # the first report of a run or round
            self._started, self._done_then = time.monotonic(), done
        self._latest, gained = done, done - self._done_then
        text = f"{int(done):,} of {total:,} members"
        left = (time.monotonic() - self._started) * (total - done) / gained if gained > 0 else 0
        return f"{text}, about {spell_duration(left)} left" if left >= 1 else text


@contextlib.contextmanager
def notebook_bar() -> Iterator[Callable[[str], object]]:
    """Show one bar in a notebook for the runs inside this block. Plain HTML needs no widgets.

    Yields a function that puts a text in the bar's place.
    """
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    if not hasattr(shell, "kernel"):
        yield lambda text: None
        return
    describe, display = ProgressText(), sys.modules["IPython.display"].display
    handle = display({"text/plain": ""}, raw=True, display_id=True)

    def draw(done: float, total: int) -> None:
        text = describe(done, total)
        html = f'<progress value="{done:.2f}" max="{total}"></progress> {text}'
        handle.update({"text/html": html, "text/plain": text}, raw=True)

    with listening(on_progress(draw)):
        yield lambda text: handle.update({"text/plain": text}, raw=True)
