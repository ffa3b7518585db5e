"""Scattered members, from a file, a DataFrame or a list: their values, and their names."""

import difflib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.numbers import as_number
from prefect_ensemble.model.variables import REQUIRED, Variable
from prefect_ensemble.study.inputs.case_table import CasesFile, read_case_table
from prefect_ensemble.study.inputs.reading import Reading
from prefect_ensemble.study.options import PathText
from prefect_ensemble.study.section import Section, under
from prefect_ensemble.study.study import Study

_NAME = re.compile(r"(.*[\W_])?(name|label|id)|case|scenario|run|experiment", re.IGNORECASE)


class CasesStore(Section):
    """The members of another store, such as a posterior's, to run again with other settings."""

    store: PathText = Field(
        description="That store's path or URL. Its varied parameters are taken, apart from those "
        "that this study sets or sweeps. Its fixed ones are not."
    )


class Cases(NamedTuple):
    values: dict[str, Any]
    """Not yet cast, by parameter."""
    labels: dict[str, NDArray[Any]]
    reading: Reading | None


def read_cases(study: Study, parameters: Mapping[str, Variable], most_rows: int) -> Cases:
    given, label, reading = study.cases, None, None
    if isinstance(given, str | os.PathLike):
        given = {"file": given}
    if isinstance(given, Mapping) and "file" in given:
        with under(None):
            spec = CasesFile.model_validate(dict(given))
        path = Path(study.locate(os.fspath(spec.file)))
        columns, label = read_case_table(path, spec, parameters, most_rows)
        rows = len(next(iter(columns.values()), ()))
        reading = Reading(str(spec.file), f"columns {', '.join(columns)}", rows)
    elif hasattr(given, "to_numpy") and hasattr(given, "columns"):
        columns = {str(name): given[name].to_numpy() for name in given.columns}
    elif isinstance(given, list | tuple) and all(isinstance(case, Mapping) for case in given):
        names = dict.fromkeys(name for case in given for name in case)
        columns = {name: _listed(name, parameters.get(name), given) for name in names}
    else:
        raise InputError("expected a file's name, or a list such as [{rate: 0.1}, {rate: 0.2}].")
    with under(reading and Path(reading.file).name):
        label = label or _label_among(columns, parameters)
    labels = {label: np.array([str(name) for name in columns.pop(label)])} if label else {}
    if not columns or not len(next(iter(columns.values()))):
        raise InputError("there are none. List at least one, or remove the key.")
    return Cases(columns, labels, reading)


def _listed(name: str, variable: Variable | None, cases: Any) -> list[Any]:
    values = [case.get(name, variable.default if variable else "") for case in cases]
    for number, value in enumerate(values, 1):
        if value is REQUIRED:
            raise InputError(f"case {number} has no '{name}', which has no default. Give it one.")
    return values


def _label_among(columns: Mapping[str, Any], parameters: Mapping[str, Variable]) -> str | None:
    """Choose the one column that names the rows, and refuse any other that is no parameter.

    A column that looks like a misspelt parameter is refused too.
    """
    others, unset = (
        [name for name in columns if name not in parameters],
        parameters.keys() - columns.keys(),
    )
    label = None
    for name in sorted(others, key=lambda name: not _NAME.fullmatch(name)):
        cells = [str(cell) for cell in columns[name]]
        are_names = len(set(cells)) == len(cells) and any(as_number(cell) is None for cell in cells)
        is_misspelt = difflib.get_close_matches(name.lower(), map(str.lower, unset), cutoff=0.7)
        if label or not (_NAME.fullmatch(name) or (are_names and not is_misspelt)):
            raise InputError(
                f"the model has no parameter '{name}'. {suggest(name, parameters)} Beside a file, "
                "label names the column that names the rows, and ignore lists those to leave out."
            )
        label = name
    return label
