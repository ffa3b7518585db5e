"""Finding what an updated parameter cannot reach."""

import contextlib
import copy
import logging

from prefect_ensemble.engine.running.trial import trial
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.pickling import is_same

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
    values = cohort.members.columns[parameter][:1] * factor
    declared = {
        f"{each.__name__}.{name}" for each in cohort.spec.classes for name in each._variables
    }

    def helpers() -> dict[str, object]:
        return copy.deepcopy(
            {k: v for k, v in simulation.attributes().items() if k not in declared}
        )

    with trial(cohort, [0], adjust=lambda each: each.assign(parameter, values)) as simulation:
        first = helpers()
        simulation.run_to(1)
        return [first, helpers()]
