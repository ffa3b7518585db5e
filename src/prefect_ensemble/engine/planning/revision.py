"""The outcome of set-up: how a store changes, and which of its members are due."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.planning.labels import Labels
from prefect_ensemble.engine.planning.redo import Rewind
from prefect_ensemble.engine.planning.sizing import Blocking, unpacked_blocking
from prefect_ensemble.engine.running.head_start import HeadStart
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.store.catalog import (
    Catalog,
)
from prefect_ensemble.store.checkpoints import CheckpointIndex
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.status import DONE, STOPPED, Statuses, is_whole
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.inputs.reading import Reading
from prefect_ensemble.study.members import Members


@dataclass(frozen=True)
class Revision:
    """What the store is to become."""

    before: Catalog | None
    """None if the store starts afresh."""
    after: Catalog
    labels: Labels
    experiment: Experiment
    """The study's, with the store's clock and with all indexes that turned out to grow."""
    spec: SimulationSpec
    members: Members
    selected: NDArray[np.bool_] | None
    status: Statuses
    """The members' statuses now, with the new members as pending."""
    outdated: NDArray[np.bool_]
    """Members that are whole, but only for a shorter clock."""
    blocking: Blocking | None = None
    """The layout to copy the store to, if growth has made the present one poor."""
    rewinds: tuple[Rewind, ...] = ()
    observations: dict[str, Reading] | None = None
    """How the observations were read, if the model's own labels have changed that."""
    head_starts: dict[int, HeadStart] = field(default_factory=dict)

    def rewound(self, step: float = math.inf) -> NDArray[np.bool_]:
        """The members that go back to this step, or further."""
        found = np.zeros(len(self.status), bool)
        for members, to in self.rewinds:
            found[: len(members)] |= members & (to <= step)
        return found

    @property
    def cached(self) -> int:
        whole = is_whole(self.status) & ~self.outdated & ~self.rewound()
        return int(whole.sum() if self.selected is None else whole[self.selected].sum())

    def unpacked(self, experiment: Experiment) -> "Revision":
        """Divide a packed store into its working blocks again, if there is enough to do."""
        if not self.after.is_packed:
            return self
        to_run = ~is_whole(self.status) | self.outdated | self.rewound()
        to_run &= True if self.selected is None else self.selected
        return replace(self, blocking=unpacked_blocking(experiment, self.after, to_run))


def grown_catalog(catalog: Catalog, experiment: Experiment, members: int) -> Catalog:
    clock, before = experiment.clock, catalog.clock.steps
    grown = catalog.but(members=members)
    sizes = {"member": members}
    if clock.steps > before:
        # Scores and the like describe the shorter run.
        grown = grown.without_derived().but(
            clock_spec=clock.spec,
            schedules=experiment.outputs.schedules,
            seconds_per_member=catalog.seconds_per_member * clock.steps / max(before, 1),
            was_extended=True,
        )
        sizes |= {dim: len(steps) for dim, steps in grown.snapshot_steps.items()}
        if dim := catalog.main_clock_dim:
            sizes[dim] = clock.steps + 1
            grown = grown.but(usual_sizes=catalog.usual_sizes | {dim: sizes[dim]})
    return grown.resized(sizes)


def outdated_members(
    place: Place, before: Catalog, after: Catalog, status: Statuses
) -> NDArray[np.bool_]:
    if before.clock.steps == after.clock.steps:
        return np.zeros(len(status), bool)
    if after.main_clock_dim:
        return is_whole(status)
    outdated: NDArray[np.bool_] = status == DONE
    stopped = status == STOPPED
    if not stopped.any():
        return outdated
    # One that stopped is the same under a longer clock, unless it has read the whole clock.
    checkpoints = CheckpointIndex(place, before)
    for block in before.blocks_with(stopped):
        for group in checkpoints.latest(block).groups:
            if group.horizon >= 0:
                outdated[list(group.members)] |= stopped[list(group.members)]
    return outdated
