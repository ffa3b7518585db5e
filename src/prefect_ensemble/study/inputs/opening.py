"""Open an input and check all of it that is used; keep it if it is small, and else its path."""

import functools
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from prefect_ensemble.errors import OVERWRITE, InputError
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.inputs.aligned import PIECE_BYTES, Aligned, InputRequest
from prefect_ensemble.study.inputs.files import find_files
from prefect_ensemble.study.inputs.labels import label_key
from prefect_ensemble.study.inputs.memory import InputInMemory, InputSummary, SummarizedInput
from prefect_ensemble.study.inputs.source import Input
from prefect_ensemble.study.inputs.spec import InputSpec
from prefect_ensemble.study.section import under

MAX_BYTES_IN_MEMORY = 4 * 2**20
_CACHED_BYTES = 64 * 2**20
_ENTRY_BYTES = 1024
_LONGEST_WINDOW = 4096
_OPEN_INPUTS = 16


def open_input(
    name: str,
    variable: Variable,
    given: Any,
    clock: Clock,
    folder: Path,
    member_names: frozenset[str],
) -> Input:
    """Open and check what `is_input` accepted. A dimension in `member_names` is a selector."""
    is_xarray = type(given).__module__.startswith("xarray.")
    with under(None):
        spec = InputSpec.model_validate({"data": given} if is_xarray else dict(given))
    source = str(spec.file or "")
    with under(source):
        paths = tuple(find_files(spec, folder))
        request = InputRequest(name, variable, spec, paths, clock, member_names, folder)
        if spec.reader is not None:
            # Workers get what the reader gave, and need neither its code nor the files.
            by_name = spec.model_copy(update={"reader": str(spec.reader)})
            request = replace(request, spec=by_name, paths=(), array=request.open())
        stamp = _stamp(request.paths)
        aligned = Aligned(request)
        is_large = aligned.steps * aligned.step_bytes > MAX_BYTES_IN_MEMORY
        with aligned.surveyed():
            if is_large:
                checked = _Checked(request, stamp, aligned.digest(aligned.steps))
            else:
                whole = {index.dim: list(index.positions.values()) for index in aligned.indexes}
                values = aligned.load(whole, 0, aligned.steps)
        summary = InputSummary(
            aligned.reading,
            aligned.dims,
            aligned.varies_in_time,
            aligned.steps,
            aligned.indexes,
            aligned.labels(),
        )
    if is_large:
        return InputOnDemand(summary, checked)
    values.flags.writeable = False
    return InputInMemory(summary, values)


@dataclass(frozen=True)
class _Checked:
    """An input as set-up found it. Its copies are equal, so a worker opens it only once."""

    request: InputRequest = field(compare=False)
    stamp: int = field(compare=False)
    digest: str = field(compare=False)
    token: uuid.UUID = field(default_factory=uuid.uuid4)


class InputOnDemand(SummarizedInput):
    """A large input. Pickled, it holds paths and labels."""

    def __init__(self, summary: InputSummary, checked: _Checked) -> None:
        super().__init__(summary)
        self._checked = checked

    def __reduce__(self) -> tuple[Any, ...]:
        return InputOnDemand, (self._summary, self._checked)

    def read(self, member: Mapping[str, Any], first: int, stop: int) -> NDArray[Any]:
        labels = tuple(label_key(member[dim]) for dim in self.selectors)
        with under(self.reading.file):
            return self._cached_read(labels, *((first, stop) if self.varies_in_time else (0, 1)))

    def digest(self, steps: int) -> str:
        if self._steps_used(steps) == self._summary.steps:
            return self._checked.digest
        with under(self.reading.file):
            return _watcher(self._checked).current().digest(self._steps_used(steps))

    @functools.cached_property
    def _cached_read(self) -> Callable[[tuple[str, ...], int, int], NDArray[Any]]:
        """A `read` that remembers windows, since a batch's members mostly ask for the same."""
        watcher = _watcher(self._checked)
        value_bytes = watcher.current().value_bytes
        window_bytes = value_bytes * min(self._summary.steps, _LONGEST_WINDOW)
        windows = _CACHED_BYTES // max(value_bytes, min(window_bytes, PIECE_BYTES), _ENTRY_BYTES)
        return functools.lru_cache(max(windows, 1))(watcher.read)


class _Watcher:
    """Reads an input for as long as its used values stay what they were at set-up."""

    def __init__(self, checked: _Checked) -> None:
        self._checked, self._stamp = checked, checked.stamp
        self._aligned: Aligned | None = None
        self._next_look = 0.0

    def read(self, labels: tuple[str, ...], first: int, stop: int) -> NDArray[Any]:
        aligned = self.current()
        chosen = {
            index.dim: [index.find(label)]
            for index, label in zip(aligned.indexes, labels, strict=True)
        }
        values = aligned.load(chosen, first, stop).reshape(-1, *aligned.value_shape)
        values.flags.writeable = False
        return values

    def current(self) -> Aligned:
        """Give the input.

        It is opened anew if its files were touched, and refused if it changed.
        """
        started = time.monotonic()
        if self._aligned is not None and started < self._next_look:
            return self._aligned
        stamp = _stamp(self._checked.request.paths)
        look_seconds = time.monotonic() - started
        if self._aligned is None or stamp != self._stamp:
            aligned = Aligned(self._checked.request)
            if stamp != self._stamp and aligned.digest(aligned.steps) != self._checked.digest:
                raise InputError(
                    "values that this run uses were changed after it began.",
                    remedy=("Restore them, or run again with ", OVERWRITE, "."),
                )
            self._aligned, self._stamp = aligned, stamp
        # With thousands of files a look is slow, so it gets a tenth of the time at most.
        self._next_look = started + 10 * look_seconds
        return self._aligned


_watcher = functools.lru_cache(_OPEN_INPUTS)(_Watcher)


def _stamp(paths: tuple[Path, ...]) -> int:
    """Make a number that changes whenever one of these files, or one in these folders, does."""
    try:
        files = [file for path in paths for file in (path.rglob("*") if path.is_dir() else [path])]
        return sum(hash((info.st_size, info.st_mtime_ns)) for info in map(Path.stat, files))
    except OSError as error:
        raise InputError(
            f"cannot read {error.filename} ({error.strerror}). Every worker needs it at that path."
        ) from None
