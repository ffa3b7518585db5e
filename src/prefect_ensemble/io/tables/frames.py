"""A pandas DataFrame as a table, so that every rule for tables holds for it."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.missing import MissingMarks
from prefect_ensemble.io.tables.limits import require_size
from prefect_ensemble.io.tables.source import TableSource
from prefect_ensemble.io.tables.table import Table


def table_of_frame(frame: pd.DataFrame, source: TableSource) -> tuple[Table, list[int]]:
    """Return the table, and those of its columns that come from an index of dates.

    The index follows the frame's own columns, which so keep their numbers. It is left out where it
    only counts the rows.
    """
    if frame.empty:
        raise InputError("the reader returned a table with no values. Mend it, or check the file.")
    names = [_heading(name) for name in frame.columns]
    columns: list[Any] = [column for _, column in frame.items()]
    dates = []
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        if isinstance(level, pd.DatetimeIndex | pd.PeriodIndex):
            dates.append(len(names))
        elif level.name is None and level.dtype.kind in "iu":
            continue
        name = "time" if level.name is None else _heading(level.name)
        names.append("" if name in names else name)
        columns.append(level)
    require_size(len(frame), len(names))
    cells = np.stack([_cells(column) for column in columns], axis=1)
    rows = np.arange(1, len(frame) + 1)
    table = Table(names, cells, rows, ",", source, MissingMarks(source.form.missing_numbers), cells)
    return table.without_unwanted(), dates


def _heading(name: object) -> str:
    return " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name)


def _cells(column: Any) -> NDArray[Any]:
    values = pd.Series(column)
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.start_time
    # Through doubles, whose text is read back to the same bits.
    plain = values.to_numpy(float if values.dtype.kind == "f" else object, na_value=np.nan)
    cells: NDArray[Any] = np.strings.strip(plain.astype(np.dtypes.StringDType()))
    cells[values.isna().to_numpy()] = ""
    return cells
