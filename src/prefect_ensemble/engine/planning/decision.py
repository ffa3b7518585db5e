"""Deciding all that a run will do to its store, before anything is written."""

import secrets
from dataclasses import replace
from typing import Any

import numpy as np

from prefect_ensemble.engine.assimilation.helpers import check_filter
from prefect_ensemble.engine.planning import growth, watching
from prefect_ensemble.engine.planning.attempts import MANY_MEMBERS, Attempt
from prefect_ensemble.engine.planning.comparison import Comparison, compare
from prefect_ensemble.engine.planning.destination import archive_of
from prefect_ensemble.engine.planning.inherited_members import refuse_forgotten_parameters
from prefect_ensemble.engine.planning.labels import Labels, with_labels
from prefect_ensemble.engine.planning.layout import check_precision, design
from prefect_ensemble.engine.planning.probe import SLOW_SECONDS, candidates_among
from prefect_ensemble.engine.planning.redo import Rewind, asked_for, numbered
from prefect_ensemble.engine.planning.revision import Revision, grown_catalog, outdated_members
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.planning.sizing import better_blocking
from prefect_ensemble.engine.simulation.compiled.compilation import Compilation
from prefect_ensemble.engine.simulation.kinds import compile_if_asked
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.format import Rule
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.letter_case import case_clash, refuse_case_clash
from prefect_ensemble.store.losses import has_lost_an_index, lost_members
from prefect_ensemble.store.rewinding import before_rewinding, beyond
from prefect_ensemble.store.status import FAILED, Statuses, read_status
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.inputs.grids import check_grids
from prefect_ensemble.study.layouts import check_correlations
from prefect_ensemble.study.members import Members
from prefect_ensemble.study.section import under
from prefect_ensemble.study.validation_check import check_validation


def decide(setup: Setup, *, here: bool = False) -> Revision:
    """Work out what the store is to become. `here` says that members will run in this process.

    Ask again once the store is yours, as another run may have been there. Little is repeated.
    """
    with setup.memo.starts.counting():
        comparison = compare(setup, here=here)
        _try_origin(setup, here)
        _try_filter(setup, here)
        revision = _revised(setup, comparison, here) if comparison else _fresh(setup, here)
    _check_arrays(setup, revision.after)
    revision, selected = revision.unpacked(revision.experiment), revision.selected
    if revision.cached == (len(revision.status) if selected is None else selected.sum()):
        return revision
    if compilation := _compilation(setup, revision.spec, here):
        revision.spec.record_fields = compilation.fields
    runs = [*revision.after.runs, secrets.token_hex(4)]
    return replace(revision, after=revision.after.but(runs=runs))


def _fresh(setup: Setup, here: bool) -> Revision:
    memo, trials, members = setup.memo, setup.trials, setup.experiment.members
    numbered(setup.redo, len(members))
    with under(setup.study.file):
        refuse_forgotten_parameters(setup.experiment)
    while True:
        experiment = setup.experiment.with_growing(memo.growing_indexes)
        spec = setup.spec(experiment)
        first = memo.first_steps = memo.first_steps or trials.probe(
            experiment, spec, members, here=here
        )
        if not first.growing_indexes:
            break
        memo.growing_indexes, memo.first_steps = memo.growing_indexes + first.growing_indexes, None
    observations = check_validation(experiment, first.indexes) if first.indexes else None
    watched = watching.dependencies(experiment, setup.place, *trials.observed)
    with under(setup.study.file):
        check_grids(experiment.model, experiment.inputs, first.indexes)
        if experiment.loaded.adapter:
            parameters = experiment.model.parameters
            check_correlations(setup.study, parameters, members.columns, first.indexes)
        if cost := _compilation(setup, spec, here):
            first = replace(
                first,
                seconds_per_member=cost.seconds_per_member,
                piece=cost.piece,
                state_bytes=cost.state_bytes,
            )
        catalog = design(experiment, first).but(watched=watched)
    if head_starts := trials.kept_for(members, here):
        catalog = catalog.but(id=trials.store_id)
    catalog, labels = _labelled(setup, experiment, catalog, members, first.indexes)
    status = np.zeros(len(members), np.int8)
    revision = Revision(None, catalog, labels, experiment, spec, members, None, status, status > 0)
    return replace(revision, observations=observations, head_starts=head_starts)


def _revised(setup: Setup, comparison: Comparison, here: bool) -> Revision:
    before, experiment, members = comparison.catalog, comparison.experiment, comparison.members
    after = grown_catalog(before, experiment, len(members)).but(watched=comparison.watched)
    if released := before.behaviour:  # the last release kept these with a model's first steps
        facts = {"start_seconds": released.seconds, "draws_globally": released.draws_globally}
        after = after.but(behaviour=None, **facts)
    if comparison.changes:
        record = growth.acceptance(comparison.changes, before)
        after = after.but(accepted_changes=[*after.accepted_changes, record])
    spec, indexes = setup.spec(experiment, code_may_differ=bool(after.accepted_changes)), {}
    has_outgrown_cost = len(members) > max(4 * before.members, MANY_MEMBERS) and not setup.is_round
    has_outgrown_cost &= (before.start_seconds or 0) < SLOW_SECONDS
    if has_outgrown_cost or has_lost_an_index(setup.place, before):
        first = setup.memo.first_steps or setup.trials.probe(experiment, spec, members, here=here)
        setup.memo.first_steps, cost = first, _compilation(setup, spec, here) or first
        after, indexes = after.but(seconds_per_member=cost.seconds_per_member), first.indexes
    has_grown = (after.members, after.clock.steps) != (before.members, before.clock.steps)
    after, labels = _labelled(setup, experiment, after, members, indexes)
    status = np.pad(read_status(setup.place, before), (0, after.members - before.members))
    rewinds = _rewinds(setup, comparison, status)
    return Revision(
        before,
        before_rewinding(after) if rewinds else after,
        labels,
        experiment,
        spec,
        members,
        comparison.selected,
        status,
        outdated_members(setup.place, before, after, status),
        better_blocking(experiment, after) if has_grown else None,
        rewinds,
    )


def _rewinds(setup: Setup, comparison: Comparison, status: Statuses) -> tuple[Rewind, ...]:
    """Find the members that start again, or go back to an earlier step."""
    place, catalog = setup.place, comparison.catalog
    again = asked_for(place, catalog, status, setup.redo, comparison.selected)
    if comparison.changes and not comparison.experiment.assimilation:
        # Their checkpoints are of the code that made them fail. A filter replaces them instead.
        again |= status[: catalog.members] == FAILED
    if (lost := lost_members(place, catalog, setup.memo.warn_once)).any():
        again |= True if catalog.is_filtered else lost  # a filter's members depend on each other
    rewinds = [(again, 0)] if again.any() else []
    if (step := comparison.rewinds_to) is not None:
        rewinds.append((beyond(place, catalog, step), step))
    return tuple(rewinds)


def _try_origin(setup: Setup, here: bool) -> None:
    """Start a few members from the other store. The rest would find the same, but one by one."""
    if setup.origin is None or setup.memo.has_tried_origin:
        return
    experiment = setup.experiment
    for member in setup.origin.telling_members(experiment):
        with under(setup.study.file), under("start_from"):
            attempt = Attempt(setup.spec(), experiment.members.take([member]), steps=0)
            attempt.run() if here else attempt.run_in_child(setup.study.timeout)
    setup.memo.has_tried_origin = True


def _try_filter(setup: Setup, here: bool) -> None:
    study, members = setup.study, setup.experiment.members
    if study.assimilate and not setup.memo.has_tried_filter:
        with under(study.file), under("assimilate"):
            check_filter(setup.spec(), members, study.assimilate.update, study.timeout, here)
        if here:
            setup.experiment.loaded.refresh_fingerprint()
        setup.memo.has_tried_filter = True


def _compilation(setup: Setup, spec: SimulationSpec, here: bool) -> Compilation | None:
    memo, members, timeout = setup.memo, setup.experiment.members, setup.study.timeout
    if memo.compilation is None:
        memo.compilation = compile_if_asked(spec, members, candidates_among(members), timeout, here)
    return memo.compilation


def _check_arrays(setup: Setup, catalog: Catalog) -> None:
    with under(setup.study.file):
        check_precision(catalog)
        refuse_case_clash(setup.place, catalog.arrays)
    if clash := case_clash(catalog.arrays):
        setup.memo.warn_once(
            f"{clash} differ only in case. They would overwrite each other in a copy of this "
            "store on a file system that ignores case, as those of macOS and Windows do."
        )


def _labelled(
    setup: Setup,
    experiment: Experiment,
    catalog: Catalog,
    members: Members,
    indexes: dict[str, Any],
) -> tuple[Catalog, Labels]:
    catalog, labels = with_labels(catalog, experiment, members, indexes)
    assimilation = experiment.assimilation
    varied, steps = {*catalog.columns} - {"replicate"}, experiment.clock.steps
    return catalog.but(
        scalars=growth.recorded_scalars(experiment, varied, catalog.id),
        fingerprint=growth.fingerprint(experiment, steps, setup.origin_fingerprint),
        states=experiment.states,
        rules=experiment.rules,
        generation=setup.origin.generation
        if setup.origin and Rule.OWN_PATHS in experiment.rules
        else 0,
        recent_inputs=setup.memo.recent_inputs.record(experiment),
        ends_unobserved=bool(assimilation and not assimilation.is_observed_at(steps)),
        archive=archive_of(setup.study, setup.place) or catalog.archive,
    ), labels
