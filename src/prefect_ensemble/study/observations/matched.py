"""Observations that have been matched to an output: a row for each time, a column for a point."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.io.missing import MissingMarks
from prefect_ensemble.study.inputs.reading import Reading

if TYPE_CHECKING:
    import xarray as xr

Floats = NDArray[np.float64]
Positions = NDArray[np.intp]
_FEWEST_TIMES = 16


@dataclass(frozen=True)
class ObservedValues:
    """The values, which stay in their file if they are large."""

    values: "xr.Variable | Floats"
    dims: tuple[str, ...] = ()
    missing: tuple[MissingMarks, ...] = ()

    def read(self, rows: slice | Positions) -> Floats:
        """Read some rows, with NaN for whatever is missing."""
        if isinstance(self.values, np.ndarray):
            return self.values[rows]
        # Transposed only once it is read: lazily, that would take an index for every value.
        raw = self.values.isel({self.dims[0]: rows}).compute().transpose(*self.dims).to_numpy()
        for marks in self.missing:
            raw = marks.apply(raw)
        values = np.where(np.isfinite(raw), raw, np.nan)
        return values.astype(float).reshape(len(values), -1)


class ObservedLabels(NamedTuple):
    """The observed labels along a dimension where each member has its own, in the model's units."""

    labels: Floats
    slack: float


@dataclass(frozen=True)
class Observations:
    source: ObservedValues
    snapshots: Positions
    """The snapshot that each row is compared with. They never fall."""
    steps: Positions
    """The step that a member must have reached, for each row."""
    positions: tuple[Positions, ...]
    """Along each of the output's own dimensions; the columns are every combination of them."""
    present: Positions
    """How many values each row has."""
    missing: int
    unmatched: int
    """Values within the window, at a time or place for which there is no output."""
    units: str | None
    digest: str
    reading: Reading
    places: tuple[NDArray[Any], ...] = ()
    """The file's own labels for `positions`."""
    scales: ObservedValues | None = None
    """The scale of each value's error, in the same rows and columns, if a column gives it."""
    own_labels: dict[str, ObservedLabels] = field(default_factory=dict)
    """Along these dimensions, `positions` count among the observed labels."""

    @property
    def used(self) -> int:
        return int(self.present.sum())

    @property
    def points(self) -> int:
        return math.prod(map(len, self.positions))

    def thinned(self, most: int | None) -> "Observations":
        """Keep at most `most` values, evenly spread.

        Fields keep few times, so that little is read.
        """
        if most is None or most >= self.used:
            return self
        times = max(math.ceil(most * len(self.present) / self.used), _FEWEST_TIMES)
        rows = evenly(len(self.present), min(times, most))
        values = self.source.read(rows)
        present = np.flatnonzero(~np.isnan(values))
        values.flat[np.delete(present, evenly(len(present), most))] = np.nan
        kept = ~np.isnan(values).all(axis=1)
        rows, values = rows[kept], values[kept]
        return replace(
            self,
            source=ObservedValues(values),
            scales=self.scales and ObservedValues(self.scales.read(rows)),
            snapshots=self.snapshots[rows],
            steps=self.steps[rows],
            present=(~np.isnan(values)).sum(axis=1),
        )


def evenly(length: int, most: int) -> Positions:
    """Choose up to `most` evenly spread positions, from the first to the last."""
    return np.linspace(0, length - 1, min(most, length)).round().astype(np.intp)
