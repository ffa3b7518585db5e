"""Export to CSV and Parquet: a row for each member, time and position.

Workers make the pieces of the table, and this process alone appends them, in order.
"""

import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from prefect_ensemble.analysis.export.source import (
    PIECE_BYTES,
    ExportPiece,
    ExportSource,
    ExportVariable,
    regions,
)
from prefect_ensemble.analysis.export.workers import Workers
from prefect_ensemble.errors import InputError, import_extra
from prefect_ensemble.io.dates import as_dates
from prefect_ensemble.io.spreadsheets import escape_formulas

CSV_OPTIONS: dict[str, Any] = {"index": False, "lineterminator": "\r\n"}
_CELL_BYTES = 32
_BOOKKEEPING = ("end_time", "error", "replicate", "status")


@dataclass(frozen=True)
class _Rows:
    """A run of the table's rows."""

    sizes: dict[str, int]
    unlabelled: dict[str, range]
    """The dimensions without a coordinate, whose columns count positions."""
    pieces: list[ExportPiece]
    names: list[str]

    def columns(self) -> dict[str, tuple[NDArray[Any], NDArray[np.bool_]]]:
        """Return each column's values, and a mask of those that are missing, by its name."""
        columns = {}
        for dim, positions in self.unlabelled.items():
            values = self._spread(np.asarray(positions), (dim,))
            columns[dim] = values, np.zeros(len(values), bool)
        for piece in self.pieces:
            values, valid = piece.read()
            dims, values = piece.field.dims, _decoded(piece.field, values, valid)
            columns[piece.field.name] = self._spread(values, dims), self._spread(~valid, dims)
        return {name: columns[name] for name in self.names}

    def _spread(self, values: NDArray[Any], dims: tuple[str, ...]) -> NDArray[Any]:
        ordered = values.transpose([dims.index(dim) for dim in self.sizes if dim in dims])
        shaped = ordered.reshape([size if dim in dims else 1 for dim, size in self.sizes.items()])
        return np.broadcast_to(shaped, tuple(self.sizes.values())).flatten()


class TableWriter:
    def __init__(self, source: ExportSource, is_parquet: bool, named: list[str]) -> None:
        if is_parquet:
            import_extra("pyarrow.parquet", "parquet", "Writing Parquet")
        self._is_parquet = is_parquet
        source = source.without_complex_numbers()
        data = [f for f in source.fields if not f.is_coordinate or f.array.name in named]
        self._sizes = {dim: source.sizes[dim] for dim in _dims_of_table(data)}
        labels = [
            field
            for field in source.fields
            if field not in data and _labels_rows(field, list(self._sizes))
        ]
        labels.sort(key=lambda field: (field.name in _BOOKKEEPING, field.name))
        # A score belongs to the member and is repeated, so it comes after the outputs.
        data.sort(key=lambda field: -len(field.dims))
        self.source = replace(source, fields=labels + data)

    def write(self, path: Path, workers: Workers) -> None:
        names = list(dict.fromkeys([*self._sizes, *(field.name for field in self.source.fields)]))
        if self._is_parquet:
            write_parquet(path, workers.map(_as_arrow, self._rows(names)), self.source.attributes)
            return
        with path.open("wb") as file:
            header = pd.DataFrame(columns=list(map(escape_formulas, names)))
            file.write(header.to_csv(**CSV_OPTIONS).encode())
            file.writelines(workers.map(_as_csv, self._rows(names)))

    def _rows(self, names: list[str]) -> list[_Rows]:
        source, shape = self.source, tuple(self._sizes.values())
        most = PIECE_BYTES // (_CELL_BYTES * len(names))
        # An axis is cut only once those before it are single, which keeps the rows in order.
        extent = [max(most // math.prod(shape[axis + 1 :]), 1) for axis in range(len(shape))]
        unlabelled = self._sizes.keys() - {field.name for field in source.fields}
        runs = []
        for region in regions(shape, extent):
            spans = dict(zip(self._sizes, region, strict=True))
            runs.append(
                _Rows(
                    {dim: span.stop - span.start for dim, span in spans.items()},
                    {dim: range(spans[dim].start, spans[dim].stop) for dim in unlabelled},
                    [source.piece(f, tuple(spans[dim] for dim in f.dims)) for f in source.fields],
                    names,
                )
            )
        return runs


def write_parquet(path: Path, tables: Iterator[Any], attributes: dict[str, Any]) -> None:
    from pyarrow import parquet

    first = next(tables)
    schema = first.schema.with_metadata({k: _as_text(v) for k, v in attributes.items()})
    with parquet.ParquetWriter(path, schema, compression="zstd") as file:
        for table in itertools.chain([first], tables):
            file.write_table(table)


def _dims_of_table(data: list[ExportVariable]) -> list[str]:
    widest = max(data, key=lambda field: len({"member", *field.dims}), default=None)
    dims = list(dict.fromkeys(["member", *(widest.dims if widest else ())]))
    for field in data:
        if len(set(field.dims)) < len(field.dims) or 0 in field.shape:
            raise InputError(
                f"'{field.name}' is empty or has a dimension twice, so it fits no table. "
                "Choose other variables, or export to Zarr."
            )
        if widest and not set(field.dims) <= set(dims):
            raise InputError(
                f"One table cannot hold both {widest.name} ({', '.join(widest.dims)}) and "
                f"{field.name} ({', '.join(field.dims)}). Choose the variables for each table, "
                f"as in --variables {widest.array.name}."
            )
    return dims


def _labels_rows(field: ExportVariable, dims: list[str]) -> bool:
    """Constants, and the long texts of errors, would only be repeated on every row."""
    if field.name in ("error", "end_time"):
        return dims == ["member"]
    is_padding = field.name.endswith("_length") and not field.is_always_written
    fits = len(set(field.dims) & set(dims)) == len(field.dims) > 0
    return fits and not is_padding


def _decoded(field: ExportVariable, values: NDArray[Any], valid: NDArray[np.bool_]) -> NDArray[Any]:
    """Dates as such; those of other calendars as text, since no table has a type for them."""
    if values.dtype.kind not in "iuf":
        return values
    dates = as_dates(np.where(valid, values, 0), field.array.attributes)
    if dates is None:
        return values.astype("f4") if values.dtype == np.float16 else values
    if dates.dtype.kind == "M":
        return dates
    return np.array([date.isoformat() for date in dates.flat], object).reshape(values.shape)


def _as_csv(rows: _Rows) -> bytes:
    cells = {}
    for name, (values, missing) in rows.columns().items():
        # Labels repeat from row to row, and making text is the slow part.
        codes, distinct = pd.factorize(
            values.view(f"u{values.itemsize}") if values.dtype.kind in "fM" else values
        )
        distinct = distinct.view(values.dtype)
        texts = (
            map(escape_formulas, distinct)
            if values.dtype.kind == "O"
            else (text.removesuffix(".000000") for text in distinct.astype(str).tolist())
        )
        cells[name] = np.array([*texts, ""], object)[np.where(missing, -1, codes)]
    table = pd.DataFrame(cells, dtype=object)
    return str(table.to_csv(header=False, **CSV_OPTIONS)).encode()


def _as_arrow(rows: _Rows) -> Any:
    import pyarrow as pa

    attributes = {piece.field.name: piece.field.array.attributes for piece in rows.pieces}
    arrays, fields = [], []
    for name, (values, missing) in rows.columns().items():
        kind = pa.string() if values.dtype.kind == "O" else pa.from_numpy_dtype(values.dtype)
        described = attributes.get(name, {})
        if " since " in str(described.get("units")) and values.dtype.kind in "OM":
            described = {key: value for key, value in described.items() if key != "units"}
        arrays.append(pa.array(values, kind, mask=missing))
        fields.append(pa.field(name, kind, metadata={k: _as_text(v) for k, v in described.items()}))
    return pa.table(arrays, schema=pa.schema(fields))


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
