"""Giving members the states of others. Each keeps its own random numbers."""

import bisect
import copy
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.simulation.compiled.simulation import CompiledSimulation
from prefect_ensemble.engine.simulation.regrouping import Regrouping, first_attributes
from prefect_ensemble.engine.simulation.simulation import Cohort, Simulation
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.engine.simulation.state import is_parameter, load, read_state, read_statistics
from prefect_ensemble.store.checkpoints import Saved
from prefect_ensemble.study.members import Members

Source = tuple[Saved, int]
"""A saved instance, and one of its members."""


class Copier:
    def __init__(self, spec: SimulationSpec, members: Members) -> None:
        """`members` are all of the store's."""
        self._spec, self._cohort = spec, Cohort(spec, members)
        self._varied = {spec.addresses[name] for name in members.columns if name != "replicate"}
        self._probes: dict[int, list[dict[str, Any]]] = {}

    def take_over(self, simulation: Simulation, sources: Sequence[Source]) -> None:
        """With a source for each member of an initialized simulation. Parameters, inputs that
        are constant in time, and running statistics come along.
        """
        groups = {saved.members[0]: saved for saved, _ in sources}
        if isinstance(simulation, CompiledSimulation):
            firsts, members = np.array([(saved.members[0], each) for saved, each in sources]).T
            for first, saved in groups.items():
                heirs = np.flatnonzero(firsts == first)
                simulation.take_over(heirs, self._records(saved, members[heirs]))
            return
        states, statistics = zip(
            *(self._read(simulation, each) for each in groups.values()), strict=True
        )
        numbers = {first: number for number, first in enumerate(groups)}
        regrouped = Regrouping(
            [len(saved.members) for saved in groups.values()],
            [
                (numbers[saved.members[0]], bisect.bisect_left(saved.members, member))
                for saved, member in sources
            ],
        )
        for position, process in enumerate(simulation.processes):
            state = states[0][position]
            if not self._spec.has_hooks[position]:
                own = {k: v for k, v in vars(process).items() if is_parameter(process, k)}
                theirs = [own | each[position] for each in states]
                state = theirs[0]
                for name in state if self._spec.vectorized else ():
                    if any(name in each[position] for each in states):
                        probe = self._probe(regrouped.probe_size)[position].get(name)
                        state[name] = regrouped([each.get(name) for each in theirs], probe)
            process.load_state(state)
        simulation.statistics = regrouped(statistics) if self._spec.vectorized else statistics[0]

    def restore_part(
        self, simulation: CompiledSimulation, saved: Saved, members: Sequence[int]
    ) -> None:
        """Unlike those of a vectorized instance, these members have generators to take back."""
        simulation.members[:] = self._records(saved, np.array(members))

    def _records(self, saved: Saved, members: NDArray[np.intp]) -> NDArray[Any]:
        whole = CompiledSimulation(self._cohort, saved.members)
        load(whole, saved.state, saved.step)
        return whole.members[np.searchsorted(saved.members, members)]

    def _read(self, simulation: Simulation, saved: Saved) -> tuple[list[Any], dict[str, Any]]:
        """A checkpoint leaves out the parameters that are as the study gave them."""
        states = read_state(simulation, stream := io.BytesIO(saved.state))[0]
        for position, name, value in self._cohort.settings(saved.members):
            is_wanted = self._spec.vectorized or (position, name) in self._varied
            if is_wanted and not self._spec.has_hooks[position]:
                states[position].setdefault(name, copy.copy(value))
        # Such as a map of soils for each replicate: the state is of no use with another's.
        for name, source in self._spec.inputs.items():
            position, attribute = self._spec.addresses[name]
            if source.selectors and not (source.varies_in_time or self._spec.has_hooks[position]):
                first = self._cohort.read_input(name, saved.members, 0, 1)
                value = first[0].copy() if first.ndim > 1 else first.item()
                states[position].setdefault(attribute, value)
        return states, read_statistics(stream)

    def _probe(self, size: int) -> list[dict[str, Any]]:
        if size not in self._probes:
            self._probes[size] = first_attributes(Simulation(self._cohort, [0] * size))
        return self._probes[size]
