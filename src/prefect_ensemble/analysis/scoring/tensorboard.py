"""Scores as TensorBoard scalars, with a run for each validation set.

The event files themselves say how far a store has been logged, so a resumed run adds only later
points. Where logged points no longer hold, a restart event makes TensorBoard's Python loader
discard them. Its default loader ignores such events, so another store's files are also set aside.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from prefect_ensemble.analysis.scoring.live import Reading
from prefect_ensemble.errors import EnsembleError, import_extra
from prefect_ensemble.study.study import Study

_PREFIX = "events.out.tfevents."
_MARK = ".prefect-ensemble."
# A record is its length and that length's checksum, then its data and the data's checksum.
_HEAD_BYTES, _TAIL_BYTES = 12, 4


class Board:
    """Logs nothing if the study has no `tensorboard`."""

    def __init__(self, study: Study, store_id: str) -> None:
        self._folder = Path(study.locate(study.tensorboard)) if study.tensorboard else None
        self._store_id = store_id
        self._runs: dict[str, _Run] = {}

    def record(self, reading: Reading, *, is_final: bool = False) -> None:
        """A final reading replaces any at or after its step; another never does."""
        if self._folder is None:
            return
        by_set: dict[str, dict[str, float]] = {}
        for name, best, median, *_ in reading.standings:
            tag = f"{name.variable}/{name.metric}"
            by_set.setdefault(name.set, {}).update({f"{tag}/best": best, f"{tag}/median": median})
        try:
            for set_name, scalars in by_set.items():
                if set_name not in self._runs:
                    self._runs[set_name] = _Run(self._folder / set_name, self._store_id)
                self._runs[set_name].record(reading.steps, scalars, is_final)
        except OSError as error:
            raise EnsembleError(
                f"tensorboard: {self._folder} cannot be written ({error.strerror}). Choose another."
            ) from None


class _Run:
    def __init__(self, folder: Path, store_id: str) -> None:
        self._events = import_extra("tensorboardX.proto.event_pb2", "tensorboard", "tensorboard")
        self._file = folder / f"{_PREFIX}{time.time():.6f}{_MARK}{store_id}"
        self._step, self._scalars = -1, dict[str, float]()
        self._outdated: list[Path] = []
        for file in sorted(folder.glob(f"{_PREFIX}*{_MARK}*")):
            if file.stat().st_size and not file.name.endswith(store_id):
                self._outdated.append(file)
                continue
            for event in self._read(file):
                if event.HasField("summary"):
                    self._step = event.step
                    self._scalars = {each.tag: each.simple_value for each in event.summary.value}

    @np.errstate(over="ignore")
    def record(self, step: int, scalars: dict[str, float], is_final: bool) -> None:
        scalars = {tag: float(np.float32(value)) for tag, value in scalars.items()}
        is_logged = step <= self._step
        if is_logged and (not is_final or (step, scalars) == (self._step, self._scalars)):
            return
        restart = {"status": self._events.SessionLog.START}
        events: list[dict[str, Any]] = []
        if not self._file.exists():
            # The loader takes the first restart that it meets for the start, and discards nothing.
            events += [{"file_version": "brain.Event:2"}, {"step": step, "session_log": restart}]
        if is_logged or self._step < 0:
            events.append({"step": step if is_logged else 0, "session_log": restart})
        while self._outdated:
            file = self._outdated.pop()
            file.rename(file.with_name(file.name.replace(_PREFIX, "outdated.")))
            file.touch()  # A loader that is reading it would wait for it for ever.
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self._append([*events, {"step": step, "summary": {"value": values}}])
        self._step, self._scalars = step, scalars

    def _append(self, events: list[dict[str, Any]]) -> None:
        """Not through SummaryWriter, whose queue loses its last points when a run is killed."""
        from tensorboardX.record_writer import masked_crc32c

        self._file.parent.mkdir(parents=True, exist_ok=True)
        with self._file.open("ab") as file:
            for fields in events:
                data = self._events.Event(wall_time=time.time(), **fields).SerializeToString()
                for part in (len(data).to_bytes(8, "little"), data):
                    file.write(part + masked_crc32c(part).to_bytes(_TAIL_BYTES, "little"))

    def _read(self, file: Path) -> Iterator[Any]:
        """Up to the first record that is torn."""
        from tensorboardX.record_writer import masked_crc32c

        stored, start = file.read_bytes(), 0
        while start < len(stored):
            end = start + _HEAD_BYTES + int.from_bytes(stored[start : start + 8], "little")
            data, checksum = stored[start + _HEAD_BYTES : end], stored[end : end + _TAIL_BYTES]
            if masked_crc32c(data).to_bytes(_TAIL_BYTES, "little") != checksum:
                return
            yield self._events.Event.FromString(data)
            start = end + _TAIL_BYTES
