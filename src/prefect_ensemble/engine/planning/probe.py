"""A few steps of one member, for the shapes, types, cost and behaviour that a store records."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from prefect_ensemble.changes.trial import Observed, observe
from prefect_ensemble.engine.planning.first_steps import FirstSteps, take_first_steps
from prefect_ensemble.engine.planning.samples import MACHINE, differing
from prefect_ensemble.engine.running.block import RETRY_PAUSES
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.global_generators import GlobalGenerators
from prefect_ensemble.engine.simulation.records import UnsuitableModelError
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.io.backoff import Backoff
from prefect_ensemble.model.failures import user_traceback
from prefect_ensemble.store.watched import Behaviour
from prefect_ensemble.study.members import Members

STEPS = 3
CANDIDATES = 16
MANY_MEMBERS = 64
"""From here on the cost decides the layout, so it is measured again once imports are warm."""


class ModelError(EnsembleError):
    """The model fails for every member that was tried."""

    tried, reason = 1, ""


@dataclass(frozen=True)
class Request:
    total: int
    """The number of members in the study, or 0 if the cost is not wanted."""
    repeat_within: float
    """Steps that take more seconds than this are not repeated."""
    expected: Behaviour | None = None


@dataclass
class Findings:
    first: FirstSteps
    behaviour: Behaviour
    differences: list[str]
    """What is not as the request expected."""
    observed: Observed


Prober = Callable[[SimulationSpec, Members, Request], Findings | str]
"""Runs `probe_member`, perhaps in a process that may die."""


def candidates_among(members: Members) -> list[int]:
    """From all over the table, since its corners are where models tend to fail.

    First comes one with no parameter at zero, as a factor of zero would hide any change.
    """
    varied = [c for name, c in members.columns.items() if name != "replicate" and c.ndim == 1]
    is_telling = np.ones(len(members), bool)
    for column in (each for each in varied if each.dtype.kind in "biuf"):
        is_telling &= column != 0
    spread = [0, 1, 0.5, *((np.arange(1, CANDIDATES - 2) * 0.618) % 1)]
    rows = [int(is_telling.argmax()), *(round(share * (len(members) - 1)) for share in spread)]
    return list(dict.fromkeys(rows))[:CANDIDATES]


def probe(
    prober: Prober,
    spec: SimulationSpec,
    request: Request,
    members: Members,
    candidates: list[int],
    retries: int,
) -> Findings:
    """The findings of the first candidate that does not fail."""
    errors, backoff = dict[int, str](), Backoff(*RETRY_PAUSES)
    for number, member in enumerate(candidates + candidates[:1] * retries):
        if number >= len(candidates):
            backoff.wait()
        outcome = prober(spec, members.take([member]), request)
        if isinstance(outcome, Findings):
            outcome.behaviour = outcome.behaviour.model_copy(update={"member": member})
            return outcome
        errors.setdefault(member, outcome)
    tried = f"each of the {len(candidates)} members tried" if len(candidates) > 1 else "its member"
    error = ModelError(
        f"The model failed for {tried}, so the run stopped before it began. "
        f"With {members.describe(min(errors))}:\n{errors[min(errors)]}"
    )
    error.tried, error.reason = len(candidates), errors[min(errors)]
    raise error


def probe_member(spec: SimulationSpec, member: Members, request: Request) -> Findings | str:
    """The findings, or the error. Members that follow in this process find it as it was."""
    try:
        with GlobalGenerators(seeds=True):
            return _examine(Cohort(spec, member), request)
    except UnsuitableModelError:
        raise
    except (Exception, SystemExit) as error:
        return user_traceback(error)


def _examine(cohort: Cohort, request: Request) -> Findings:
    spec, expected = cohort.spec, request.expected
    steps = expected.steps if expected else min(STEPS, spec.clock.steps)
    with observe(spec.code, spec.classes) as seen:
        started = time.perf_counter()
        first = take_first_steps(cohort, steps)
        seconds = time.perf_counter() - started
        variables = {name: course.sample for name, course in first.courses.items()}
        differences = []
        if expected:
            differences = differing(expected.variables, first.courses, expected.machine)
        unsteady = []
        if (not expected or differences) and seconds <= request.repeat_within:
            again = take_first_steps(cohort, steps)
            unsteady = differing(variables, again.courses)
            if request.total > MANY_MEMBERS:
                first.seconds_per_member = again.seconds_per_member
        if request.total > MANY_MEMBERS and first.piece > 1:
            copies = cohort.members.take([0] * min(first.piece, request.total))
            together = take_first_steps(Cohort(spec, copies), steps)
            first.seconds_per_member = together.seconds_per_member
    behaviour = Behaviour(
        member=0,
        steps=steps,
        seconds=seconds,
        machine=MACHINE,
        variables={name: each for name, each in variables.items() if name not in unsteady},
        constants={},
        unsteady=unsteady,
        reads_clock=first.reads_clock,
        draws_globally=first.draws_globally,
    )
    return Findings(first, behaviour, differences, seen.observed)
