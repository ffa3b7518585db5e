"""A model's processes as Python objects, which step many members at once in arrays."""

import contextlib
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.simulation.casting import Caster
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.dealing import PROBE_SIZES, Dealer
from prefect_ensemble.engine.simulation.global_generators import GlobalGenerators, are_seeded
from prefect_ensemble.engine.simulation.plain import PlainSimulation
from prefect_ensemble.engine.simulation.records import Address
from prefect_ensemble.engine.simulation.simulation import Mask, Pick, States
from prefect_ensemble.study.identity import Keys

_probes: WeakKeyDictionary[Cohort, dict[int, list[States]]] = WeakKeyDictionary()


class VectorizedSimulation(PlainSimulation):
    has_member_axis = steps_stopped_members = True

    def values(self, name: str) -> NDArray[Any]:
        values, count = super().values(name)[0, ...], len(self.rows)
        fits = self.spec.model.variables[name].dims_for(name, values.ndim - 1) is not None
        if values.shape[:1] == (count,) and fits:
            return values
        return np.broadcast_to(values, (count, *values.shape))  # all members share it

    def assign(self, name: str, values: NDArray[Any]) -> None:
        position, attribute = self.spec.addresses[name]
        self.processes[position]._assign(attribute, values)

    def cast(self, caster: Caster, value: Any) -> NDArray[Any]:
        return caster.many(value, len(self.rows))

    def skip_random_numbers(self, step: int) -> None:
        """Do nothing, as each draw depends on its step."""

    def seed_generators(self, keys: Keys, is_under_way: bool) -> None:
        streams: Any = self.ctx.rng
        streams.reseed(keys)

    def resample(self, donors: NDArray[np.intp]) -> None:
        picks = np.column_stack([np.zeros_like(donors), donors])
        self.import_states(self._dealt([self.export_states()], picks, self.cohort))
        self.stops = {row: step for row, step in self.stops.items() if donors[row] == row}

    def gather(self, parts: Sequence[States], picks: Sequence[Pick], savers: Cohort) -> States:
        if list(picks) == [(0, row) for row in range(parts[0].count)]:
            return parts[0]
        return self._dealt(parts, np.array(picks), savers)

    def _dealt(self, parts: Sequence[States], picks: NDArray[np.intp], savers: Cohort) -> States:
        known, steps = _probes.setdefault(savers, {}), min(parts[0].step, 1)
        if steps not in known:
            known[steps] = [_probe(savers, size, steps) for size in PROBE_SIZES]
        dealer, probes = Dealer([each.count for each in parts], picks), known[steps]
        processes = [
            dealer.process(
                process,
                [each.processes[position] for each in parts],
                [each.processes[position] for each in probes],
            )
            for position, process in enumerate(self.spec.classes)
        ]
        statistics = dealer.statistics(
            [each.statistics for each in parts], [each.statistics for each in probes]
        )
        return States(len(picks), parts[0].step, processes, statistics, parts[0].generators)

    def import_attribute(self, address: Address, value: Any, chosen: Mask) -> None:
        if chosen.any() and not chosen.all():
            own = getattr(self.processes[address[0]], address[1])
            value = np.where(chosen.reshape(-1, *[1] * (np.ndim(value) - 1)), value, own)
        if chosen.any():
            setattr(self.processes[address[0]], address[1], value)


def _probe(cohort: Cohort, size: int, steps: int) -> States:
    """Give the states of an instance of this size after some steps, for their shapes."""
    simulation = VectorizedSimulation(cohort, [0] * size)
    with GlobalGenerators(seeds=are_seeded()), contextlib.ExitStack() as stack:
        stack.callback(simulation.abandon)
        # What an error leaves unseen is refused later, if it matters.
        with contextlib.suppress(Exception):
            simulation.initialize()
            simulation.run_to(min(cohort.spec.clock.steps, steps))
        processes = [process.save_state() for process in simulation.processes]
        return States(size, steps, processes, simulation.statistics)
