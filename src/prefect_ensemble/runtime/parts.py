"""Mapping a function over parts of a store, as scores and exports do."""

import contextlib
import functools
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.processes.channel import Channel, Result
from prefect_ensemble.processes.child import WorkerDiedError
from prefect_ensemble.processes.output import show
from prefect_ensemble.runtime.executors.executor import Executor, Needs
from prefect_ensemble.runtime.supervisor import Submission, supervise

Part = TypeVar("Part")


class PartLostError(EnsembleError):
    """Workers died in every attempt at one part."""


def map_parts(
    executor: Executor,
    function: Callable[[Part], Result],
    parts: Sequence[Part],
    attempts: int,
    needs: Needs | None = None,
) -> Generator[Result]:
    """Yield each part's result, in order. Few parts run ahead of the consumer, so none pile up."""
    workload = _Parts(function, parts, attempts, needs)
    with contextlib.closing(supervise(workload, executor)) as rounds:
        for _ in rounds:
            while workload.taken in workload.results:
                workload.taken += 1
                yield workload.results.pop(workload.taken - 1)


class _Parts:
    def __init__(
        self,
        function: Callable[[Any], Any],
        parts: Sequence[Any],
        attempts: int,
        needs: Needs | None,
    ) -> None:
        self._function, self._parts, self._attempts, self.needs = function, parts, attempts, needs
        self._queue, self._losses = deque(range(len(parts))), Counter[int]()
        self.results: dict[int, Any] = {}
        self.taken = 0

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def next(self, capacity: int) -> Submission | None:
        if not self._queue or self._queue[0] > self.taken + 2 * capacity:
            return None
        number = self._queue.popleft()
        call = functools.partial(_apply, self._function, self._parts[number])
        return Submission(call, show, functools.partial(self._finish, number))

    def stop(self) -> None:
        """Do nothing, since a part is short and soon ends by itself."""

    def _finish(self, number: int, outcome: Future[Any]) -> None:
        try:
            self.results[number] = outcome.result()
        except WorkerDiedError as death:
            self._losses[number] += 1
            if self._losses[number] == self._attempts:
                raise PartLostError(str(death)) from None
            self._queue = deque(sorted([number, *self._queue]))


def _apply(function: Callable[[Part], Result], part: Part, channel: Channel) -> Result:
    return function(part)
