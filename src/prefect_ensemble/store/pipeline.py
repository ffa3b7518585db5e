"""Compressing and writing beside the computation, in the order asked for."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

MAX_WAITING_BYTES = 32_000_000
MAX_WAITING_JOBS = 64


class Pipeline:
    """One background thread. After a job fails none of the later ones runs, so order holds."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="writer")
        self._waiting: deque[tuple[Future[None], int]] = deque()
        self._broken = False

    def submit(self, job: Callable[[], object], size: int = 0) -> None:
        """Queue a job that holds `size` bytes; wait if too much is queued already."""
        self._waiting.append((self._thread.submit(self._run, job), size))
        while self._waiting and (
            self._waiting[0][0].done()
            or len(self._waiting) > MAX_WAITING_JOBS
            or sum(size for _, size in self._waiting) > MAX_WAITING_BYTES
        ):
            self._waiting.popleft()[0].result()

    def drain(self) -> None:
        while self._waiting:
            self._waiting.popleft()[0].result()

    def __enter__(self) -> "Pipeline":
        return self

    def __exit__(self, *exception: object) -> None:
        self._thread.shutdown()

    def _run(self, job: Callable[[], object]) -> None:
        if not self._broken:
            self._broken = True
            job()
            self._broken = False
