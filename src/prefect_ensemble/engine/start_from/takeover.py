"""Giving a simulation the state that another study's steps produced.

States are taken over, and so are the helpers that the steps changed. A helper or index that no step
changed follows the new parameters. To tell which is which, twins of the other study's members are
initialized.
"""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.copying import grouped
from prefect_ensemble.engine.simulation.pickling import is_same
from prefect_ensemble.engine.simulation.simulation import Mask, Simulation, States
from prefect_ensemble.engine.start_from.helpers import GENERATORS, check_helper
from prefect_ensemble.engine.start_from.source import SourceStore
from prefect_ensemble.model.process import Process
from prefect_ensemble.store.checkpoints import Saved


def take_over(simulation: Simulation, store: SourceStore, sources: list[int]) -> None:
    """Initialize a simulation, and give each of its members the state of a member of the store."""
    spec = simulation.spec
    groups, picks = grouped([(store.saved(source), source) for source in sources])
    saved, initial = zip(*(_courses(simulation, store, each) for each in groups), strict=True)
    inherited = [
        set() if spec.has_hooks[at] else _inherited(process, at, saved, initial)
        for at, process in enumerate(spec.classes)
    ]
    estimated = _estimated(simulation, store, sources)
    wanted = [names | {n for p, n in estimated if p == at} for at, names in enumerate(inherited)]
    savers = store.cohort_of(sources[:1], simulation)
    last, first = (
        simulation.gather([_only(simulation, each, wanted) for each in states], picks, savers)
        for states in (saved, initial)
    )
    is_reseeded = store.catalog.provenance["seed"] != str(spec.seed)
    simulation.initialize()
    own, alike = (
        simulation.export_states(),
        cache(partial(_with_old_noise, simulation, store, sources)),
    )

    def with_old_noise(at: int, name: str, chosen: Mask) -> Any:
        return simulation.share_of(alike().processes[at].get(name), chosen)

    for at, process in enumerate(spec.classes):
        if spec.has_hooks[at]:
            simulation.import_process(at, last.processes[at])
        for name in sorted(inherited[at]):
            old, value, new = (each.processes[at].get(name) for each in (first, last, own))
            chosen = np.ones(len(sources), bool)
            if name not in process._variables or process._variables[name].kind != "state":
                chosen = simulation.differing(old, value)
            old, theirs, new = (simulation.share_of(each, chosen) for each in (old, value, new))
            again = partial(with_old_noise, at, name, chosen)
            check_helper(process, name, (old, theirs, new), is_reseeded, again)
            simulation.import_attribute((at, name), value, chosen)
    for (at, name), chosen in estimated.items():
        simulation.import_attribute((at, name), last.processes[at][name], chosen)
    simulation.after_start_from()


def _courses(simulation: Simulation, store: SourceStore, saved: Saved) -> tuple[States, States]:
    """Give the states that one instance of the other study ended and began with."""
    twin = _twin(simulation, store, list(saved.members))
    try:
        twin.initialize()
        return twin.read_states(saved, twin), twin.export_states()
    finally:
        twin.abandon()


def _with_old_noise(simulation: Simulation, store: SourceStore, sources: list[int]) -> States:
    """Give the states that the members would begin with if they drew as their sources' twins."""
    cohort = Cohort(simulation.spec, simulation.cohort.members.take(list(simulation.rows)))
    cohort.keys = store.cohort_of(sources, simulation).keys
    twin = type(simulation)(cohort, range(len(sources)))
    try:
        twin.initialize()
        return twin.export_states()
    finally:
        twin.abandon()


def _twin(simulation: Simulation, store: SourceStore, sources: list[int]) -> Simulation:
    """Make these members of the other study, yet to be initialized."""
    spec = simulation.spec
    twin = type(simulation)(store.cohort_of(sources, simulation), range(len(sources)))
    for name, value in store.arrays.items():
        if not spec.has_hooks[spec.addresses[name][0]]:
            twin.assign(name, np.repeat(value[None], len(sources), axis=0))
    return twin


def _only(simulation: Simulation, states: States, names: list[set[str]]) -> States:
    processes = [
        state if has_hooks else {name: state.get(name) for name in sorted(wanted)}
        for state, wanted, has_hooks in zip(
            states.processes, names, simulation.spec.has_hooks, strict=True
        )
    ]
    return replace(states, processes=processes, statistics={})


def _inherited(
    process: type[Process], at: int, saved: tuple[States, ...], initial: tuple[States, ...]
) -> set[str]:
    """Name what a process takes over. A helper that changed in one instance comes from all."""
    names = set()
    for last, first in zip(saved, initial, strict=True):
        state, began = last.processes[at], first.processes[at]
        kept = {n for n, value in state.items() if _is_inherited(process, n, value, began.get(n))}
        arrays = [state[name] for name in kept if isinstance(state[name], np.ndarray)]
        # A view must stay one of the array that is taken over, even if its values are unchanged.
        names |= kept | {
            name
            for name, value in state.items()
            if isinstance(value, np.ndarray)
            and name not in process._variables
            and any(np.may_share_memory(value, each) for each in arrays)
        }
    return names


def _is_inherited(process: type[Process], name: str, value: object, initial: object) -> bool:
    kind = process._variables[name].kind if name in process._variables else "helper"
    if kind == "param" or isinstance(value, GENERATORS):
        return False
    return kind == "state" or not is_same(value, initial)


def _estimated(
    simulation: Simulation, store: SourceStore, sources: list[int]
) -> dict[tuple[int, str], Any]:
    """Find who takes a filter's estimate of each parameter: those given their source's draw."""
    if not store.estimated:
        return {}
    spec, twin, found = simulation.spec, _twin(simulation, store, sources), {}
    for name in store.estimated:
        position, attribute = spec.addresses[name]
        given, drawn = simulation.values(name), twin.values(name)
        if given.shape == drawn.shape and not spec.classes[position]._why_not_assignable(attribute):
            found[position, attribute] = (given == drawn).reshape(len(given), -1).all(axis=1)
    return found
