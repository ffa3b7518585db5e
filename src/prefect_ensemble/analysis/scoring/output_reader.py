"""Reading one output of a store a chunk at a time, with NaN wherever there is no result."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from prefect_ensemble.errors import EnsembleError, InputError, suggest
from prefect_ensemble.store.arrays import Array, DamagedChunkError
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.status import DONE, STOPPED, BlockStatus
from prefect_ensemble.study.observations.matched import Floats, Positions

NOT_STARTED = -1
Rows = tuple[int, Positions, Positions]
"""A block, some of its rows, and the step that each of those has reached."""


def reached_steps(place: Place, catalog: Catalog, block: int) -> Positions:
    """The last step of each whole member of a block, and NOT_STARTED for the others."""
    record = BlockStatus.read(place, catalog, block)
    reached = np.where(record.status == DONE, catalog.clock.steps, NOT_STARTED)
    stopped = np.flatnonzero(record.status == STOPPED)
    reached[stopped] = catalog.clock.steps_at(record.end_time[stopped])
    return reached[: len(catalog.members_of(block))]


@dataclass(frozen=True)
class OutputReader:
    place: Place
    catalog: Catalog
    name: str

    def __post_init__(self) -> None:
        if self.name not in self.catalog.outputs:
            hint = suggest(self.name, self.catalog.outputs)
            raise InputError(f"{self.place.location} has no output '{self.name}'. {hint}")
        if self.catalog.arrays[self.name].dtype.kind not in "biuf":
            raise InputError(f"'{self.name}' is not a real number. Choose another output.")

    @property
    def clock_dim(self) -> str | None:
        return self.catalog.outputs[self.name].clock

    @property
    def steps(self) -> Positions:
        """The step of each snapshot. An output that is saved at the end has one, however early."""
        return np.asarray(self.catalog.snapshot_steps[self.clock_dim] if self.clock_dim else [0])

    @property
    def sizes(self) -> dict[str, int]:
        """Of the output's own dimensions."""
        array, lead = self.catalog.arrays[self.name], self.catalog.leading_axes(self.name)
        return dict(zip(array.dims[lead:], array.shape[lead:], strict=True))

    @property
    def lengths(self) -> list[Array]:
        """The arrays of the output's true lengths; none while every shape is the usual one."""
        possible = self.catalog.lengths_of(self.name)
        return [each for each in possible if each.name in self.catalog.arrays]

    def windows(self, snapshots: Positions) -> list[slice]:
        """Rising snapshots, cut into the runs that share a chunk."""
        cuts = (np.flatnonzero(np.diff(snapshots // self._span)) + 1).tolist()
        return list(map(slice, [0, *cuts], [*cuts, len(snapshots)]))

    def block_bytes(self, snapshots: Positions) -> int:
        """How much is decoded to read these snapshots of one block."""
        values = self.catalog.block * self._span * math.prod(self.sizes.values())
        return 8 * values * len(self.windows(snapshots))

    def by_block(self, members: Positions) -> Iterator[Rows]:
        """Whole members, which rise."""
        blocks, firsts = np.unique(members // self.catalog.block, return_index=True)
        groups = np.split(members % self.catalog.block, firsts[1:])
        for block, rows in zip(blocks.tolist(), groups, strict=True):
            yield block, rows, reached_steps(self.place, self.catalog, block)[rows]

    def read(self, block: int, rows: Positions, snapshots: Positions, valid: Positions) -> Floats:
        """Values by row, snapshot and own dimension. Each row has its first `valid` snapshots."""
        values = np.full((len(rows), len(snapshots), *self.sizes.values()), np.nan)
        if wanted := int(valid.max(initial=0)):
            try:
                values[:, :wanted] = self._stored(block, rows, snapshots[:wanted])
            except DamagedChunkError as damage:
                raise EnsembleError(
                    f"{damage} Run `prefect-ensemble verify --repair {self.place.location}`, "
                    "then the study."
                ) from None
            values[np.arange(len(snapshots)) >= valid[:, None]] = np.nan
        return values

    @property
    def _span(self) -> int:
        return self.catalog.arrays[self.name].chunks[1] if self.clock_dim else 1

    def _stored(self, block: int, rows: Positions, snapshots: Positions) -> Floats:
        catalog, members = self.catalog, self.catalog.members_of(block)
        lead = catalog.leading_axes(self.name)
        start = (members.start, int(snapshots[0]))[:lead]
        stop = (members.stop, int(snapshots[-1]) + 1)[:lead]
        chosen = np.ix_(rows, snapshots - snapshots[0])
        lengths = self.lengths
        # An output whose shape varies has no chunks beyond its length.
        stored = catalog.arrays[self.name].read(
            self.place, start, stop, on_fault="fill" if lengths else "raise"
        )
        stored = stored.reshape(len(members), -1, *self.sizes.values())
        values: Floats = stored[chosen].astype(float, copy=False)
        for axis, array in enumerate(lengths, 2):
            length = array.read(self.place, start, stop, "fill").reshape(len(members), -1)[chosen]
            beyond = np.arange(values.shape[axis]) >= length[..., None]
            np.moveaxis(values, axis, 2)[beyond] = np.nan
        return values
