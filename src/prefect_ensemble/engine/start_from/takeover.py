"""Giving a plain or vectorized simulation the state that another study's steps produced."""

import bisect
import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from prefect_ensemble.engine.simulation.regrouping import Regrouping, first_attributes
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.engine.simulation.state import is_same, read_state
from prefect_ensemble.engine.start_from.helpers import GENERATORS, check_helper
from prefect_ensemble.engine.start_from.source import SourceStore
from prefect_ensemble.model.process import Process
from prefect_ensemble.store.checkpoints import Saved


def take_over(
    simulation: Simulation, store: SourceStore, sources: list[int], said: set[str]
) -> None:
    """`sources` has a member of the store for each of the simulation's."""
    saved = {source: store.saved(source) for source in sources}
    groups = list({group.members[0]: group for group in saved.values()}.values())
    states, names, initial = zip(
        *(_inheritance(simulation, store, each) for each in groups), strict=True
    )
    instance_of = {group.members[0]: number for number, group in enumerate(groups)}
    picks = [
        (instance_of[saved[each].members[0]], bisect.bisect_left(saved[each].members, each))
        for each in sources
    ]
    regrouped = Regrouping([len(group.members) for group in groups], picks)
    is_vectorized = simulation.spec.vectorized
    some = sources[:1] * regrouped.probe_size
    probe = first_attributes(_twin(simulation, store, some)) if is_vectorized else []
    is_reseeded = store.catalog.provenance["seed"] != str(simulation.spec.seed)
    simulation.initialize()
    for position, process in enumerate(simulation.processes):
        if simulation.spec.has_hooks[position]:
            process.load_state(states[0][position])
            continue
        # A helper that changed in one old instance is taken from all of them.
        for name in sorted(set().union(*(each[position] for each in names))):
            values = [each[position].get(name) for each in states]
            firsts = [each[position].get(name) for each in initial]
            old, value = (
                regrouped(each, probe[position].get(name)) if is_vectorized else each[0]
                for each in (firsts, values)
            )
            check_helper(process, name, old, value, is_reseeded, said)
            setattr(process, name, value)
    if store.estimated:
        rows_of = [(states[instance], row) for instance, row in picks]
        _keep_estimates(simulation, store.estimated, _twin(simulation, store, sources), rows_of)
    simulation.ctx._is_initializing = True
    for process in simulation.processes:
        process.after_start_from(simulation.ctx)
    simulation.ctx._is_initializing = False


def _inheritance(
    simulation: Simulation, store: SourceStore, saved: Saved
) -> tuple[list[Any], list[set[str]], list[dict[str, Any]]]:
    """Each process's saved state, the names in it to take over, and what it began with.

    A helper or index that no step changed follows the new parameters, so it is left behind. To
    tell, a twin is initialized with the old ones.
    """
    spec, twin = simulation.spec, _twin(simulation, store, list(saved.members))
    try:
        twin.initialize()
        states = read_state(twin, saved.state)[0]
        names = [
            set() if spec.has_hooks[position] else _inherited(process, states[position])
            for position, process in enumerate(twin.processes)
        ]
        return states, names, [dict(vars(process)) for process in twin.processes]
    finally:
        twin.abandon()


def _twin(simulation: Simulation, store: SourceStore, sources: list[int]) -> Simulation:
    """These members of the other study, yet to be initialized."""
    spec, count = simulation.spec, len(sources)
    twin = Simulation(store.cohort_of(sources, simulation), range(count))
    for name, value in store.arrays.items():
        position, attribute = spec.addresses[name]
        if not spec.has_hooks[position]:
            own = np.repeat(value[None], count, axis=0) if spec.vectorized else value.copy()
            setattr(twin.processes[position], attribute, own if own.ndim else own.item())
    return twin


def _inherited(twin: Process, state: dict[str, Any]) -> set[str]:
    kept = {name for name, value in state.items() if _is_inherited(twin, name, value)}
    arrays = [state[name] for name in kept if isinstance(state[name], np.ndarray)]
    # A view must stay one of the array that is taken over, whether or not its values have changed.
    return kept | {
        name
        for name, value in state.items()
        if isinstance(value, np.ndarray)
        and name not in twin._variables
        and any(np.may_share_memory(value, each) for each in arrays)
    }


def _is_inherited(twin: Process, name: str, value: object) -> bool:
    kind = twin._variables[name].kind if name in twin._variables else "helper"
    if kind == "param" or isinstance(value, GENERATORS):
        return False
    return kind == "state" or not is_same(value, getattr(twin, name, None))


def _keep_estimates(
    simulation: Simulation,
    names: list[str],
    sources: Simulation,
    saved: Sequence[tuple[list[Any], int]],
) -> None:
    """A member that is given its source's first draw takes what the filter has made of it.

    For each member, `saved` has the processes' states in its source's instance, and its row there.
    Those leave out a parameter that is as it was drawn.
    """
    spec = simulation.spec
    own, theirs = ({(p, at): v for p, at, v in each.settings} for each in (simulation, sources))

    def of_member(value: Any, row: int) -> Any:
        return value[row] if spec.vectorized and isinstance(value, np.ndarray) else value

    for name in names:
        position, attribute = address = spec.addresses[name]
        if spec.classes[position]._why_not_assignable(attribute):
            continue
        value = copy.copy(simulation.reader(name)())
        for number, (states, row) in enumerate(saved):
            given, drawn = (of_member(each[address], number) for each in (own, theirs))
            if attribute in states[position] and np.array_equal(given, drawn):
                estimate = of_member(states[position][attribute], row)
                if spec.vectorized and isinstance(value, np.ndarray):
                    value[number] = estimate
                else:
                    value = estimate
        simulation.assign(name, value)
