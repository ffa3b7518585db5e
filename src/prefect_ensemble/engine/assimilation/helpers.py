"""Refusing a filter that the model cannot follow, before anything is written."""

import contextlib
import copy
import dis
import inspect
import time
from typing import Any

import numpy as np

from prefect_ensemble.changes.trial import observe
from prefect_ensemble.engine.running.trial import trial
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.records import Address
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.engine.start_from.helpers import differences
from prefect_ensemble.errors import InputError
from prefect_ensemble.model.bytecode import instructions_in
from prefect_ensemble.model.composition import STEP_STAGES
from prefect_ensemble.processes.child import WorkerDiedError, call_in_child
from prefect_ensemble.study.members import Members

_STEPPING_SECONDS = 1.0


def check_filter(
    spec: SimulationSpec, members: Members, updated: list[str], timeout: float | None, here: bool
) -> None:
    """Refuse members that cannot take each other's states, and values that would not follow."""
    if spec.has_folders:
        return  # a program's parameters reach it anew in each step, or are refused in update
    for name in Cohort(spec, members).dividing_names():
        raise InputError(
            f"members that differ in the text '{name}' cannot be mixed.",
            remedy="Give it one value.",
        )
    for name in (each for each in updated if each in spec.model.parameters):
        column = members.columns[name].reshape(len(members), -1)
        other = int((column != column[0]).sum(axis=1).argmax())
        arguments, stale = (spec, members.take([0, other]), name, updated), []
        # The members themselves will show what is wrong with a model that fails here.
        with contextlib.suppress(WorkerDiedError, TimeoutError):
            limit = timeout and 3 * timeout + _STEPPING_SECONDS
            stale = (
                _stale(*arguments)
                if here
                else call_in_child(spec.code.as_call(_stale, *arguments), limit)
            )
        if stale:
            raise InputError(
                f"the filter updates '{name}', but initialize derives {', '.join(stale)} from it, "
                "and no step sets that again. So the members would not use their estimates.",
                remedy="Work it out in step. If it is a state, you may instead add it to update.",
            )


def _stale(spec: SimulationSpec, pair: Members, parameter: str, updated: list[str]) -> list[str]:
    """Name what depends on a parameter's first value, and stays when it gets the other member's."""
    cohort, values = Cohort(spec, pair), pair.columns[parameter][1:]
    exempt = {spec.addresses[name] for name in (*updated, *spec.model.parameters)}
    for at, process in enumerate(spec.classes):
        exempt |= {(at, name) for name in _set_in_steps(process)}

    def update(simulation: Simulation) -> None:
        simulation.assign(parameter, values)

    with (
        contextlib.suppress(Exception, SystemExit),
        observe(spec.code, spec.classes),
        np.errstate(all="ignore"),
    ):
        with trial(cohort, [0], adjust=update) as simulation:
            other = copy.deepcopy(_attributes(simulation, exempt))
        with trial(cohort, [0]) as simulation:
            first = copy.deepcopy(_attributes(simulation, exempt))
            stale, deadline = (
                _unmoved(spec, first, first, other),
                time.monotonic() + _STEPPING_SECONDS,
            )
            update(simulation)
            while (
                stale
                and not simulation.has_reached(spec.clock.steps)
                and time.monotonic() < deadline
            ):
                simulation.run_to(simulation.step + 1)
                stale &= _unmoved(spec, first, _attributes(simulation, exempt), other)
            return sorted(stale)
    return []


def _attributes(simulation: Simulation, exempt: set[Address]) -> dict[Address, Any]:
    return {
        (at, name): value
        for at, state in enumerate(simulation.export_states().processes)
        for name, value in (state or {}).items()
        if (at, name) not in exempt and name != "_sources"
    }


def _unmoved(
    spec: SimulationSpec,
    first: dict[Address, Any],
    now: dict[Address, Any],
    other: dict[Address, Any],
) -> set[str]:
    return {
        each.path
        for (at, name), value in now.items()
        for each in differences(
            f"{spec.classes[at].__name__}.{name}",
            first.get((at, name)),
            value,
            other.get((at, name)),
            False,
        )
        if each.may_be_chance and not each.has_stepped
    }


def _set_in_steps(process: type) -> set[str]:
    """Name the attributes that the steps or their methods assign, if only on a rare occasion."""
    pending, seen, found = [*STEP_STAGES], set[str](), set[str]()
    while pending:
        seen.add(name := pending.pop())
        for owner in process.__mro__:
            method = inspect.unwrap(vars(owner).get(name, object))
            for each in instructions_in(method.__code__) if inspect.isfunction(method) else ():
                if each.opname == "STORE_ATTR":
                    found.add(each.argval)
                elif each.opcode in dis.hasname and each.argval not in {*seen, "initialize"}:
                    pending.append(each.argval)
    return found
