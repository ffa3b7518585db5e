"""A table of cases: a row for each member, and a column for each parameter."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.tables.cells import SPELLINGS, split_units
from prefect_ensemble.io.tables.options import Purpose
from prefect_ensemble.io.tables.reader import read_table
from prefect_ensemble.io.tables.table import Table
from prefect_ensemble.model.values import accepts_missing
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.study.section import under


def read_cases(
    path: Path, parameters: Mapping[str, Variable], most_rows: int
) -> dict[str, NDArray[Any]]:
    """A column of uncast values for each parameter that the table names."""
    with under(path.name):
        as_text = [name for name, variable in parameters.items() if variable.type is str]
        table = read_table(path, Purpose(parameters, as_text), most_rows=most_rows)
        columns: dict[str, NDArray[Any]] = {}
        for column, header in enumerate(table.names):
            if not header and _is_filler(table, column):
                continue
            name = _parameter_named(header, column, parameters)
            if name in columns:
                raise InputError(f"two columns give '{name}'. Remove one.")
            columns[name] = _case_values(table, column, parameters[name])
        if not columns:
            raise InputError("there is no header. Add a row with the names of the parameters.")
        return columns


def _is_filler(table: Table, column: int) -> bool:
    """Whether a column is empty, or holds the row numbers that pandas and R write."""
    cells = table.cells[:, column].tolist()
    return not any(cells) or (column == 0 and all(cell.isdecimal() for cell in cells))


def _parameter_named(header: str, column: int, parameters: Collection[str]) -> str:
    if not header:
        raise InputError(f"column {column + 1} has no name. Head it with a parameter's name.")
    for simplify in SPELLINGS:
        found = [name for name in parameters if simplify(name) == simplify(header)]
        if len(found) > 1:
            raise InputError(f"the column '{header}' could be {' or '.join(found)}. Write one.")
        if found:
            return found[0]
    raise InputError(
        f"the column '{header}' is not a parameter of the model. "
        f"{suggest(split_units(header)[0], parameters)}"
    )


def _case_values(table: Table, column: int, variable: Variable) -> NDArray[Any]:
    missing = table.cells[:, column] == ""
    if variable.type in (int, float) or (variable.type is None and table.holds_numbers(column)):
        values = table.numbers(column)
        if not accepts_missing(variable):
            missing = np.isnan(values)
    else:
        values = table.text(column)
    if missing.any():
        raise InputError(f"{table.place(int(missing.argmax()), column)} has no value. Give one.")
    return values
