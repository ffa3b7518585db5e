"""Which store the values on a form belong in."""

import hashlib
import itertools
import json
import logging

from prefect_ensemble.engine.planning.growth import StudyChangedError, merge_members
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.integration.forms.form import Variant
from prefect_ensemble.runtime.probing import isolated_prober
from prefect_ensemble.store.catalog import find_catalog
from prefect_ensemble.store.lease import current_owner
from prefect_ensemble.store.status import FAILED, is_whole, read_status
from prefect_ensemble.study.study import Study

logger = logging.getLogger(__name__)


def in_own_store(variant: Variant) -> Study:
    """The study's own store if only members or stop differ; else one named after the changes."""
    if not variant.changes:
        return variant.study
    return _suffixed(variant.study, _short_digest(variant.changes))


def as_what_if(variant: Variant) -> Study | None:
    """In a store of its own, if it departs from an advancing study in any way.

    Later advances, and the studies that start from that store, count on its members being the
    study's own.
    """
    departures = variant.changes | variant.members
    return _suffixed(variant.study, f"what-if-{_short_digest(departures)}") if departures else None


def _short_digest(values: object) -> str:
    """It depends on the values alone, not on what has been run, and holds none of their text."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:8]


def first_fitting(study: Study) -> Setup:
    """Pass over stores that were made before the model, its inputs or the study's file changed."""
    candidate = study
    for number in itertools.count(2):
        setup = Setup(candidate)
        try:
            setup.confirm(isolated_prober(study.timeout))
            finding = _failed_extension(setup)
        except StudyChangedError as error:
            finding = error.problem
        if not finding:
            break
        logger.info("%s\nThat store is left as it is, and another is used.", finding)
        candidate = _suffixed(study, str(number))
    return setup


def _failed_extension(setup: Setup) -> str | None:
    """A store has one clock, so a later stop that went wrong would burden every run after it."""
    catalog, experiment = find_catalog(setup.place), setup.experiment
    if catalog is None or catalog.clock.steps <= experiment.clock.steps:
        return None
    if current_owner(setup.place):  # it may be getting there now
        return None
    status = read_status(setup.place, catalog)
    _, selected = merge_members(experiment, setup.place, catalog)
    own = status if selected is None else status[selected[: len(status)]]
    if is_whole(status).any() and not (own == FAILED).any():
        return None
    end = catalog.clock.describe(catalog.clock.steps)
    return (
        f"{setup.place.location} was given the later stop {end}, and its members did not get there."
    )


def _suffixed(study: Study, suffix: str) -> Study:
    path = (study.store or "").rstrip("/")
    stem = path.removesuffix(".zarr")
    return study.replace(store=f"{stem}-{suffix}{path.removeprefix(stem)}")
