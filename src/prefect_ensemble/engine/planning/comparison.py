"""Holding a study against its store: first by what can be read, then by what the model does."""

import functools
import logging
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.changes.record import Watched
from prefect_ensemble.engine.planning import watching
from prefect_ensemble.engine.planning.growth import Change
from prefect_ensemble.engine.planning.probe import (
    MANY_MEMBERS,
    STEPS,
    Findings,
    ModelError,
    Prober,
    Request,
    candidates_among,
    probe,
    probe_member,
)
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.watched import Behaviour
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.members import Members

_TIME_UNIT = (
    "the model's unit of time, which is not the clock's. The release that made the store did not "
    "convert it, so its results are for other times than their labels say"
)
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Comparison:
    """A study beside the store that it will add to."""

    catalog: Catalog
    experiment: Experiment
    changes: list[Change]
    members: Members
    selected: NDArray[np.bool_] | None
    watched: Watched
    behaviour: Behaviour | None
    seconds_per_member: float | None = None
    """If it has been measured again."""
    has_run: bool = False
    rewinds_to: int | None = None
    """The step from which recent inputs may differ, if they have been revised."""


def run_probe(
    experiment: Experiment,
    spec: SimulationSpec,
    prober: Prober,
    members: Members,
    total: int,
    expected: Behaviour | None = None,
) -> Findings:
    study, is_here = experiment.study, prober is probe_member
    candidates = [expected.member] if expected else candidates_among(members)
    request = Request(total, study.watch.repeat_within, expected)
    findings = probe(prober, spec, request, members, candidates, study.retries)
    if is_here:
        experiment.loaded.refresh_fingerprint()
    return findings


def with_behaviour(
    comparison: Comparison, place: Place, spec: SimulationSpec, prober: Prober
) -> Comparison:
    """Repeat the steps that the store has on record, and renew the record where that is due."""
    catalog, experiment, members = comparison.catalog, comparison.experiment, comparison.members
    study, recorded = experiment.study, comparison.behaviour
    run = functools.partial(run_probe, experiment, spec, prober, members)
    has_outgrown_cost = len(members) > max(4 * catalog.members, MANY_MEMBERS)
    total, changes, findings = len(members) * has_outgrown_cost, list(comparison.changes), None
    is_longer = experiment.clock.steps > catalog.clock.steps
    # Members that read the whole clock start again under a longer one, so nothing old is kept.
    if recorded and recorded.reads_clock and is_longer:
        recorded = None
    if recorded and recorded.seconds <= study.watch.repeat_within:
        member = f"member {recorded.member} ({members.describe(recorded.member)})"
        try:
            findings = run(total, recorded)
        except ModelError as error:
            changes.append(Change(f"the model's behaviour: {member} fails with {error.reason}"))
        else:
            if names := [n for n in findings.differences if not watching.is_ignored(study, n)]:
                changes.append(Change(_difference(member, names)))
    is_short = recorded and recorded.steps < min(STEPS, experiment.clock.steps)
    if recorded is None or is_short or (findings is None and (total or comparison.changes)):
        try:
            findings = run(total)
        except ModelError as error:
            if total:
                raise
            logger.warning("The model's behaviour is unwatched, as it fails with %s", error.reason)
    if findings is None:
        return replace(comparison, changes=changes, behaviour=None if changes else recorded)
    if catalog.watched is None and findings.first.converts_time:
        changes.append(Change(_TIME_UNIT, can_be_harmless=False))
    return replace(
        comparison,
        changes=changes,
        watched=watching.including(experiment, place, comparison.watched, findings.observed),
        behaviour=findings.behaviour if recorded is None or is_short or changes else recorded,
        seconds_per_member=findings.first.seconds_per_member if total else None,
    )


def _difference(member: str, names: list[str]) -> str:
    return (
        f"the model's behaviour: in its first steps, {member} has other values of "
        f"{watching.listing(names)}. Look for an environment variable, a value that is set from "
        "outside, or a file that compiled code reads"
    )
