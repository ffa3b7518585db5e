"""Filling in a study's `{date}`: in its store, its clock and the names of its files."""

import datetime
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from prefect_ensemble.study.date_placeholder import fill_date, has_date, today
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study


def date_of(study: Study) -> datetime.datetime:
    return study.run_date or today()


def filled(study: Study) -> Study:
    """The study itself, if it has no `{date}`."""
    when, keys = date_of(study), dict[str, Any]()
    if _is_dated(study.store):
        keys["store"] = fill_date(str(study.store), when)
    with under(study.file), under("clock"):
        if study.clock and (clock := study.clock.on(when)) is not study.clock:
            keys["clock"] = clock
    inputs = {
        name: {**given, "file": fill_date(str(given["file"]), when)}
        for name, given in study.parameters.items()
        if isinstance(given, Mapping) and _is_dated(given.get("file"))
    }
    if inputs:
        keys["parameters"] = study.parameters | inputs
    if any(_is_dated(each.file) for each in study.validation):
        keys["validation"] = [
            each.model_copy(update={"file": each.file and Path(fill_date(str(each.file), when))})
            for each in study.validation
        ]
    return study.replace(**keys) if keys else study


def reads_dated_files(study: Study) -> bool:
    inputs = [each.get("file") for each in study.parameters.values() if isinstance(each, Mapping)]
    return any(map(_is_dated, [*inputs, *(each.file for each in study.validation)]))


def _is_dated(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and has_date(str(path))
