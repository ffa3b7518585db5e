"""Reading the files that a program wrote."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from prefect_ensemble.errors import InputError, import_extra, suggest
from prefect_ensemble.io.tables.cells import is_missing, is_number
from prefect_ensemble.io.tables.numbers import decimal_mark
from prefect_ensemble.io.tables.options import Purpose, TableFormat
from prefect_ensemble.io.tables.reader import read_table
from prefect_ensemble.io.tables.table import Table
from prefect_ensemble.model.netcdf_lock import NETCDF_LOCK

if TYPE_CHECKING:
    import xarray as xr

# Without a space before them, brackets are more often a subscript or an argument: x[1], f(x).
_WITH_UNITS = re.compile(r"(?P<name>.*\S) +(\[(?P<square>.+)\]|\((?P<round>.+)\))")
_TRAILING_REMARK = re.compile(r'^([^"#\n]*[^"#\s])[ \t]*#[^"\n]*$', re.MULTILINE)

ResultOptions = str | Mapping[str, Any] | None
"""The column that labels a file's rows; or that as `index`, beside the options of a table."""


class ResultFormat(TableFormat, extra="forbid"):
    index: str | None = None

    @classmethod
    def of(cls, given: ResultOptions) -> "ResultFormat":
        try:
            return cls.model_validate(given if isinstance(given, Mapping) else {"index": given})
        except ValidationError as error:
            fault = error.errors()[0]
            key = str(fault["loc"][0])
            remedy = (
                f"{fault['msg']}." if key in cls.model_fields else suggest(key, cls.model_fields)
            )
            raise InputError(f"results: '{key}' cannot be {fault['input']!r}. {remedy}") from None


def read_results(folder: Path, files: Mapping[str, ResultOptions]) -> "xr.Dataset":
    import xarray as xr

    datasets = []
    for name, options in files.items():
        try:
            datasets.append(_read(folder / name, ResultFormat.of(options)))
        except (OSError, ValueError) as error:
            raise ValueError(f"The result {name} cannot be read: {error}") from None
    try:
        return xr.merge(datasets, compat="equals", join="exact")
    except ValueError as error:
        raise ValueError(f"{' and '.join(files)} use one name for two things: {error}") from None


def _read(path: Path, form: ResultFormat) -> "xr.Dataset":
    import xarray as xr

    with path.open("rb") as file:
        signature = file.read(4)
    if signature == b"\x89HDF":
        import_extra("netCDF4", "netcdf", "A NetCDF 4 result")
    elif signature not in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
        return _read_table(path, form)
    with NETCDF_LOCK:
        # Times stay numbers beside their units, which is how the store keeps them too.
        return xr.load_dataset(path, decode_times=False, decode_timedelta=False)


def _read_table(path: Path, form: ResultFormat) -> "xr.Dataset":
    import xarray as xr

    table = read_table(path, Purpose(strict=True, rewrite=_without_trailing_remarks), form)
    if not any(table.names):
        raise ValueError("it starts with numbers. Put a row with the columns' names above.")
    columns, column = {}, form.index
    for at, heading in enumerate(table.names):
        name, units = _name_and_units(heading)
        if name in columns:
            raise ValueError(f"it has two columns called '{name}'. Rename one.")
        if name:
            columns[name] = _column(table, at), {"units": units} if units else {}
    if column is None and len(table.lines) == 1:
        return xr.Dataset({name: ((), v[0], attrs) for name, (v, attrs) in columns.items()})
    dim = f"{path.stem}_row" if column is None else _name_and_units(column)[0]
    if column is not None and dim not in columns:
        raise ValueError(f"it has no column '{column}'. {suggest(column, columns)}")
    return xr.Dataset({name: (dim, *content) for name, content in columns.items()})


def _without_trailing_remarks(text: str) -> str:
    return _TRAILING_REMARK.sub(r"\1", text) if "#" in text else text


def _name_and_units(heading: str) -> tuple[str, str | None]:
    found = _WITH_UNITS.fullmatch(heading)
    return (found["name"], found["square"] or found["round"]) if found else (heading, None)


def _column(table: Table, column: int) -> NDArray[Any]:
    """Numbers become floats, as a program may print 0 for one member and 0.5 for the next."""
    cells = table.cells[:, column].tolist()
    # Programs do not group thousands, so 1.234 is never in doubt.
    commas = table.separator == ";" and any("," in cell for cell in cells)
    decimal = table.form.decimal or decimal_mark(cells) or ("," if commas else ".")
    try:
        return table.numbers(column, decimal).astype(float)
    except InputError:
        words = [cell for cell in cells if not is_missing(cell) and not is_number(cell)]
        # Fortran prints stars for a number that is too wide.
        if len(words) < sum(map(is_number, cells)) or any(set(word) == {"*"} for word in words):
            raise
    return np.array(cells)
