"""Spreading the pieces of an export over a Dask cluster, a few at a time."""

import contextlib
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from numpy.typing import NDArray

from prefect_ensemble.analysis.export.source import Field, Piece, Region
from prefect_ensemble.errors import EnsembleError

if TYPE_CHECKING:
    from distributed import Client, Future

_MOST_UNDER_WAY = 64
Job = TypeVar("Job")
Result = TypeVar("Result")


class Sink(Protocol):
    """A file whose arrays exist already, and which any process may fill."""

    @property
    def path(self) -> Path: ...

    def write(self, field: Field, region: Region, values: NDArray[Any]) -> None: ...


class Workers:
    """Without a client, the work is done in this process."""

    def __init__(self, client: "Client | None", progress: Callable[[float], object]) -> None:
        self._client, self._progress = client, progress
        self._under_way: deque[Future[Any]] = deque()

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for future in self._under_way:
            # A task cannot be stopped, and must not write after the unfinished file is removed.
            if isinstance(error, Exception):
                with contextlib.suppress(Exception):
                    future.exception()
            future.release()

    def map(self, function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
        """In order. Few jobs run ahead of the consumer, so results never pile up."""
        results = self._remotely(self._client, function, jobs) if self._client else None
        for done, result in enumerate(results or map(function, jobs), 1):
            yield result
            self._progress(done / len(jobs))

    def copy(self, pieces: Sequence[Piece], sink: Sink) -> None:
        jobs = [(piece, sink) for piece in pieces]
        for values, piece in zip(self.map(_copy, jobs), pieces, strict=True):
            if values is not None:
                sink.write(piece.field, piece.region, values)

    def _remotely(
        self, client: "Client", function: Callable[[Job], Result], jobs: Sequence[Job]
    ) -> Iterator[Result]:
        for number, job in enumerate(jobs):
            if number % _MOST_UNDER_WAY == 0:  # workers join and leave
                ahead = min(2 * max(sum(client.nthreads().values()), 2), _MOST_UNDER_WAY)
            while len(self._under_way) >= ahead:
                yield self._oldest()
            key = f"export-{uuid.uuid4().hex}"
            self._under_way.append(client.submit(_Call(function, job), key=key))
        while self._under_way:
            yield self._oldest()

    def _oldest(self) -> Any:
        from distributed import KilledWorker

        future = self._under_way.popleft()
        try:
            return future.result()
        except KilledWorker:
            raise EnsembleError(
                "A worker died during the export, so nothing was written. Export again."
            ) from None
        finally:
            future.release()


class _Call:
    """Keeps Dask from looking inside a job for futures and keys."""

    def __init__(self, function: Callable[[Any], Any], job: object) -> None:
        self._function, self._job = function, job

    def __call__(self) -> Any:
        return self._function(self._job)


def _copy(job: tuple[Piece, Sink]) -> NDArray[Any] | None:
    """A worker that cannot see the file hands the values to the process that made it."""
    piece, sink = job
    values = piece.filled()
    if not sink.path.exists():
        return values
    sink.write(piece.field, piece.region, values)
    return None
