"""Giving members the whole states of others, as a filter does. Each keeps its random numbers."""

import bisect
from collections.abc import Sequence

from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.simulation import Pick, Simulation
from prefect_ensemble.store.checkpoints import Saved

Donor = tuple[Saved, int]
"""A saved instance, and one of its members."""


def copy_members(simulation: Simulation, donors: Sequence[Donor], everyone: Cohort) -> None:
    """Give each member of an initialized simulation its donor's state.

    Parameters, inputs and running statistics come along. `everyone` has the store's members.
    """
    groups, picks = grouped(donors)
    parts = [
        simulation.read_states(saved, type(simulation)(everyone, saved.members)) for saved in groups
    ]
    simulation.import_states(simulation.gather(parts, picks, everyone))


def grouped(donors: Sequence[Donor]) -> tuple[list[Saved], list[Pick]]:
    """List the distinct instances, and say where in them each donor is."""
    groups = {saved.members[0]: saved for saved, _ in donors}
    numbers = {first: number for number, first in enumerate(groups)}
    picks = [
        Pick(numbers[saved.members[0]], bisect.bisect_left(saved.members, member))
        for saved, member in donors
    ]
    return list(groups.values()), picks
