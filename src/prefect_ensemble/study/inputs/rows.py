"""The rows of a table: choosing some, and finding what tells apart those that share a time."""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.tables.cells import has_leading_zero, is_date
from prefect_ensemble.io.tables.table import Table
from prefect_ensemble.io.wording import as_yaml
from prefect_ensemble.study.inputs.labels import LabelIndex, label_key

ROW_KIND = "__kind"
"""A coordinate along time, where times repeat. It holds the `RowKind` of each row."""


@dataclass(frozen=True)
class RowKind:
    """The cell, or else the file, that sets a row apart from others with the same time."""

    label: str
    column: str | None = None
    """Both are spelled as a study must spell them. With no column, the label is a file's name."""

    def __str__(self) -> str:
        return f"{self.column}: {self.label}"


def row_labels(table: Table, column: int) -> NDArray[Any]:
    text = table.text(column)
    if table.holds_numbers(column) and not any(map(has_leading_zero, set(text))):
        with contextlib.suppress(InputError):
            return table.numbers(column)
    return text


def select_rows(table: Table, chosen: Mapping[int, Any]) -> Table:
    """Keep the rows that have one of the chosen labels in each of these columns."""
    for column, choice in chosen.items():
        # As text too, or one blank or odd cell would decide how the others are matched.
        codes, texts = pd.factorize(table.text(column))
        labels = row_labels(table.take(np.unique(codes, return_index=True)[1]), column)
        keys = np.array([label_key(label) for label in labels], object)
        wanted = [label_key(each) for each in np.atleast_1d(np.array(choice, object))]
        LabelIndex(table.names[column] or str(column + 1), pd.unique(keys)).find_all(
            each for each in wanted if each not in texts
        )
        table = table.take((np.isin(keys, wanted) | np.isin(texts, wanted))[codes])
    return table


def melted(table: Table, name: str) -> Table:
    """Reshape a table with a column for each date to have a row for each. Others are unchanged."""
    dates = [at for at, header in enumerate(table.names) if is_date(header)]
    if len(dates) < 2 or table.find(name) is not None:
        return table
    rows = np.repeat(np.arange(len(table.lines)), len(dates))
    others = [at for at in range(len(table.names)) if at not in dates]
    days = np.tile(np.array([table.names[at] for at in dates], table.cells.dtype), len(table.lines))
    cells = np.column_stack([table.cells[:, others][rows], days, table.cells[:, dates].ravel()])
    names = [*(table.names[at] for at in others), "date", name]
    return replace(table, names=names, cells=cells, lines=table.lines[rows], every_row=cells)


def kinds_of_rows(
    table: Table, places: NDArray[Any], used: Collection[int]
) -> NDArray[np.object_] | None:
    """Give each row's kind, by the column that best tells apart rows with equal `places`.

    Returns None if no rows share a place, or no column tells them apart.
    """
    shared = pd.Index(places).duplicated(keep=False)
    if not shared.any():
        return None
    groups, best, most = pd.factorize(places[shared])[0], None, 0
    for column in (at for at in range(len(table.names)) if at not in used):
        cells = pd.Series(table.text(column)[shared])
        counts = cells.groupby(groups).nunique()
        if table.holds_numbers(column):
            # A code or a depth comes again and again. Another measurement does not.
            recurs = 2 * cells.nunique() <= len(cells) or (
                len(counts) == 1 and cells.str.isdecimal().all()
            )
            if not recurs or (counts > 1).mean() < 0.5:
                continue
        if (told := int((counts - 1).sum())) > most:
            best, most = column, told
    if best is None:
        return None
    codes, texts = pd.factorize(table.text(best))
    kinds = np.array([RowKind(as_yaml(text), table.key(best)) for text in texts], object)
    return np.asarray(kinds[codes])


def refuse_pooling(array: xr.DataArray, rows: NDArray[np.intp]) -> None:
    """Refuse rows that share a time and are of two kinds, such as two stations.

    Rows of one kind are taken as repeats of one measurement.
    """
    if ROW_KIND not in array.coords:
        return
    frame = pd.DataFrame({key: array[key].to_numpy()[rows] for key in ("time", ROW_KIND)})
    if array.ndim == 1 and not any(kind.column for kind in frame[ROW_KIND]):
        # Yearly files often both hold the new year's first day.
        frame = frame.assign(value=array.to_numpy()[rows]).drop_duplicates(["time", "value"])
    frame = frame.drop_duplicates(["time", ROW_KIND])
    again = frame[frame.duplicated("time", keep=False)]
    if len(again):
        first, second = again[again["time"] == again["time"].iloc[0]][ROW_KIND].iloc[:2]
        raise InputError(
            f"rows that share a time would be pooled. {advice_for_rows(first, second)}"
        )


def advice_for_rows(first: RowKind, second: RowKind, may_repeat: bool = True) -> str:
    """Say what tells apart two rows that share a time, and how to choose between them."""
    column, label = first.column, first.label
    if column is None:
        return (
            f"They are in {label} and {second.label}. Narrow the pattern, or join the files into "
            "one."
        )
    finer = f" If it is a part of the time, say which, as in time: {{date: A, hour: {column}}}."
    pooled = f" If they are repeats of one measurement, add ignore: [{column}]."
    is_number = label.strip('"').isdecimal()
    name = column if column.startswith('"') else f"'{column}'"
    return (
        f"The column {name} tells them apart ({first}; {second}). Pick one, as in "
        f"select: {{{first}}}.{finer * is_number}{pooled * may_repeat}"
    )
