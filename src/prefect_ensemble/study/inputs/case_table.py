"""A table of cases: a row for each member, and a column for each parameter."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.missing import ValueTally
from prefect_ensemble.io.tables.cells import (
    SPELLINGS,
    has_leading_zero,
    is_missing,
    is_number,
    split_units,
)
from prefect_ensemble.io.tables.options import TableFormat, TableHints
from prefect_ensemble.io.tables.reader import read_table, whole_source
from prefect_ensemble.io.tables.table import Table
from prefect_ensemble.model.values import accepts_missing
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.study.section import Section, under


class CasesFile(Section, TableFormat):
    """A table with a row for each member and a column for each parameter.

    Where no other key is needed, `cases` takes the file's path alone.
    """

    file: Path = Field(description="The table: text, Parquet or a workbook.")
    label: str | None = Field(
        default=None,
        coerce_numbers_to_str=True,
        description="The column that names the rows, which becomes a coordinate of the results. By "
        "default it is the one column that is no parameter.",
    )


def read_case_table(
    path: Path, spec: CasesFile, parameters: Mapping[str, Variable], most_rows: int
) -> tuple[dict[str, Any], str | None]:
    """Read a table's columns by name, and give the name of the one that `label` chooses.

    The values of parameters are not yet cast, and all other columns are text.
    """
    with under(path.name):
        as_text = [name for name, variable in parameters.items() if _takes_text(variable)]
        table = read_table(whole_source(path, spec), TableHints(parameters, as_text), most_rows)
        labelling = None if spec.label is None else table.column(spec.label)
        columns, label = {}, None
        for column, header in enumerate(table.names):
            if not header and column != labelling and _is_filler(table, column):
                continue
            if not header and (column or not any(table.names)) and column != labelling:
                raise InputError(
                    f"column {column + 1} has no name. Head it with a parameter's name, name all "
                    "with columns, or list it under ignore."
                )
            parameter = None if column == labelling else _parameter_named(header, parameters)
            # pandas and R leave the column of the rows' names without a header.
            name = parameter or split_units(header)[0] or "name"
            if name in columns or (not parameter and name in parameters):
                raise InputError(f"two columns give '{name}'. Remove or rename one.")
            label = name if column == labelling else label
            columns[name] = (
                _case_values(table, column, parameters[name]) if parameter else table.text(column)
            )
        return columns, label


def _takes_text(variable: Variable) -> bool:
    return variable.type is str or isinstance(variable.default, str)


def _is_filler(table: Table, column: int) -> bool:
    """Whether a column is empty, or holds the row numbers that pandas and R write."""
    cells = table.cells[:, column].tolist()
    return not any(cells) or (column == 0 and all(cell.isdecimal() for cell in cells))


def _parameter_named(header: str, parameters: Collection[str]) -> str | None:
    for simplify in SPELLINGS:
        found = [name for name in parameters if simplify(name) == simplify(header)]
        if len(found) > 1:
            raise InputError(f"the column '{header}' could be {' or '.join(found)}. Write one.")
        if found:
            return found[0]
    return None


def _case_values(table: Table, column: int, variable: Variable) -> NDArray[Any]:
    values: NDArray[Any] = table.text(column)
    missing = values == ""
    is_open = variable.type is None
    is_none = np.isin(values, ["None", "none", "null"]) & (variable.default is None)
    # A word such as auto may stand among numbers. O.1 is a slip, and 007 a name.
    is_word = np.array([is_open and cell.isalpha() and not is_missing(cell) for cell in values])
    rest = table.take(~is_none & ~is_word)
    cells = rest.cells[:, column].tolist()
    if _takes_text(variable) or (is_word | is_none).any():
        are_numbers = all(is_number(cell) and not has_leading_zero(cell) for cell in cells)
    else:
        are_numbers = rest.holds_numbers(column)
    if cells and (variable.type in (int, float) or (is_open and are_numbers)):
        numbers = rest.values(column)
        if not table.form.trusts_numbers:
            ValueTally().add(numbers).refuse_undeclared_marks(table.names[column], measured=False)
        missing[~is_none & ~is_word] = np.isnan(numbers) & (not accepts_missing(variable))
        if len(numbers) == len(values):
            values = numbers
        else:
            values[~is_none & ~is_word] = numbers.tolist()
    if is_none.any():
        values[is_none] = None
    if missing.any():
        raise InputError(f"{table.place(int(missing.argmax()), column)} has no value. Give one.")
    return values
