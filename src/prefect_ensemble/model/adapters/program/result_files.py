"""Reading the files that a program wrote."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from prefect_ensemble.errors import InputError, import_extra, suggest
from prefect_ensemble.io.missing import MissingMarks, ValueTally
from prefect_ensemble.io.tables.cells import is_missing, is_number
from prefect_ensemble.io.tables.numbers import decimal_mark
from prefect_ensemble.io.tables.options import TableFormat, TableHints
from prefect_ensemble.io.tables.reader import read_table, whole_source
from prefect_ensemble.io.tables.source import TableSource
from prefect_ensemble.io.tables.table import Table
from prefect_ensemble.model.adapters.results import Result, split
from prefect_ensemble.model.netcdf_lock import NETCDF_LOCK
from prefect_ensemble.model.user_functions import Reader
from prefect_ensemble.model.variables import Variable

# Without a space before them, brackets are more often a subscript or an argument: x[1], f(x).
_WITH_UNITS = re.compile(r"(?P<name>.*\S) +(\[(?P<square>.+)\]|\((?P<round>.+)\))")
_TRAILING_REMARK = re.compile(r'^([^"#\n]*[^"#\s,;])[ \t]*#[^"\n]*$', re.MULTILINE)

_HUGE = 1e20

_Described = tuple[tuple[str, ...], NDArray[Any], dict[str, str]]
"""Dimensions, values and attributes."""

ResultOptions = str | Reader | Mapping[str, Any] | None
"""The column that labels a file's rows, or a function that reads it. A mapping has those as `index`
or `reader`, beside the options of a table."""


class ResultFormat(TableFormat, extra="forbid"):
    index: str | None = None
    reader: Reader | None = None

    @classmethod
    def of(cls, given: ResultOptions) -> "ResultFormat":
        if not isinstance(given, Mapping):
            given = {"reader" if callable(given) else "index": given}
        if given.get("reader") and (unused := given.keys() - {"reader", "missing"}):
            raise InputError(f"results: '{min(unused)}' has no effect beside a reader. Remove it.")
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            fault = error.errors()[0]
            key = str(fault["loc"][0])
            remedy = (
                f"{fault['msg']}." if key in cls.model_fields else suggest(key, cls.model_fields)
            )
            raise InputError(f"results: '{key}' cannot be {fault['input']!r}. {remedy}") from None


def read_results(
    folder: Path, files: Mapping[str, ResultFormat], names: Sequence[str] = ()
) -> dict[str, Result]:
    """Read every result. `names` are for the values of a lone reader, if they come without any."""
    results: dict[str, Result] = {}
    origins: dict[str, str] = {}
    for file, form in files.items():
        if form.reader:
            found = _from_reader(form.reader, folder / file, names if len(files) == 1 else ())
        else:
            found = read_file(folder / file, form)
        for name, result in found.items():
            with _blaming(file):
                values = _without_marks(name, result.value, form)
            if name in results and not _is_same(results[name].value, values):
                raise ValueError(
                    f"{origins[name]} and {file} use one name for two things: '{name}'. Rename one."
                )
            results[name], origins[name] = result._replace(value=values), file
    return results


def read_file(path: Path, form: ResultFormat) -> dict[str, Result]:
    """Read a table, JSON or NetCDF."""
    with _blaming(path.name):
        return _read(path, form)


@contextlib.contextmanager
def _blaming(file: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise ValueError(f"The result {file} cannot be read: {error}") from None


def _from_reader(reader: Reader, path: Path, names: Sequence[str]) -> dict[str, Result]:
    """Read results with the user's function, whose own error fails the member.

    It may return nothing, if it only checks the file.
    """
    returned = reader(path)
    if returned is None:
        return {}
    found = split(returned, names)
    if names or isinstance(returned, Mapping) or found.keys() != {"result"}:
        return found
    return {re.sub(r"\W", "_", path.stem): found["result"]}


def _is_same(first: Any, second: Any) -> bool:
    first, second = np.asarray(first), np.asarray(second)
    return np.array_equal(first, second, equal_nan=first.dtype.kind == second.dtype.kind == "f")


def _without_marks(name: str, value: Any, form: ResultFormat) -> Any:
    """Put NaN for the declared marks of missing values, and refuse an undeclared one like 1e30."""
    if form.trusts_numbers or not isinstance(value, int | float | list | np.ndarray | np.number):
        return value
    values = np.asanyarray(value)
    if values.dtype.kind not in "iuf":
        return value
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.result_type(values, np.float32)), np.nan)
    # Single precision is often printed, or widened, with all its digits.
    with np.errstate(over="ignore"):
        narrowed = np.array(form.missing_numbers, np.float32)
    values = MissingMarks((*form.missing_numbers, *narrowed[np.isfinite(narrowed)])).apply(values)
    tally = ValueTally().add(values.ravel())
    usual = max(abs(tally.low), abs(tally.high)) if tally.low <= tally.high else _HUGE
    for mark in sorted(each for each in tally.suspects if abs(each) >= max(5 * usual, _HUGE)):
        raise ValueError(
            f"'{name}' holds {mark:g}, which often marks a missing value. If it does, give the "
            f"file the option 'missing': [{mark!r}]; if it is real, 'missing': []."
        )
    return values


def _read(path: Path, form: ResultFormat) -> dict[str, Result]:
    with path.open("rb") as file:
        signature = file.read(4)
    if signature == b"\x89HDF":
        import_extra("netCDF4", "netcdf", "A NetCDF 4 result")
    elif signature not in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
        source = whole_source(path, form)
        is_json = source.format == "JSON" or (source.format == "text" and path.suffix == ".json")
        return _read_json(source, form) if is_json else _read_table(source, form)
    import xarray as xr

    with NETCDF_LOCK:
        # Times stay numbers beside their units, which is how the store keeps them too.
        dataset = xr.load_dataset(path, decode_times=False, decode_timedelta=False)
    for name, array in list(dataset.data_vars.items()) if not form.trusts_numbers else ():
        values = MissingMarks.of_variable(array.attrs, array.encoding, is_netcdf=True).apply(
            array.values
        )
        dataset[name] = array.copy(data=MissingMarks(form.missing_numbers).apply(values))
    return split(dataset, ())


def _read_json(source: TableSource, form: ResultFormat) -> dict[str, Result]:
    with source.lines() as (lines, _):
        try:
            document = json.loads("".join(lines))
            values = dict(_flattened("", document))
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"it is JSON, but broken ({error}).") from None
    arrays = {
        name or source.path.stem: _json_array(name, each, form) for name, each in values.items()
    }
    lengths = {len(each) for each in arrays.values() if each.ndim}
    rows = form.index or f"{source.path.stem}_row"
    if form.index:
        if form.index not in arrays or arrays[form.index].ndim != 1:
            raise ValueError(f"it has no list '{form.index}'. {suggest(form.index, arrays)}")
        lengths = {len(arrays[form.index])}
    variables: dict[str, _Described] = {}
    for name, array in arrays.items():
        dims = [f"{name}_dim_{axis}" for axis in range(array.ndim)]
        shares_rows = array.ndim and lengths == {len(array)}
        variables[name] = (rows, *dims[1:]) if shares_rows else tuple(dims), array, {}
    return _as_results(variables)


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Nested names are joined with _, and a list of records becomes a list for each name."""
    if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
        keys = dict.fromkeys(key for record in value for key in record)
        value = {key: [record.get(key) for record in value] for key in keys}
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _flattened(f"{name}_{key}" if name else key, each)
    else:
        yield name, value


def _json_array(name: str, value: Any, form: ResultFormat) -> NDArray[Any]:
    cells = np.array(value, object)
    kinds = set(map(type, cells.flat))
    if kinds in ({str}, {bool}, {int}):
        return MissingMarks(form.missing_numbers).apply(np.array(value))
    if not kinds <= {int, float, type(None)}:
        raise ValueError(f"'{name}' mixes kinds of value, or lists of unequal length.")
    return MissingMarks(form.missing_numbers).apply(np.array(value, float))


def _read_table(source: TableSource, form: ResultFormat) -> dict[str, Result]:
    table = read_table(source, TableHints(strict=True, rewrite=_without_trailing_remarks))
    if not any(table.names):
        raise ValueError("it starts with numbers. Put a row of names above, or give columns.")
    columns, column = {}, form.index
    for at, heading in enumerate(table.names):
        name, units = _name_and_units(heading)
        if name in columns:
            raise ValueError(f"it has two columns called '{name}'. Rename one.")
        if name:
            columns[name] = _column(table, at), {"units": units} if units else {}
    if column is None and len(table.lines) == 1:
        return _as_results(
            {name: ((), v.reshape(()), attrs) for name, (v, attrs) in columns.items()}
        )
    dim = f"{source.path.stem}_row" if column is None else _name_and_units(column)[0]
    if column is not None and dim not in columns:
        raise ValueError(f"it has no column '{column}'. {suggest(column, columns)}")
    return _as_results({name: ((dim,), *content) for name, content in columns.items()})


def _as_results(variables: dict[str, _Described]) -> dict[str, Result]:
    """Put the indexes first. This avoids xarray, whose import takes each worker a second."""
    found = {
        name: Result(
            values, Variable("index" if dims == (name,) else "state", (dims,), attrs=attrs)
        )
        for name, (dims, values, attrs) in variables.items()
    }
    return dict(sorted(found.items(), key=lambda each: each[1].variable.kind != "index"))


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
        values = table.values(column, decimal).astype(float)
    except InputError:
        words = [cell for cell in cells if not is_missing(cell) and not is_number(cell)]
        # Fortran prints stars for a number that is too wide.
        if len(words) < sum(map(is_number, cells)) or any(set(word) == {"*"} for word in words):
            raise
        return np.array(cells)
    if not table.form.trusts_numbers:
        ValueTally().add(values).refuse_undeclared_marks(table.names[column], measured=False)
    return values
