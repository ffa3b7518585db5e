"""Finding what an updated parameter cannot reach."""

import contextlib
import copy
import logging

from prefect_ensemble.engine.assimilation.instance import assign
from prefect_ensemble.engine.simulation.simulation import Cohort, Simulation
from prefect_ensemble.engine.simulation.state import is_same

logger = logging.getLogger(__name__)


def warn_of_stale_helpers(cohort: Cohort, updated: list[str]) -> None:
    """A value that `initialize` derives from a parameter, and no step changes, keeps its first."""
    for name in cohort.spec.model.parameters.keys() & set(updated):
        with contextlib.suppress(Exception):  # the member itself will show what is wrong
            if stale := _derived_once(cohort, name):
                logger.warning(
                    "The filter updates '%s', but initialize derives %s from it only once, so that "
                    "will not follow. Work it out in step.",
                    *(name, ", ".join(stale)),
                )


def _derived_once(cohort: Cohort, parameter: str) -> list[str]:
    usual, stepped = _attributes(cohort, parameter, 1.0)
    other, _ = _attributes(cohort, parameter, 0.999)
    return [
        name
        for name, value in usual.items()
        if is_same(value, stepped.get(name)) and not is_same(value, other.get(name))
    ]


def _attributes(cohort: Cohort, parameter: str, factor: float) -> list[dict[str, object]]:
    """The helpers of the first member, when it is initialized and after a step."""
    simulation = Simulation(cohort, [0])
    assign(simulation, parameter, cohort.members.columns[parameter][:1] * factor)

    def helpers() -> dict[str, object]:
        return {
            f"{type(process).__name__}.{name}": copy.deepcopy(value)
            for process in simulation.processes
            for name, value in vars(process).items()
            if name not in process._variables
        }

    try:
        simulation.initialize()
        first = helpers()
        simulation.advance(1, [lambda: None] * len(cohort.spec.snapshot_steps))
        return [first, helpers()]
    finally:
        simulation.abandon()
