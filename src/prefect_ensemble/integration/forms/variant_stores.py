"""Which store the values on a form belong in."""

import hashlib
import itertools
import json
import logging

from prefect_ensemble.engine.planning.growth import StudyChangedError
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.integration.forms.form import Variant
from prefect_ensemble.study.study import Study

logger = logging.getLogger(__name__)


def in_own_store(variant: Variant) -> Study:
    """The study's own store if only members or stop differ; else one named after the changes.

    The name depends on the values alone, not on what has been run, and holds none of their text.
    """
    if not variant.changes:
        return variant.study
    changes = json.dumps(variant.changes, sort_keys=True)
    return _suffixed(variant.study, hashlib.sha256(changes.encode()).hexdigest()[:8])


def first_fitting(study: Study) -> Setup:
    """Pass over stores that were made before the model, its inputs or the study's file changed."""
    candidate = study
    for number in itertools.count(2):
        setup = Setup(candidate)
        try:
            setup.check(wait=True)
            break
        except StudyChangedError as error:
            logger.info("%s\nThat store is left as it is, and another is used.", error.finding)
            candidate = _suffixed(study, str(number))
    return setup


def _suffixed(study: Study, suffix: str) -> Study:
    path = (study.store or "").rstrip("/")
    stem = path.removesuffix(".zarr")
    return study.replace(store=f"{stem}-{suffix}{path.removeprefix(stem)}")
