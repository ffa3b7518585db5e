"""Keeping a store's scores up to date with a study's validation sets.

Each array of scores records a digest of what it was worked out from. Only members that have no
score under the present digest are read.
"""

import functools
import logging
from typing import Any

import numpy as np

from prefect_ensemble.analysis.designs import beside, ensure_members, with_cases
from prefect_ensemble.analysis.predictions import (
    INCLUDES_ERROR,
    MemberErrors,
    error_attributes,
    member_errors,
    recorded_error,
)
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.comparison import Comparison, compare
from prefect_ensemble.analysis.scoring.live import final_reading
from prefect_ensemble.analysis.scoring.metrics import ranked_by
from prefect_ensemble.analysis.scoring.tensorboard import Board
from prefect_ensemble.engine.planning.comparison import compare as compare_with_store
from prefect_ensemble.engine.planning.destination import place_of
from prefect_ensemble.engine.planning.growth import StudyChangedError
from prefect_ensemble.engine.planning.probe import ModelError
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.summary import MembersFailedError
from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.io.digests import digest
from prefect_ensemble.store.catalog import Catalog, read_catalog
from prefect_ensemble.store.derived import OF_FILTER, Derived, read_derived, replace_derived
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.store.posterior import is_posterior, posterior_arrays
from prefect_ensemble.store.reader import read_member_progress
from prefect_ensemble.store.table import read_members
from prefect_ensemble.study.observations.matched import Positions
from prefect_ensemble.study.observations.sections import COUNT, Rerun, ValidationSet
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study
from prefect_ensemble.study.validation_check import objective_of, rerun_study

Scores = dict[str, Derived]
_IN_UNITS_OF_OUTPUT = ("rmse", "mae", "bias", "crps")
logger = logging.getLogger(__name__)


def store_to_score(study: Study) -> Place:
    """The study's store, if its sets can be scored there. Only a rerun needs the model."""
    place = place_of(study)
    with under(study.file):
        objective_of(study)
        catalog = read_catalog(place)
        for spec in study.validation:
            if spec.rerun is None:
                compare(place, catalog, spec, study.folder)
    if any(spec.rerun for spec in study.validation):
        # Or the scores of one model would be stored on the members of another.
        try:
            compare_with_store(Setup(study, place))
        except StudyChangedError as error:
            raise InputError(
                error.problem,
                remedy="A rerun needs the study as it ran. Undo that, or run the study first.",
            ) from None
    return place


def update_scores(writer: Writer, study: Study, runner: AnalysisRunner) -> Catalog:
    """Give the store the scores that the study lists, and no others."""
    place, objective = writer.place, objective_of(study)
    catalog = read_catalog(place)
    stored = read_derived(place, catalog)
    whole = np.flatnonzero(read_member_progress(place, catalog).has_results)
    scores = {name: stored[name] for name in posterior_arrays(catalog) if name in stored}
    scores |= {name: each for name, each in stored.items() if OF_FILTER in each.attributes}
    for spec in study.validation:
        if spec.rerun is None:
            column = study.scale_column(spec) if _includes_error(spec, catalog) else None
            for comparison in compare(place, catalog, spec, study.folder, column):
                scores |= _score(comparison, spec, whole, stored, runner, study)
    ranked = ranked_by(objective, scores)
    for spec in study.validation:
        if spec.rerun and ranked.size:
            # A rerun may take long or fail, and the scores so far should outlive it.
            others = {name: each for name, each in stored.items() if name not in scores}
            catalog = replace_derived(writer, catalog, scores | others)
            best = ranked[: spec.rerun.best]
            scores |= _score_elsewhere(place, catalog, study, spec, spec.rerun, best, runner)
    return replace_derived(writer, catalog, scores)


def finish_scores(writer: Writer, study: Study, runner: AnalysisRunner) -> None:
    """As `update_scores`, at the end of a run, which TensorBoard is then told of."""
    catalog = update_scores(writer, study, runner)
    Board(study, catalog.id).record(final_reading(writer.place, study), is_final=True)


def member_scores_only(study: Study) -> Study:
    """Without the reruns and the metrics of the ensemble, which a search has no use for."""
    sets = []
    for spec in study.validation:
        metrics = [each for each in spec.metrics if each not in spec.ensemble_metrics]
        if spec.rerun is None:
            sets.append(spec.model_copy(update={"metrics": metrics or spec.member_metrics}))
    return study.replace(validation=sets)


def _score(
    comparison: Comparison,
    spec: ValidationSet,
    members: Positions,
    stored: Scores,
    runner: AnalysisRunner,
    study: Study,
) -> Scores:
    """Of these members, which rise; the others get NaN."""
    catalog = comparison.output.catalog
    values = {metric: np.full(catalog.members, np.nan) for metric in (*comparison.metrics, COUNT)}
    known = {metric: _current(stored, comparison, metric, comparison.digest) for metric in values}
    if all(known.values()):
        for metric in values:
            values[metric][members] = stored[str(comparison.name(metric))].values[members]
    due = np.full(catalog.members, np.inf)
    for site, rows in comparison.by_site(members):
        due[members[rows]] = site.observations.used
    # One that lacked some observations may have gone on since.
    if (new := members[values[COUNT][members] != due[members]]).size:
        for metric, column in comparison.score_members(new, runner).items():
            values[metric][new] = column
    scores = {
        str(comparison.name(metric)): Derived(
            column, _attributes(comparison, metric, comparison.digest)
        )
        for metric, column in values.items()
    }
    counted = scores[str(comparison.name(COUNT))].attributes
    counted |= error_attributes(spec.error, comparison.variable)
    if len(sizes := np.unique(due[members])) and sizes[0] < comparison.observations.used:
        counted["observations_by_site"] = sizes.astype(int).tolist()
    # A filter replaces a member that fails, so one with a gap is still part of the ensemble.
    ensemble = np.flatnonzero(values[COUNT] >= (1 if catalog.is_filtered else due))
    if spec.ensemble_metrics and ensemble.size:
        errors = _errors_to_add(comparison, spec, study)
        scores |= _score_ensemble(comparison, spec, ensemble, errors, stored, runner)
    return scores


def _includes_error(spec: ValidationSet, catalog: Catalog) -> bool:
    wanted = bool(posterior_arrays(catalog)) if spec.include_error is None else spec.include_error
    return wanted and bool(spec.ensemble_metrics)


def _errors_to_add(
    comparison: Comparison, spec: ValidationSet, study: Study
) -> MemberErrors | None:
    """Find a set's error. One that has none takes that of another, or of the posterior."""
    place, catalog, variable = (
        comparison.output.place,
        comparison.output.catalog,
        comparison.variable,
    )
    if not _includes_error(spec, catalog):
        return None
    others = (each.error for each in study.validation if each.error and variable in each.compare)
    error = spec.error or next(others, None) or recorded_error(catalog, variable)
    column = study.scale_column(spec) if comparison.observations.scales else None
    errors = member_errors(place, catalog, error, column) if error else None
    if errors is None and spec.include_error:
        raise InputError(
            f"validation.{spec.name}: include_error needs an error whose size is known.",
            remedy="Give the set one, as in error: {normal: 2.0}, or remove include_error.",
        )
    return errors


def _score_ensemble(
    comparison: Comparison,
    spec: ValidationSet,
    members: Positions,
    errors: MemberErrors | None,
    stored: Scores,
    runner: AnalysisRunner,
) -> Scores:
    key = digest(f"{comparison.digest} {digest(members)} {spec.interval}")
    if errors:
        named = [digest(each) for _, each in sorted(errors.named.items())]
        key = digest(repr([key, errors.error.describe(), named]))
    known = {metric: _current(stored, comparison, metric, key) for metric in spec.ensemble_metrics}
    if all(known.values()):
        return {str(comparison.name(metric)): each for metric, each in known.items() if each}
    sums, used = list[dict[str, float]](), 0
    for site, rows in comparison.by_site(members):
        score = functools.partial(site.score_ensemble, members[rows], spec.interval, errors)
        size = site.block_bytes * len(site.output.catalog.blocks)
        sums += runner.map(score, site.pieces(len(rows)), size)
        used += site.observations.used
    return {
        str(comparison.name(metric)): Derived(
            np.array(sum(each[metric] for each in sums) / used),
            _attributes(comparison, metric, key)
            | {"members": len(members), "interval": spec.interval}
            | {INCLUDES_ERROR: "yes" if errors else "no"},
        )
        for metric in spec.ensemble_metrics
    }


def _score_elsewhere(
    place: Place,
    catalog: Catalog,
    study: Study,
    spec: ValidationSet,
    rerun: Rerun,
    best: Positions,
    runner: AnalysisRunner,
) -> Scores:
    """Run the best members on a set's own inputs, and bring their scores back."""
    members = read_members(place, catalog).take(best)
    # A noisy posterior's replicates are the numbers of particles, so only the chosen ones run.
    is_sparse = is_posterior(catalog)
    other = with_cases(rerun_study(study, rerun), members.columns, keeps_repeats=is_sparse).replace(
        replicates=1 if is_sparse else int(members.columns["replicate"].max()) + 1
    )
    there = rerun_place(place, spec)
    with under(f"validation.{spec.name}.rerun"):
        setup = Setup(other, there)
        if is_outdated := _is_outdated(setup, runner):
            logger.info("The inputs of '%s' have changed, so its members run again.", spec.name)
            setup = Setup(other, there, overwrite=True)
        try:
            positions = ensure_members(setup, members, runner, retry_failed=is_outdated)
        except (MembersFailedError, ModelError) as error:
            # As they are, these would be taken for failures of the study's own members.
            raise EnsembleError(f"The rerun for '{spec.name}' failed. {error}") from None
    with Lease(there, wait=True) as writer:
        their_catalog = read_catalog(there)
        stored = read_derived(there, their_catalog)
        whole = np.intersect1d(
            positions, np.flatnonzero(read_member_progress(there, their_catalog).has_results)
        )
        scores: Scores = {}
        for comparison in compare(there, their_catalog, spec, study.folder):
            scores |= _score(comparison, spec, whole, stored, runner, study)
        replace_derived(writer, their_catalog, scores)
    if failed := len(best) - len(whole):
        logger.warning("%d of the members rerun in %s failed.", failed, there.location)
    for name, (values, attributes) in scores.items():
        if values.ndim:
            scores[name] = Derived(np.full(catalog.members, np.nan), attributes)
            scores[name].values[best] = values[positions]
    return scores


def _is_outdated(setup: Setup, runner: AnalysisRunner) -> bool:
    try:
        runner.confirm(setup)
    except StudyChangedError:
        return True
    return False


def rerun_place(place: Place, spec: ValidationSet) -> Place:
    return beside(place, f"rerun-{spec.name}.zarr")


def _current(stored: Scores, comparison: Comparison, metric: str, key: str) -> Derived | None:
    found = stored.get(str(comparison.name(metric)))
    return found if found and found.attributes["digest"] == key else None


def _attributes(comparison: Comparison, metric: str, key: str) -> dict[str, Any]:
    observations, output = comparison.observations, comparison.output
    units = output.catalog.arrays[output.name].attributes.get("units")
    return {
        "description": f"{metric} of {output.name} against the set {comparison.set_name}",
        **({"units": units} if units and metric in _IN_UNITS_OF_OUTPUT else {}),
        "observations_used": observations.used,
        "observations_missing": observations.missing,
        "observations_unmatched": observations.unmatched,
        "digest": key,
        **comparison.direction(metric),
    }
