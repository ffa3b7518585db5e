"""Refusals for someone who has the form before them, and neither the files nor a terminal."""

import contextlib
from collections.abc import Iterator

from prefect_ensemble.engine.planning.growth import StudyChangedError
from prefect_ensemble.errors import InputError
from prefect_ensemble.study.study import Study

_FIELDS = {"sample.n": "samples", "cluster.workers": "workers"}
_NOT_ON_THE_FORM = (
    "Nothing on this form can mend that. Whoever deployed the study must undo the change, or give "
    "it another store."
)


@contextlib.contextmanager
def in_form_words(study: Study) -> Iterator[None]:
    """Address refusals to the form's user. The study itself must have been found sound."""
    try:
        yield
    except InputError as error:
        for each in (error, *error._others):
            each._audience = "form"
            each.keys = tuple(_FIELDS.get(str(key), key) for key in each.keys if key != study.file)
        if isinstance(error, StudyChangedError):
            error._remedy = (_NOT_ON_THE_FORM,)
        raise
