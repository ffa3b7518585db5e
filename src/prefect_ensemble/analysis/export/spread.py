"""Writing an ensemble's quantiles and exceedance probabilities, in place of its members."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import dask
import pandas as pd
import xarray as xr

from prefect_ensemble.analysis.export.netcdf.engines import choose_engine
from prefect_ensemble.analysis.export.source import CONVENTIONS
from prefect_ensemble.analysis.export.tables import CSV_OPTIONS, write_parquet
from prefect_ensemble.analysis.export.variables import export_attributes
from prefect_ensemble.analysis.spread import STATISTICS, Spread
from prefect_ensemble.errors import InputError, import_extra
from prefect_ensemble.io.spreadsheets import escape_formulas


class SpreadWriter:
    def __init__(
        self, spread: Spread, format: str, engine: str | None, consolidated: bool, source: bool
    ) -> None:
        self._format, self._consolidated = format, consolidated
        attributes = export_attributes(spread.place, spread.catalog, source)
        attributes |= {} if format in ("CSV", "PARQUET") else CONVENTIONS
        self._dataset = spread.dataset().assign_attrs(attributes)
        if format.startswith("NETCDF"):
            self._engine: Any = choose_engine(format, engine).name
        elif format == "PARQUET":
            import_extra("pyarrow.parquet", "parquet", "Writing Parquet")
        shapes = {self._dataset[f"{name}_count"].dims for name in spread.variables}
        if format in ("CSV", "PARQUET") and len(shapes) > 1:
            raise InputError(
                "These outputs have different dimensions, so they make no one table. Choose some "
                "with --variables."
            )

    def write(self, path: Path, workers: object) -> None:
        """Write the statistics in this process, a part at a time."""
        dataset, format = self._dataset, self._format
        with dask.config.set(scheduler="synchronous"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata|The data type")
            if format.startswith("ZARR"):
                dataset.to_zarr(path, zarr_format=int(format[-1]), consolidated=self._consolidated)
            elif format.startswith("NETCDF"):
                dataset.to_netcdf(path, format=format, engine=self._engine)  # type: ignore[call-overload]
            elif format == "CSV":
                for number, frame in enumerate(_frames(dataset)):
                    safe = _with_text(frame, escape_formulas).rename(columns=escape_formulas)
                    safe.to_csv(path, mode="a", header=not number, **CSV_OPTIONS)
            else:
                write_parquet(path, map(_as_arrow, _frames(dataset)), dataset.attrs)


def _frames(dataset: xr.Dataset) -> Iterator[pd.DataFrame]:
    """Yield tables with a row for each group and point, and columns like flow_quantile_0.5."""
    kinds = STATISTICS.values()
    dims = [dim for dim in dataset[next(iter(dataset))].dims if dim not in kinds]
    dataset = dataset.assign_coords({d: range(dataset.sizes[d]) for d in dims if d not in dataset})
    dataset = dataset.unify_chunks()
    edges = [itertools.accumulate(dataset.chunks[dim], initial=0) for dim in dims]
    for spans in itertools.product(*map(itertools.pairwise, edges)):
        part = dataset.isel(
            {d: slice(*span) for d, span in zip(dims, spans, strict=True)}
        ).compute()
        columns = {}
        for name, array in part.items():
            if level := next((dim for dim in array.dims if dim in kinds), None):
                for label in array[level].to_numpy().tolist():
                    columns[f"{name}_{label:.15g}"] = array.sel({level: label}).to_numpy().ravel()
            else:
                columns[str(name)] = array.to_numpy().ravel()
        labels = [part[dim].to_numpy() for dim in dims]
        index = pd.MultiIndex.from_product(labels, names=dims) if dims else None
        yield _with_text(pd.DataFrame(columns, index).reset_index(drop=not dims), _as_text)


def _as_text(cell: Any) -> str:
    """Write a date as text, since no table has a type for the dates of other calendars."""
    return str(cell.isoformat() if hasattr(cell, "isoformat") else cell)


def _with_text(frame: pd.DataFrame, spell: Callable[[Any], str]) -> pd.DataFrame:
    texts = {str(name): column for name, column in frame.items() if column.dtype.kind == "O"}
    return frame.assign(**{name: c.map(spell, na_action="ignore") for name, c in texts.items()})


def _as_arrow(frame: pd.DataFrame) -> Any:
    import pyarrow

    return pyarrow.Table.from_pandas(frame, preserve_index=False)
