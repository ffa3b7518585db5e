"""What one member gave: its outputs as a store would hold them, and its state along the way."""

import bisect
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.model.failures import Failure
from prefect_ensemble.store.buffers import Rows
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.checkpoints import Saved
from prefect_ensemble.store.reader import MemberProgress, OutputReader

_MOST_VALUES, _MOST_SNAPSHOTS = 2_000_000, 4096

Snapshots = dict[int, NDArray[Any]]
"""One output's values, by the number of the snapshot."""


@dataclass
class Trace:
    outputs: dict[str, Snapshots] = field(default_factory=dict)
    step: int = 0
    """The step that it reached."""
    is_closed: bool = False
    """Whether it has the snapshots of that step too, and the outputs of the end."""
    is_stopped: bool = False
    states: dict[int, dict[str, Any]] = field(default_factory=dict)
    """At some steps, a sample of each attribute that holds real numbers."""
    digests: dict[int, dict[str, str]] = field(default_factory=dict)
    """At the same steps, one for each declared variable, if they were asked for."""
    saved: Saved | None = None
    reads_clock: bool = False
    error: Failure | None = None


class TraceBuffers:
    """Takes a recorder's snapshots of one row. Of large or long outputs it keeps every few."""

    def __init__(self, catalog: Catalog, row: int, rows: int) -> None:
        self._row, self._rows = row, np.arange(rows)
        self._kept = {name: _kept_snapshots(catalog, name) for name in catalog.outputs}
        self.outputs: dict[str, Snapshots] = {name: {} for name in catalog.outputs}

    def write(self, name: str, rows: Rows, snapshot: int, values: NDArray[Any]) -> None:
        if snapshot in self._kept[name] and (own := self._own(rows, values)) is not None:
            self.outputs[name][snapshot] = own.copy()

    def write_series(self, name: str, rows: Rows, first: int, values: NDArray[Any]) -> None:
        kept = self._kept[name]
        if (own := self._own(rows, values)) is not None:
            ends = (bisect.bisect_left(kept, end) for end in (first, first + len(own)))
            self.outputs[name] |= {at: own[at - first, ...].copy() for at in kept[slice(*ends)]}

    def write_floats(self, name: str, row: int, first: int, values: list[float]) -> None:
        self.write_series(name, row, first, np.array(values))

    def _own(self, rows: Rows, values: NDArray[Any]) -> NDArray[Any] | None:
        if isinstance(rows, int):
            return values
        at = np.flatnonzero(self._rows[rows] == self._row)
        return values[at[0], ...] if at.size else None


def stored_trace(readers: dict[str, OutputReader], reach: MemberProgress, like: Trace) -> Trace:
    """Read from a store those of a trace's snapshots that are results of its one member."""
    found = Trace(step=int(reach.last_step[0]), is_closed=bool(reach.has_end[0]))
    for name, reader in readers.items():
        reached = reader.snapshots_reached(reach)[0]
        if wanted := sorted(at for at in like.outputs.get(name, ()) if at < reached):
            values = reader.read(reach, *[np.array(wanted)] * bool(reader.clock_dim), raw=True)[0]
            values = values[0] if reader.clock_dim else values
            found.outputs[name] = {at: values[n, ...] for n, at in enumerate(wanted)}
    return found


def _kept_snapshots(catalog: Catalog, name: str) -> range:
    """Choose evenly spaced snapshots that end with the last."""
    count = catalog.arrays[name].shape[1] if catalog.outputs[name].clock else 1
    size = max(int(np.prod(catalog.usual_shape(name))), 1) * len(catalog.outputs)
    stride = -(-count // min(max(_MOST_VALUES // size, 2), _MOST_SNAPSHOTS)) or 1
    return range((count - 1) % stride, count, stride)
