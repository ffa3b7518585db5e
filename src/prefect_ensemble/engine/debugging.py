"""One member alone, with nothing between its model and a debugger."""

import contextlib
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from prefect_ensemble.engine.planning.destination import place_of
from prefect_ensemble.engine.planning.growth import merge_members
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.running.trial import trial
from prefect_ensemble.engine.simulation.casting import Caster
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.errors import InputError
from prefect_ensemble.format import Kind, Part
from prefect_ensemble.store.catalog import Catalog, find_catalog
from prefect_ensemble.store.place import in_memory, locate
from prefect_ensemble.study.members import Members
from prefect_ensemble.study.study import Study, as_study


def debug(
    study: Study | str | os.PathLike[str],
    member: int = 0,
    store: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Run one member from its beginning, in your own process, and store nothing.

    If the model fails, its own exception is raised, with a note that gives the step and the model
    time. A debugger can then look into it, as `%debug` does in a notebook.

    Args:
        study: A study, or the path of its file.
        member: The member's number in the store or, if there is no store, in the study.
        store: The store that numbers the members, in place of the study's. It is only read.

    Returns:
        The last value of each saved variable, by its name.

    Example:
        >>> from prefect_ensemble import Study, debug
        >>> study = Study(model="sir", clock={"stop": 5, "step": 1}, sweep={"infected0": [1, 2000]})
        >>> sorted(debug(study, member=0))
        ['infected', 'recovered', 'susceptible']
        >>> debug(study, member=1)
        Traceback (most recent call last):
        ValueError: infected0 is larger than population...
    """
    study = as_study(study)
    if study.assimilate:
        raise InputError(
            "assimilate: a filter's members depend on each other, so none can run alone. To try "
            "the model without updates, take that section out, as --set assimilate=null does."
        )
    place = locate(store) if store else place_of(study) if study.store else in_memory()
    setup, catalog = Setup(study, place), find_catalog(place)
    if catalog and Part(Kind.PATHS) in catalog.fingerprint:
        raise InputError(
            f"The members of {place.location} follow random paths that a posterior has fitted, "
            "which a run alone would not retrace.",
            remedy="Set that member's parameters in the study, and name no store.",
        )
    members = _numbered(setup, catalog)
    cohort = Cohort(setup.spec(), one_member(members, member))
    try:
        with trial(cohort) as simulation:
            return _run(simulation, catalog)
    except Exception as error:
        error.add_note(f"In member {member} ({members.describe(int(member))}).")
        raise


def _numbered(setup: Setup, catalog: Catalog | None) -> Members:
    """A store appends new members, so its numbers may differ from those of the study."""
    members = setup.experiment.members
    if catalog:
        with contextlib.suppress(KeyError):  # the study varies other parameters than the store
            members = merge_members(setup.experiment, setup.place, catalog)[0]
    return members


def one_member(members: Members, member: int) -> Members:
    if isinstance(member, bool) or member not in range(len(members)):
        raise InputError(f"member cannot be {member!r}. Give one from 0 to {len(members) - 1}.")
    return members.take([int(member)])


def _run(simulation: Simulation, catalog: Catalog | None) -> dict[str, Any]:
    """Step to the end. A value that the store cannot hold fails a member too."""
    casters = {name: Caster(catalog, name) for name in catalog.outputs} if catalog else {}
    spec, outputs = simulation.spec, simulation.spec.outputs
    clock_of = {
        name: dim for name, dim in outputs.clock_of.items() if name not in outputs.statistics
    }

    def look(names: list[str]) -> dict[str, Any]:
        values = {name: simulation.reader(name)() for name in names}
        for name in values.keys() & casters.keys():
            if values[name] is not None:
                simulation.cast(casters[name], values[name])
        return values

    snapshots: list[Callable[[], Any]] = [
        partial(look, [name for name in clock_of if clock_of[name] == dim])
        for dim in spec.snapshot_steps
    ]
    simulation.run_to(spec.clock.steps, snapshots)
    values = look(list(clock_of))
    simulation.finalize()
    return values
