"""Choosing the member from which a foreign model's outputs are learnt."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from prefect_ensemble.changes.objects import ObjectWalk
from prefect_ensemble.errors import InputError
from prefect_ensemble.format import stored
from prefect_ensemble.io.digests import digest
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.inputs.source import Input
from prefect_ensemble.study.loading import LoadedModel
from prefect_ensemble.study.members import Members
from prefect_ensemble.study.study import Study

# From all over the table, since its corners are where models tend to fail.
_SHARES = (0, 1, 0.5, 0.25, 0.75, 0.1, 0.9, 0.4)


def complete_outputs(
    loaded: LoadedModel,
    study: Study,
    clock: Clock,
    members: Members,
    fixed: dict[str, Any],
    inputs: dict[str, Input],
    afresh: bool,
    find_outputs: Callable[[], dict[str, Variable] | None],
) -> LoadedModel:
    """Return the model with its outputs declared, as those of most models are already.

    Outputs that an earlier run found are reused, unless `afresh`. Otherwise `find_outputs` is
    asked, and if it gives none, a few members are started until one succeeds.
    """
    process = loaded.undiscovered
    if process is None:
        return loaded
    from prefect_ensemble.model.adapters import discovery

    labels = clock.labels(np.array([0, min(1, clock.steps), clock.steps]))
    dt = clock.lengths(0, 1).item() if clock.steps else 0.0
    rows = list(dict.fromkeys(round(share * (len(members) - 1)) for share in _SHARES))
    walk = ObjectWalk()
    # A search sets up several stores, whose draws differ, and each start may cost an hour.
    drawn = {name for each in study.ranged.values() for name in each.ranges}
    values = _values(members, 0, fixed, inputs)
    for name in drawn & members.columns.keys():
        if members.columns[name].dtype.kind == "f":
            values[name] = np.shape(values[name])
    first = walk.visit(values)
    model = loaded.fingerprint, sorted(loaded.code.data.values())
    wanted = _used_outputs(study) if process._is_selective else None
    key = digest(json.dumps(stored([*model, first, walk.parts, *(wanted or ())]), sort_keys=True))
    if not afresh and (found := discovery.recall(key)):
        return loaded.with_outputs(discovery.as_variables(found))
    if returned := find_outputs():
        discovery.remember(key, found := discovery.describe(returned))
        return loaded.with_outputs(discovery.as_variables(found))
    errors = []
    for row in rows + rows[:1] * study.retries:
        values = _values(members, row, fixed, inputs)
        trial = discovery.DiscoveryRun(process, values, labels, dt, study.cluster.threads, wanted)
        outcome = discovery.discover(trial, loaded.code, study.timeout)
        if not isinstance(outcome, str):
            discovery.remember(key, outcome)
            return loaded.with_outputs(discovery.as_variables(outcome))
        errors.append(outcome)
    tried = f"each of the {len(rows)} members tried" if len(rows) > 1 else "its member"
    raise InputError(
        f"it failed for {tried}, so its outputs are unknown. "
        f"With {members.describe(0)}:\n{errors[0]}"
    )


def _used_outputs(study: Study) -> list[str] | None:
    """List the outputs that the study saves or updates, or None if it saves them all."""
    if not study.outputs:
        return None
    updated = study.assimilate.update if study.assimilate else ()
    return sorted({*updated, *(name for spec in study.outputs for name in spec.variables)})


def _values(
    members: Members, row: int, fixed: dict[str, Any], inputs: dict[str, Input]
) -> dict[str, Any]:
    """Gather one member's parameters, as they are at the first step."""
    values = fixed | {name: _item(column, row) for name, column in members.columns.items()}
    for name, source in inputs.items():
        values[name] = _item(source.read({key: values[key] for key in source.selectors}, 0, 1), 0)
    del values["replicate"]
    return values


def _item(column: np.ndarray[Any, Any], row: int) -> Any:
    return column[row] if column.ndim > 1 else column[row : row + 1].tolist()[0]
