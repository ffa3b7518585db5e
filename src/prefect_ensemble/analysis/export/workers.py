"""Spreading the pieces of an export over an executor's workers."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

from numpy.typing import NDArray

from prefect_ensemble.analysis.export.source import ExportPiece, ExportVariable, Region
from prefect_ensemble.runtime.executors.executor import Executor
from prefect_ensemble.runtime.parts import map_parts

Job = TypeVar("Job")
Result = TypeVar("Result")


class Sink(Protocol):
    """A file whose arrays exist already, and which any process may fill."""

    @property
    def path(self) -> Path: ...

    def write(self, field: ExportVariable, region: Region, values: NDArray[Any]) -> None: ...


class Workers(contextlib.ExitStack):
    """On leaving, it waits for the pieces under way: none may write once the draft is removed."""

    def __init__(self, executor: Executor, progress: Callable[[float], object]) -> None:
        super().__init__()
        self._executor, self._progress = executor, progress

    def map(self, function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
        # One attempt: a worker that died in mid-write may have damaged the file.
        results = map_parts(self._executor, function, jobs, attempts=1)
        for done, result in enumerate(self.enter_context(contextlib.closing(results)), 1):
            yield result
            self._progress(done / len(jobs))

    def copy(self, pieces: Sequence[ExportPiece], sink: Sink) -> None:
        jobs = [(piece, sink) for piece in pieces]
        for values, piece in zip(self.map(_copy, jobs), pieces, strict=True):
            if values is not None:
                sink.write(piece.field, piece.region, values)


def _copy(job: tuple[ExportPiece, Sink]) -> NDArray[Any] | None:
    """Write a piece into the file, or return its values if this worker cannot see the file."""
    piece, sink = job
    values = piece.filled()
    if not sink.path.exists():
        return values
    sink.write(piece.field, piece.region, values)
    return None
