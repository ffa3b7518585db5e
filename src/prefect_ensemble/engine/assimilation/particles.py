"""The particles of several sets of parameters, in memory: in one instance, or in one each."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.running.instance import Instance
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.copying import copy_members
from prefect_ensemble.engine.simulation.kinds import new_simulation
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.store.checkpoints import Saved
from prefect_ensemble.study.observations.matched import Floats, Positions
from prefect_ensemble.study.paths import Seeds

Reader = Callable[[Simulation], NDArray[Any]]
"""Gives the values at a barrier's observations, with a row for each of an instance's members."""


class Together:
    """One instance steps them all, so an error in any particle is raised."""

    def __init__(self, cohort: Cohort) -> None:
        self._simulation = new_simulation(cohort, range(len(cohort.members)))
        self._has_begun = False

    def advance(self, seeds: Seeds, stop: int, read: Reader, values: Floats) -> None:
        """Take a leg, and fill `values`. The row of a particle that has failed is left as it is."""
        if not self._has_begun:
            self._has_begun = True
            self._simulation.begin()
        if not self._simulation.has_reached(stop):
            self._simulation.reseed(seeds)
            self._simulation.run_to(stop)
        values[:] = read(self._simulation)

    def stopped_before(self, step: int) -> list[int]:
        return [row for row, last in self._simulation.stops.items() if last < step]

    def resample(self, donors: Positions) -> None:
        """Give each particle its donor's state. One that has stopped is no donor to another."""
        self._simulation.resample(donors)

    def close(self) -> None:
        self._simulation.abandon()


class Apart:
    """Each has an instance of its own, so an error costs one particle."""

    def __init__(self, cohort: Cohort) -> None:
        self._cohort, self._step = cohort, 0
        self._simulations: dict[int, Simulation] = {}
        self._has_begun = False

    def advance(self, seeds: Seeds, stop: int, read: Reader, values: Floats) -> None:
        for row in list(self._simulations) if self._has_begun else range(len(seeds)):
            try:
                if not self._has_begun:
                    self._new(row).begin()
                simulation = self._simulations[row]
                if not simulation.has_reached(stop):
                    simulation.reseed(seeds[row : row + 1])
                    simulation.run_to(stop)
                values[row] = read(simulation)
            except (Exception, SystemExit):
                self._end(row)
        self._has_begun, self._step = True, stop

    def stopped_before(self, step: int) -> list[int]:
        return [row for row, each in self._simulations.items() if each.stops.get(row, step) < step]

    def resample(self, donors: Positions) -> None:
        saved: dict[int, Saved] = {}
        for row in np.flatnonzero(donors != np.arange(len(donors))).tolist():
            if (donor := int(donors[row])) not in saved:
                saved[donor] = Instance((donor,), None, self._simulations[donor], True).save()
            if row not in self._simulations or self._simulations[row].stops:
                self._end(row)
                self._new(row).initialize()
            copy_members(self._simulations[row], [(saved[donor], donor)], self._cohort)
            self._simulations[row].step = self._step

    def close(self) -> None:
        for row in list(self._simulations):
            self._end(row)

    def _new(self, row: int) -> Simulation:
        self._simulations[row] = new_simulation(self._cohort, [row])
        return self._simulations[row]

    def _end(self, row: int) -> None:
        if simulation := self._simulations.pop(row, None):
            simulation.abandon()


Particles = Together | Apart
