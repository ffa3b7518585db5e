"""Refusals for someone who has the form before them, and neither the files nor a terminal."""

import contextlib
import re
from collections.abc import Iterator

from prefect_ensemble.engine.planning.growth import StudyChangedError
from prefect_ensemble.errors import InputError
from prefect_ensemble.study.study import Study

_ON_THE_FORM = {
    r"^sample\.n:": "samples:",
    r"^cluster\.workers:": "workers:",
    r"^(parameters|sweep)\.\w+:(?= ')": r"\1:",
    r"^(parameters|sweep|clock)\.(\w+):": r"\1, \2:",
    r"(\w+space) takes \[first, last, count\], such as \[1, 2, 11\]": (
        r"\1 takes (first, last, count), with a whole count, such as \1(1, 2, 11)"
    ),
    r"(Change the value), or the [\w' ]+ in the model": r"\1",
}


@contextlib.contextmanager
def in_form_words(study: Study) -> Iterator[None]:
    """For what is done with the form's values, once the study itself has been found sound."""
    try:
        yield
    except InputError as error:
        text = str(error)
        if isinstance(error, StudyChangedError):
            text = (
                f"{error.finding}\nNothing on this form can mend that. Whoever deployed the study "
                "must undo the change, or give it another store."
            )
        text = text.replace(f"{study.file}: ", "")
        for pattern, replacement in _ON_THE_FORM.items():
            text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
        error.args = (text,)
        raise
