"""Filling in a study's `{date}`: in its store, its clock and the names of its files."""

import datetime
import operator
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from prefect_ensemble.study.date_placeholder import fill_date, has_date, today
from prefect_ensemble.study.observations.sections import Rerun, ValidationSet
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study


def date_of(study: Study) -> datetime.datetime:
    return study.run_date or today()


def filled(study: Study) -> Study:
    """Replace every `{date}` in a study by its date. One that has none is returned itself."""
    when = date_of(study)
    with under(study.file):
        keys = _filled_run(study, when)
        sets = [_filled_set(each, when) for each in study.validation]
    if _is_dated(study.store):
        keys["store"] = fill_date(str(study.store), when)
    if any(map(operator.is_not, sets, study.validation)):
        keys["validation"] = sets
    return study.replace(**keys) if keys else study


def reads_dated_files(study: Study) -> bool:
    runs: list[Study | Rerun] = [study, *(each.rerun for each in study.validation if each.rerun)]
    return any(map(_dated_inputs, runs)) or any(_is_dated(each.file) for each in study.validation)


def _filled_set(spec: ValidationSet, when: datetime.datetime) -> ValidationSet:
    keys: dict[str, Any] = {}
    if _is_dated(spec.file):
        keys["file"] = Path(fill_date(str(spec.file), when))
    with under(f"validation.{spec.name}.rerun"):
        if spec.rerun and (changed := _filled_run(spec.rerun, when)):
            keys["rerun"] = spec.rerun.model_copy(update=changed)
    return spec.model_copy(update=keys) if keys else spec


def _filled_run(run: Study | Rerun, when: datetime.datetime) -> dict[str, Any]:
    """Give the new `clock` and `parameters`, or whichever of the two has a `{date}`."""
    keys: dict[str, Any] = {}
    with under("clock"):
        if run.clock and (clock := run.clock.on(when)) is not run.clock:
            keys["clock"] = clock
    if inputs := _dated_inputs(run):
        keys["parameters"] = run.parameters | {
            name: {**given, "file": fill_date(str(given["file"]), when)}
            for name, given in inputs.items()
        }
    return keys


def _dated_inputs(run: Study | Rerun) -> dict[str, Mapping[str, Any]]:
    return {
        name: given
        for name, given in run.parameters.items()
        if isinstance(given, Mapping) and _is_dated(given.get("file"))
    }


def _is_dated(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and has_date(str(path))
