"""Giving a compiled simulation the state that another study's steps produced."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.simulation.compiled import checkpoint
from prefect_ensemble.engine.simulation.compiled.simulation import CompiledSimulation
from prefect_ensemble.engine.simulation.records import Address
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.engine.start_from.helpers import check_helper
from prefect_ensemble.engine.start_from.source import SourceStore


def take_over_compiled(
    given: Simulation, store: SourceStore, sources: list[int], said: set[str]
) -> None:
    """An interpreted instance of a compiled model gets what the compiled one would."""
    simulation = given
    if not isinstance(simulation, CompiledSimulation):
        simulation = CompiledSimulation(given.cohort, given.rows)
    simulation.initialize()
    heirs: dict[int, list[int]] = {}
    for member in np.argsort(sources, kind="stable").tolist():
        heirs.setdefault(store.saved(sources[member]).members[0], []).append(member)
    for first, members in heirs.items():
        saved, theirs = store.saved(first), [sources[member] for member in members]
        twin = CompiledSimulation(store.cohort_of(theirs, simulation), range(len(theirs)))
        for name in store.arrays.keys() & twin.loop.keys.keys():
            twin.assign(name, store.arrays[name])
        twin.initialize()
        picks = np.searchsorted(saved.members, theirs).tolist()
        state = checkpoint.State.decode(saved.state)
        values = {address: each[picks] for address, each in state.attributes.items()}
        for address in (values.keys() & twin.loop.fields) - twin.given.keys():
            _take_field(simulation, address, members, values[address], twin, said)
        _keep_estimates(simulation, store.estimated, members, twin, values)
    simulation.after_start_from()
    if given is not simulation:
        given.initialize()
        simulation.interpreted(0, given)


def _take_field(
    simulation: CompiledSimulation,
    address: Address,
    members: list[int],
    saved: NDArray[Any],
    twin: CompiledSimulation,
    said: set[str],
) -> None:
    """A state, or a helper in those members in which the steps have changed it."""
    process, name = simulation.spec.classes[address[0]](), address[1]
    initial, heirs = twin.field(address), np.array(members)
    is_state = name in process._variables and process._variables[name].kind == "state"
    if not is_state and saved.shape == initial.shape:
        is_equal = (saved == initial) | ((saved != saved) & (initial != initial))
        changed = ~is_equal.reshape(len(heirs), -1).all(axis=1)
        initial, heirs, saved = initial[changed], heirs[changed], saved[changed]
        setattr(process, name, simulation.field(address)[heirs])
        check_helper(process, name, initial, saved, False, said)
    simulation.set(address, saved, heirs)


def _keep_estimates(
    simulation: CompiledSimulation,
    names: Iterable[str],
    heirs: list[int],
    sources: CompiledSimulation,
    saved: dict[Address, NDArray[Any]],
) -> None:
    """An heir that is given its source's first draw takes what the filter has made of it.

    `sources` has the first draws of these `names`.
    """
    varied = {simulation.spec.addresses[name] for name in names}
    for address in saved.keys() & sources.given.keys() & varied:
        is_equal = simulation.given[address][heirs] == sources.given[address]
        is_same_draw = is_equal.reshape(len(heirs), -1).all(axis=1)
        if is_same_draw.any():
            simulation.set(address, saved[address][is_same_draw], np.array(heirs)[is_same_draw])
