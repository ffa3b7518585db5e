"""Trying a few steps of one member, for the shapes, types and cost that a store is laid out by."""

import numpy as np

from prefect_ensemble.changes.trial import observe
from prefect_ensemble.engine.planning.first_steps import FirstSteps, take_first_steps
from prefect_ensemble.engine.running.block import RETRY_PAUSES
from prefect_ensemble.engine.running.heartbeat import timeout_message
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.records import UnsuitableModelError
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.io.backoff import Backoff
from prefect_ensemble.model.failures import user_traceback
from prefect_ensemble.processes.child import WorkerDiedError, call_in_child
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.members import Members

STEPS = 3
CANDIDATES = 16
MANY_MEMBERS = 64
"""From here on the cost decides the layout, so it is measured again once imports are warm."""

_LOADING_SECONDS = _LONGEST_REMEASURED_SECONDS = 5.0


class ModelError(EnsembleError):
    """The model fails for every member that was tried."""

    tried, reason = 1, ""


def probe(
    experiment: Experiment, spec: SimulationSpec, members: Members, *, here: bool
) -> FirstSteps:
    """Take the first steps of the first candidate that does not fail."""
    study, candidates = experiment.study, candidates_among(members)
    errors, backoff = dict[int, str](), Backoff(*RETRY_PAUSES)
    for number, member in enumerate(candidates + candidates[:1] * study.retries):
        if number >= len(candidates):
            backoff.wait()
        one = members.take([member])
        outcome = try_member(spec, one, total=len(members), here=here, timeout=study.timeout)
        if here:
            experiment.loaded.refresh_fingerprint()
        if isinstance(outcome, FirstSteps):
            return outcome
        errors.setdefault(member, outcome)
    tried = f"each of the {len(candidates)} members tried" if len(candidates) > 1 else "its member"
    error = ModelError(
        f"The model failed for {tried}, so the run stopped before it began. "
        f"With {members.describe(min(errors))}:\n{errors[min(errors)]}"
    )
    error.tried, error.reason = len(candidates), errors[min(errors)]
    raise error


def candidates_among(members: Members) -> list[int]:
    """Choose members from all over the table, since its corners are where models tend to fail.

    First comes one with no parameter at zero, as a factor of zero would hide any change.
    """
    varied = [c for name, c in members.columns.items() if name != "replicate" and c.ndim == 1]
    is_telling = np.ones(len(members), bool)
    for column in (each for each in varied if each.dtype.kind in "biuf"):
        is_telling &= column != 0
    spread = [0, 1, 0.5, *((np.arange(1, CANDIDATES - 2) * 0.618) % 1)]
    rows = [int(is_telling.argmax()), *(round(share * (len(members) - 1)) for share in spread)]
    return list(dict.fromkeys(rows))[:CANDIDATES]


def try_member(
    spec: SimulationSpec,
    member: Members,
    *,
    timeout: float | None,
    steps: int = STEPS,
    total: int = 1,
    here: bool = False,
) -> FirstSteps | str:
    """Give a member's first steps, or its error. `total` is the number of members in the study.

    It runs in a process of its own, since a model may crash or hang, unless the members run `here`.
    """
    arguments = spec, member, min(steps, spec.clock.steps), total
    if here:
        return _try(*arguments)
    try:
        limit = timeout and timeout + min(timeout, _LONGEST_REMEASURED_SECONDS) + _LOADING_SECONDS
        return call_in_child(spec.code.as_call(_try, *arguments), limit)
    except WorkerDiedError as death:
        return f"WorkerDied: the model crashed. {death}"
    except TimeoutError:
        return f"TimeoutError: {timeout_message(timeout or 0)}"


def _try(spec: SimulationSpec, member: Members, steps: int, total: int) -> FirstSteps | str:
    try:
        with observe(spec.code, spec.classes) as seen:
            first = take_first_steps(Cohort(spec, member), steps)
            if total > MANY_MEMBERS and first.seconds <= _LONGEST_REMEASURED_SECONDS:
                copies = member.take([0] * min(first.piece or 1, total))
                warm = take_first_steps(Cohort(spec, copies), steps)
                first.seconds_per_member = warm.seconds_per_member
    except UnsuitableModelError:
        raise
    except (Exception, SystemExit) as error:
        return user_traceback(error)
    first.observed = seen.observed
    return first
