"""Keeping what a process sends to Prefect within the rate limits of Prefect Cloud.

Its smallest plan takes 2,000 logs and events a minute, and 400 requests. A task run is three events
and a line of log, and two requests under a concurrency limit. The shares here come to 1,780, which
leaves room for a run's own stages.
"""

import collections
import threading
import time
from collections.abc import Callable

from prefect.client.base import ServerType, determine_server_type

_MINUTE = 60.0


class Allowance:
    """Lets something happen at most so many times within any minute."""

    def __init__(self, count: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.count, self._clock, self._lock = count, clock, threading.Lock()
        self._times = collections.deque[float](maxlen=count)

    def take(self) -> bool:
        with self._lock:
            now = self._clock()
            if len(self._times) == self.count and now - self._times[0] < _MINUTE:
                return False
            self._times.append(now)
            return True


MODEL_LINES, FAILURE_LINES, TASK_RUNS = Allowance(1_100), Allowance(200), Allowance(120)
NOTICES = Allowance(1)


def may_record_task_run() -> bool:
    """Tell whether one more batch, or one more write of results, may be a task run."""
    return determine_server_type() is not ServerType.CLOUD or TASK_RUNS.take()
