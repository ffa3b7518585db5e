"""Reading a store's outputs a chunk at a time, and telling results from all that is none.

A value is a result if its member has reached its snapshot, which `read_member_progress` alone
decides, and if it lies within the output's true lengths. Scores, pictures, exports and
`open_results` all ask here.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import EnsembleError, InputError, suggest
from prefect_ensemble.store.arrays import Array, DamagedChunkError, Picks, runs_by_chunk
from prefect_ensemble.store.catalog import ROOT, Catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.status import NO_RESULT, STOPPED, Statuses, is_whole, steps_reached
from prefect_ensemble.study.observations.matched import Floats, Positions

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class MemberProgress:
    """How far some members had results at one moment: a run may finish others meanwhile."""

    members: Positions
    """In rising order."""
    status: Statuses
    last_step: Positions
    """The snapshots up to this step are results. NO_RESULT if none is."""
    has_end: Mask
    """Whether the outputs that are saved at the end are results."""

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "MemberProgress":
        return MemberProgress(*(column[rows] for column in vars(self).values()))

    @property
    def has_results(self) -> Mask:
        return self.last_step > NO_RESULT

    def sample(self, block: int, blocks: int, most: int) -> "MemberProgress":
        """Draw at most so many members from at most so many blocks, and always the same.

        They are drawn at random, as a regular choice could fall in step with the sweep.
        """
        rng, runs = np.random.default_rng(0), runs_by_chunk(self.members, block)
        is_chosen = np.zeros(len(self), bool)
        for number in rng.permutation(len(runs))[:blocks]:
            is_chosen[runs[number]] = True
        return self[np.sort(rng.permutation(np.flatnonzero(is_chosen))[:most])]


def read_member_progress(
    place: Place, catalog: Catalog, members: Positions | None = None, status: Statuses | None = None
) -> MemberProgress:
    """Read how far some members have come, or all of them.

    `members` must be in rising order. Give their `status` if it has been read already.
    """
    members = np.arange(catalog.members) if members is None else members
    if status is None:
        status = catalog.arrays["status"].take(place, [members], on_fault="fill")
    # After the status, which is written last.
    array, early, stopped = catalog.arrays["end_time"], ~is_whole(status), status == STOPPED
    end_time = array.blank(status.shape)
    end_time[early] = array.take(place, [members[early]], on_fault="fill")
    end_time[stopped] = gather(place, array, [members[stopped]])
    last_step = steps_reached(catalog.clock, status, end_time)
    return MemberProgress(members, status, last_step, has_end=is_whole(status))


@dataclass(frozen=True)
class OutputReader:
    """Reads one output.

    Its `picks` are positions along the axes after `member`, and any further axes come whole.
    """

    place: Place
    catalog: Catalog
    name: str

    @classmethod
    def of_numbers(cls, place: Place, catalog: Catalog, name: str) -> Self:
        """Open an output that a user has named, and refuse one that is absent or not numeric."""
        if name not in catalog.outputs:
            hint = suggest(name, catalog.outputs)
            raise InputError(f"{place.location} has no output '{name}'. {hint}")
        if catalog.arrays[name].dtype.kind not in "biuf":
            raise InputError(f"'{name}' is not a real number. Choose another output.")
        return cls(place, catalog, name)

    @property
    def array(self) -> Array:
        return self.catalog.arrays[self.name]

    @property
    def clock_dim(self) -> str | None:
        return self.catalog.outputs[self.name].clock

    @property
    def steps(self) -> Positions:
        """The step of each snapshot. An output that is saved at the end has one, however early."""
        steps = self.catalog.snapshot_steps[self.clock_dim] if self.clock_dim else range(1)
        return np.arange(steps.start, steps.stop, steps.step) if isinstance(steps, range) else steps

    @property
    def sizes(self) -> dict[str, int]:
        """The lengths of the output's own dimensions."""
        lead = self.catalog.leading_axes(self.name)
        return dict(zip(self.array.dims[lead:], self.array.shape[lead:], strict=True))

    @property
    def lengths(self) -> list[Array]:
        """The arrays of the output's true lengths; none while every shape is the usual one."""
        possible = self.catalog.lengths_of(self.name)
        return [each for each in possible if each.name in self.catalog.arrays]

    def snapshots_reached(self, progress: MemberProgress) -> Positions:
        """For each member, how many of the first snapshots are results."""
        if self.clock_dim is None:
            return progress.has_end.astype(np.intp)
        ends = self.catalog.interval_ends.get(self.clock_dim)
        if ends is None:
            return np.searchsorted(self.steps, progress.last_step, side="right")
        # Part of an interval is a result only for a member that has come to its end there.
        begun = np.searchsorted(self.steps, progress.last_step)
        return np.where(
            progress.has_end, begun, np.searchsorted(ends, progress.last_step, side="right")
        )

    def ends_early(self, progress: MemberProgress) -> bool:
        """Whether any of these members may lack a snapshot."""
        is_full = (
            progress.last_step == self.catalog.clock.steps if self.clock_dim else progress.has_end
        )
        return not is_full.all()

    def read(
        self, progress: MemberProgress, *picks: Picks, raw: bool = False
    ) -> tuple[NDArray[Any], Mask]:
        """Read values, with a mask that broadcasts to them and marks those that are results.

        Chunks that hold no result are left unread, unless the `raw` values are wanted too.
        """
        axes = [progress.members, *picks, *map(range, self.array.shape[1 + len(picks) :])]
        lead = self.catalog.leading_axes(self.name)

        def along(first: int, values: Picks | NDArray[Any]) -> NDArray[Any]:
            shaped = np.asarray(values)[(None,) * first]
            return shaped[(..., *(None,) * (len(axes) - shaped.ndim))]

        snapshots = along(1, axes[1]) if self.clock_dim else 0
        valid = snapshots < along(0, self.snapshots_reached(progress))
        required = valid.reshape(valid.shape[:lead]) & (self.name in self.catalog.complete_lengths)
        for axis, array in enumerate(self.lengths, lead):
            lengths = gather(self.place, array, axes[:lead], required)
            valid = valid & (along(axis, axes[axis]) < along(0, lengths))
        return gather(self.place, self.array, axes, valid, skips_the_rest=not raw), valid

    def floats(self, progress: MemberProgress, *picks: Picks) -> Floats:
        """Read values as floats, with NaN wherever there is no result."""
        values, valid = self.read(progress, *picks)
        floats = values.astype(float, copy=False)
        if not valid.all():
            np.copyto(floats, np.nan, where=~valid)
        return floats

    def at_snapshots(self, progress: MemberProgress, snapshots: Positions) -> Floats:
        """Read floats by member and snapshot, even of an output that is saved at the end."""
        return (
            self.floats(progress, snapshots) if self.clock_dim else self.floats(progress)[:, None]
        )

    def by_block(self, members: Positions) -> Iterator[MemberProgress]:
        """Yield the progress of some rising members, one block at a time."""
        for run in runs_by_chunk(members, self.catalog.block):
            yield read_member_progress(self.place, self.catalog, members[run])

    def windows(self, snapshots: Positions) -> list[slice]:
        """Cut rising snapshots into the runs that share a chunk."""
        return runs_by_chunk(snapshots, self._span)

    def block_bytes(self, snapshots: Positions) -> int:
        """How much is decoded to read these snapshots of one block."""
        values = self.catalog.block * self._span * math.prod(self.sizes.values())
        return 8 * values * len(self.windows(snapshots))

    @property
    def _span(self) -> int:
        return self.array.chunks[1] if self.clock_dim else 1


def gather(
    place: Place,
    array: Array,
    picks: Sequence[Picks],
    required: Mask | bool = True,
    skips_the_rest: bool = False,
) -> NDArray[Any]:
    """Do what `Array.take` does, and add the remedy to any fault."""
    try:
        return array.take(place, picks, required=required, skips_the_rest=skips_the_rest)
    except DamagedChunkError as fault:
        if place.get(ROOT) is None:
            raise EnsembleError(
                f"A worker finds no store at {place.location}. Put it on shared storage, or work "
                "on this machine."
            ) from None
        raise DamagedChunkError(
            f"{fault} If no run is changing the store, run `prefect-ensemble verify --repair "
            f"{place.location}`, then the study."
        ) from None
