"""Comparing a study with its store: first by all that can be read, and then by replay."""

import time
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.changes.comparison import after_replays
from prefect_ensemble.changes.record import Watched
from prefect_ensemble.engine.audit.audit import Audit
from prefect_ensemble.engine.planning import growth, watching
from prefect_ensemble.engine.planning.destination import (
    archive_of,
    check_archive,
    check_writable,
    existing_catalog,
    holds_no_results,
)
from prefect_ensemble.engine.planning.growth import Change
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.errors import InputError
from prefect_ensemble.store.catalog import ROOT, Catalog
from prefect_ensemble.store.lease import refuse_if_in_use
from prefect_ensemble.store.opened_notes import note_names
from prefect_ensemble.store.status import FAILED, read_status
from prefect_ensemble.study.experiment import Experiment, prepare
from prefect_ensemble.study.members import Members
from prefect_ensemble.study.section import under

_TIME_UNIT = (
    "the model's unit of time, which is not the clock's. The release that made the store did not "
    "convert it, so its results are for other times than their labels say"
)


@dataclass(frozen=True)
class Comparison:
    """A study beside the store that it will add to."""

    catalog: Catalog
    experiment: Experiment
    """The study's, with the store's clock if that is longer."""
    changes: list[Change]
    """Those that the user has accepted."""
    members: Members
    selected: NDArray[np.bool_] | None
    watched: Watched
    rewinds_to: int | None
    """The step from which recent inputs may differ, if they have been revised."""
    is_audited: bool = False


def check_store(setup: Setup, *, wait: bool) -> Comparison | None:
    """Refuse whatever can be refused without running the model. None is for a fresh start."""
    if not wait:
        refuse_if_in_use(setup.place)
    with under(setup.study.file):
        check_writable(setup.place)
        stamp = setup, setup.place.get(ROOT), note_names(setup.place)
        if setup.memo.comparison[0] != stamp:
            setup.memo.comparison = stamp, _compare(setup)
        check_archive(archive_of(setup.study, setup.place))
    comparison: Comparison | None = setup.memo.comparison[1]
    return comparison


def compare(setup: Setup, *, here: bool = False) -> Comparison | None:
    """Also refuse a store whose model no longer gives its numbers. None is for a fresh start.

    `here` says that the members will run in this process.
    """
    comparison = check_store(setup, wait=True)
    if comparison and not (comparison.is_audited or setup.is_confirmed):
        audited = _audited(setup, comparison, here)
        comparison = audited if _goes_on(setup, audited.changes, audited.catalog) else None
        setup.memo.comparison = setup.memo.comparison[0], comparison
    return comparison


def _compare(setup: Setup) -> Comparison | None:
    experiment, place = setup.experiment, setup.place
    before = existing_catalog(place, setup.overwrite)
    if before is None:
        watching.dependencies(experiment, place)  # which refuses what could not be watched
        return None
    if experiment.clock.steps < before.clock.steps and experiment.clock.agrees_with(before.clock):
        experiment = _with_clock_of(setup, before)
    variables = experiment.model.variables
    experiment = experiment.with_growing(
        name for name in before.outputs if name in variables and variables[name].kind == "index"
    )
    changes = growth.find_changes(experiment, before, setup.origin_fingerprint)
    recorded = watching.recorded(experiment, place, before)
    watched, others = watching.compare(experiment, place, recorded)
    changes += map(Change, others)
    changes, step = setup.memo.recent_inputs.sort_out(experiment, before, changes)
    if not _goes_on(setup, changes, before):
        return None
    members, selected = growth.merge_members(experiment, place, before)
    return Comparison(before, experiment, changes, members, selected, watched, step)


def _audited(setup: Setup, comparison: Comparison, here: bool) -> Comparison:
    """Add the change that a replay shows, unless an accepted one would explain it."""
    catalog, experiment, changes = comparison.catalog, comparison.experiment, [*comparison.changes]
    spec, watched = setup.spec(experiment, bool(catalog.accepted_changes)), comparison.watched
    if catalog.watched is None:  # the first release did not observe the model
        first = setup.trials.probe(experiment, spec, comparison.members, here=here)
        watched = watching.including(experiment, setup.place, watched, first.observed)
        changes += [Change(_TIME_UNIT, can_be_harmless=False)] * first.converts_time
    if not changes:
        started, status = time.monotonic(), read_status(setup.place, catalog)
        stored = comparison.members.take(np.arange(catalog.members))
        audit = Audit(experiment, spec, setup.place, catalog, stored, here, setup.trials.width)
        seconds, began = setup.study.watch.repeat_within, time.time_ns()
        if mismatch := audit.run(status, status != FAILED, seconds, comparison.rewinds_to):
            changes.append(Change(f"the model's behaviour: {mismatch}"))
        watched = after_replays(watched, began)
        setup.memo.audit_seconds = time.monotonic() - started
    return replace(comparison, changes=changes, watched=watched, is_audited=True)


def _goes_on(setup: Setup, changes: list[Change], catalog: Catalog) -> bool:
    """Tell whether the store goes on, or else starts afresh. Raises if it can do neither."""
    if changes and holds_no_results(setup.place, catalog):
        return False
    if changes and not (setup.accept_change and all(each.can_be_harmless for each in changes)):
        raise growth.refuse(changes, setup.place)
    return True


def _with_clock_of(setup: Setup, catalog: Catalog) -> Experiment:
    """Lengthen the study's clock: a store has one, so members that are added run to its end."""
    try:
        longer = prepare(setup.study.replace(clock=catalog.clock_spec), setup.experiment.loaded)
        return replace(longer, rules=setup.experiment.rules)
    except InputError as error:
        raise InputError(
            f"{error}\nThe clock of {setup.place.location} runs to "
            f"{catalog.clock.describe(catalog.clock.steps)}, so the inputs must reach that far."
        ) from None
