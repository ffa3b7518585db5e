"""Reading a store part by part, on workers that have passed inspection."""

import functools
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import cloudpickle

from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.runtime.apart import BatchDiedError
from prefect_ensemble.runtime.workforce import REST_SECONDS, Worker, Workforce, in_thread

_ATTEMPTS = 3
_POLL_SECONDS = 0.1


def map_parts(
    workforce: Workforce, function: Callable[[Any], Any], parts: Sequence[Any]
) -> list[Any]:
    """Each part's result, in order. A part whose worker dies or leaves is read again."""
    # As bytes, so that the scheduler does not unpickle the user's code.
    packed, news = cloudpickle.dumps(function), threading.Event()
    waiting, losses = deque(range(len(parts))), Counter[int]()
    under_way: dict[Future[Any], tuple[Worker, int]] = {}
    results: list[Any] = [None] * len(parts)
    while waiting or under_way:
        workforce.refresh(len(waiting) + len(under_way))
        while waiting and (worker := workforce.free_worker()):
            number = waiting.popleft()
            future = workforce.submit(worker, _call, packed, parts[number])
            outcome = in_thread(functools.partial(workforce.result, worker, future))
            outcome.add_done_callback(lambda _: news.set())
            under_way[outcome] = worker, number
            worker.taken += 1
        news.wait(_POLL_SECONDS)
        news.clear()
        for outcome in [outcome for outcome in under_way if outcome.done()]:
            worker, number = under_way.pop(outcome)
            worker.taken -= 1
            try:
                results[number] = outcome.result()
            except BatchDiedError:
                worker.resting_until = time.monotonic() + REST_SECONDS
                waiting.append(number)
                losses[number] += 1
            if losses[number] == _ATTEMPTS:
                raise EnsembleError(
                    f"Workers died {_ATTEMPTS} times while reading the results. Give them more "
                    "memory, or look at your own metric; then run the same command again."
                )
    return results


def _call(packed: bytes, part: object) -> object:
    return cloudpickle.loads(packed)(part)
