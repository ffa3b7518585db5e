"""Refusing a sweep whose members would not share the deployed study's grid.

A store takes its grid from the first member that it meets. Were that one from a form, the study's
own members could never be added.
"""

import numpy as np

from prefect_ensemble.engine.planning.attempts import Attempt
from prefect_ensemble.engine.planning.first_steps import FirstSteps
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.simulation.recorder import index_digest
from prefect_ensemble.errors import InputError
from prefect_ensemble.integration.forms.fields import spell
from prefect_ensemble.integration.forms.form import Variant
from prefect_ensemble.study.members import Columns, Members

_MOST_TRIED = 4


def refuse_other_grids(variant: Variant, usual: Columns) -> None:
    """Tries a few values of each new sweep, one at a time, on the `usual` member."""
    swept = [name for name in variant.members if name in variant.study.sweep and name in usual]
    if not swept:
        return
    setup = Setup(variant.study)
    variables = setup.experiment.model.variables.values()
    if not any(each.kind == "index" and not each.varies for each in variables):
        return
    spec, timeout = setup.spec(), variant.study.timeout
    member = setup.experiment.members.take([0]).columns | {name: usual[name] for name in swept}

    def grid(changes: Columns) -> dict[str, str]:
        """Empty if the model fails, which the run will report."""
        found = Attempt(spec, Members(member | changes)).run_in_child(timeout)
        indexes = found.indexes if isinstance(found, FirstSteps) else {}
        return {name: index_digest(name, labels) for name, labels in indexes.items()}

    expected = grid({})
    for name in swept:
        values = [each for each in variant.members[name] if each != usual[name].item()]
        for value in values if len(values) <= _MOST_TRIED else (values[0], values[-1]):
            found = grid({name: np.array([value])})
            if other := [dim for dim in expected if found.get(dim, expected[dim]) != expected[dim]]:
                raise InputError(
                    f"sweep: {name} = {spell(value)} changes the labels of {' and '.join(other)}, "
                    "and the members of a store share one grid. Empty this sweep, and give one "
                    "value at a time under Parameters: each then gets a store of its own."
                )
