"""Open an input and check all of it that is used; keep it if it is small, and else its path."""

import functools
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.input_aligned import PIECE_BYTES, Aligned, Request
from prefect_ensemble.study.input_files import find_files
from prefect_ensemble.study.input_memory import InputInMemory, Outline, OutlinedInput
from prefect_ensemble.study.input_spec import InputSpec
from prefect_ensemble.study.inputs import Input
from prefect_ensemble.study.section import under

MAX_BYTES_IN_MEMORY = 4 * 2**20
_CACHED_BYTES = 64 * 2**20
_LONGEST_WINDOW = 4096
_OPEN_INPUTS = 16


def open_checked(
    name: str,
    variable: Variable,
    given: Any,
    clock: Clock,
    folder: Path,
    member_names: frozenset[str],
) -> Input:
    is_xarray = type(given).__module__.startswith("xarray.")
    with under(None):
        spec = InputSpec.model_validate({"data": given} if is_xarray else dict(given))
    source = str(spec.file or "")
    with under(source):
        paths = tuple(find_files(spec, folder))
        stamp = _stamp(paths)
        request = Request(name, variable, spec, paths, clock, member_names)
        aligned = Aligned(request)
        outline = Outline(
            source,
            aligned.dims,
            aligned.varies_in_time,
            aligned.steps,
            aligned.indexes,
            aligned.labels(),
        )
        if aligned.steps * aligned.step_bytes > MAX_BYTES_IN_MEMORY:
            return InputOnDemand(outline, request, stamp, aligned.digest(aligned.steps))
        whole = {index.dim: list(index.positions.values()) for index in aligned.indexes}
        values = aligned.load(whole, 0, aligned.steps)
    values.flags.writeable = False
    return InputInMemory(outline, values)


class InputOnDemand(OutlinedInput):
    """Pickled, it holds paths. Each process opens them once, however many copies it is sent."""

    def __init__(self, outline: Outline, request: Request, stamp: int, digest: str) -> None:
        super().__init__(outline)
        self._request, self._stamp, self._digest = request, stamp, digest
        self._token = uuid.uuid4()

    def __hash__(self) -> int:
        return hash(self._token)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InputOnDemand) and other._token == self._token

    def read(self, member: Mapping[str, Any], first: int, stop: int) -> NDArray[Any]:
        window = (first, stop) if self.varies_in_time else (0, 1)
        with under(self._outline.source):
            return _reader(self).read(self._positions(member), *window)

    def digest(self, steps: int) -> str:
        if self._steps_used(steps) == self._outline.steps:
            return self._digest
        with under(self._outline.source):
            return _reader(self).current().digest(self._steps_used(steps))


class _Reader:
    """One process's view of a large input. Members mostly ask for the same windows in turn."""

    def __init__(self, request: Request, outline: Outline, stamp: int, digest: str) -> None:
        self._request, self._outline, self._stamp, self._digest = request, outline, stamp, digest
        self._aligned: Aligned | None = None
        self._next_look = 0.0
        value_bytes = self.current().value_bytes
        window_bytes = value_bytes * min(outline.steps, _LONGEST_WINDOW)
        windows = _CACHED_BYTES // max(value_bytes, min(window_bytes, PIECE_BYTES))
        self.read = functools.lru_cache(min(max(windows, 1), 4096))(self._read)

    def current(self) -> Aligned:
        """The input, opened anew if its files were touched, and refused if that changed it."""
        started = time.monotonic()
        if self._aligned is not None and started < self._next_look:
            return self._aligned
        stamp = _stamp(self._request.paths)
        # With thousands of files a look is slow, so it gets a tenth of the time at most.
        self._next_look = started + 10 * (time.monotonic() - started)
        if stamp != self._stamp:
            self._aligned = None
            aligned = Aligned(self._request)
            if aligned.digest(aligned.steps) != self._digest:
                raise InputError(
                    "values that this run uses were changed after it began. Restore them, or run "
                    "again with --overwrite."
                )
            self._aligned, self._stamp = aligned, stamp
        self._aligned = self._aligned or Aligned(self._request)
        return self._aligned

    def _read(self, positions: tuple[int, ...], first: int, stop: int) -> NDArray[Any]:
        aligned = self.current()
        # By label, since a file that was written again may hold the same data in another order.
        chosen = {
            now.dim: [now.positions[then.keys[position]]]
            for now, then, position in zip(
                aligned.indexes, self._outline.indexes, positions, strict=True
            )
        }
        values = aligned.load(chosen, first, stop).reshape(-1, *aligned.value_shape)
        values.flags.writeable = False
        return values


@functools.lru_cache(_OPEN_INPUTS)
def _reader(of: InputOnDemand) -> _Reader:
    return _Reader(of._request, of._outline, of._stamp, of._digest)


def _stamp(paths: tuple[Path, ...]) -> int:
    """A number that changes whenever one of these files, or one within these folders, does."""
    try:
        files = [file for path in paths for file in (path.rglob("*") if path.is_dir() else [path])]
        return sum(hash((info.st_size, info.st_mtime_ns)) for info in map(Path.stat, files))
    except OSError as error:
        raise InputError(
            f"cannot read {error.filename} ({error.strerror}). Every worker needs it at that path."
        ) from None
