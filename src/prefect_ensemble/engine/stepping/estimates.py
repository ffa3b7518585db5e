"""The parameters with which a member goes on, when it starts from a store that a filter made."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.stepping.compiled.simulation import CompiledSimulation
from prefect_ensemble.engine.stepping.records import Address
from prefect_ensemble.engine.stepping.simulation import Simulation
from prefect_ensemble.study.members import Members


def keep_estimates(
    simulation: Simulation, sources: Members, saved: Sequence[tuple[list[Any], int]]
) -> None:
    """A member that is given its source's first draw takes what the filter has made of it.

    For each member, `saved` has the processes' states in its source's instance, and its row there.
    Those leave out a parameter that is as it was drawn.
    """
    spec = simulation.spec
    names = sorted(sources.columns.keys() & spec.model.parameters.keys() - spec.inputs.keys())
    own = simulation.cohort.members.take(list(simulation.rows))
    own = own.with_constants({name: spec.fixed[name] for name in names if name not in own.columns})
    for name in names:
        position, attribute = spec.addresses[name]
        if spec.classes[position]._why_not_assignable(attribute):
            continue
        present = simulation.reader(name)()
        values = list(present) if spec.vectorized else [present]
        for number, (states, row) in enumerate(saved):
            is_same_draw = np.array_equal(own.columns[name][number], sources.columns[name][number])
            if is_same_draw and attribute in states[position]:
                estimate = states[position][attribute]
                values[number] = estimate[row] if spec.vectorized else estimate
        simulation.assign(name, np.array(values) if spec.vectorized else values[0])


def keep_compiled_estimates(
    simulation: CompiledSimulation,
    names: Iterable[str],
    heirs: list[int],
    sources: CompiledSimulation,
    saved: dict[Address, NDArray[Any]],
) -> None:
    """The same for some of a compiled simulation's members, and the varied parameters `names`.

    `sources` has their first draws.
    """
    spec = simulation.spec
    varied = {spec.addresses[name] for name in names if name in spec.addresses}
    for address in saved.keys() & sources.given.keys() & varied:
        is_equal = simulation.given[address][heirs] == sources.given[address]
        is_same_draw = is_equal.reshape(len(heirs), -1).all(axis=1)
        if is_same_draw.any():
            simulation.set(address, saved[address][is_same_draw], np.array(heirs)[is_same_draw])
