"""Which store the values on a form belong in."""

import contextlib
import hashlib
import itertools
import json
import logging
import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from prefect_ensemble.analysis.designs import beside
from prefect_ensemble.engine.planning.comparison import check_store, compare
from prefect_ensemble.engine.planning.destination import place_of
from prefect_ensemble.engine.planning.growth import StudyChangedError, merge_members
from prefect_ensemble.engine.planning.probe import Trials
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.errors import InputError
from prefect_ensemble.integration.cancellation import wait_for
from prefect_ensemble.integration.forms.form import STOP, Variant
from prefect_ensemble.integration.schedules.dates import dated
from prefect_ensemble.store.catalog import find_catalog
from prefect_ensemble.store.copying import copy_store
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.status import PENDING, read_status
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.observations.matched import Positions
from prefect_ensemble.study.study import Study

logger = logging.getLogger(__name__)


def in_own_store(variant: Variant) -> Study:
    """Keep the study's own store if only members differ, and else name one after the changes."""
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


def set_up_variant(variant: Variant, usual: Study) -> Setup:
    """Find the store of a run that does not advance. `usual` is the study as it was deployed.

    The store for a later stop begins as a copy of the one that ends at the study's own stop, so
    its members go on from there, and nobody else's run has to follow them.
    """
    setup = first_fitting(dated(in_own_store(variant)))
    if STOP not in variant.changes or find_catalog(setup.place):
        return setup
    assert usual.clock is not None and variant.study.clock is not None
    clock = dict(variant.study.clock) | {"stop": usual.clock.stop}
    changes = {key: value for key, value in variant.changes.items() if key != STOP}
    with contextlib.suppress(InputError):  # the usual stop may not suit another start or step
        shorter = replace(variant, study=variant.study.replace(clock=clock), changes=changes)
        source = _first(dated(in_own_store(shorter)), _compare_files).place
        catalog = find_catalog(source)
        # Two stores in one archive would remove each other's checkpoints.
        if catalog and not catalog.archive and catalog.clock.steps < setup.experiment.clock.steps:
            wait_for(source)
            copy_store(source, setup.place)
            logger.info("The members go on from a copy of %s.", source.location)
            return first_fitting(dated(in_own_store(variant)))
    return setup


def first_fitting(study: Study) -> Setup:
    """Pass over stores that go beyond the study's stop, or that hold another study's results."""
    return _first(study, compare)


def place_for_stop(study: Study, *, overwrite: bool) -> Place | None:
    """Name a store beside the study's if that goes beyond its stop, as all its members have to.

    `overwrite` is for the study's own store, until there is such a one beside it.
    """
    with contextlib.suppress(InputError):  # set-up says what is wrong, in its own order
        own, clock = place_of(study), Clock(study.clock)
        stored = find_catalog(own)
        if stored and stored.clock.steps > clock.steps and stored.clock.agrees_with(clock):
            stop = re.sub(r"[^\w.-]+", "-", clock.describe(clock.steps))
            shorter = beside(own, f"stop-{stop}.zarr")
            if not overwrite or find_catalog(shorter):
                message = "%s goes beyond the stop, so it is left as it is, and %s is used."
                logger.warning(message, own.location, shorter.location)
                return shorter
    return None


def own_members(study: Study, *, advances: bool) -> tuple[Place, Positions] | None:
    """Find the study's store and its members there. None unless they have all been run."""
    try:
        if advances:
            _compare_files(setup := Setup(study))
        else:
            setup = _first(dated(study), _compare_files)
    except StudyChangedError:
        return None
    if (catalog := find_catalog(setup.place)) is None:
        return None
    members, selected = merge_members(setup.experiment, setup.place, catalog)
    own = np.arange(len(members)) if selected is None else np.flatnonzero(selected)
    if len(members) > catalog.members or (read_status(setup.place, catalog)[own] == PENDING).any():
        return None
    return setup.place, own


def _compare_files(setup: Setup) -> None:
    """Refuse a store that does not fit, as far as that shows without starting the model."""
    check_store(setup, wait=True)


def _first(study: Study, compare: Callable[[Setup], object]) -> Setup:
    candidate = study
    for number in itertools.count(2):
        setup = Setup(candidate, trials=Trials.on(study.cluster))
        try:
            if not (problem := _later_stop(setup)):
                compare(setup)
                break
        except StudyChangedError as error:
            problem = error.problem
        logger.info("%s\nThat store is left as it is, and another is used.", problem)
        candidate = _suffixed(study, str(number))
    return setup


def _later_stop(setup: Setup) -> str | None:
    """Say so if a store goes beyond the study's stop, as all its members have to."""
    catalog = find_catalog(setup.place)
    if catalog is None or catalog.clock.steps <= setup.experiment.clock.steps:
        return None
    return (
        f"{setup.place.location} has the later stop {catalog.clock.describe(catalog.clock.steps)}."
    )


def _suffixed(study: Study, suffix: str) -> Study:
    path = (study.store or "").rstrip("/")
    stem = path.removesuffix(".zarr")
    return study.replace(store=f"{stem}-{suffix}{path.removeprefix(stem)}")
