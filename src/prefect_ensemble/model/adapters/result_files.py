"""Reading the files that a program wrote.

Tables are read strictly. The reader for people's tables passes over titles, units and totals, which
in a program's output could only be results or faults.
"""

import contextlib
import csv
import math
import re
from collections.abc import Mapping
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import import_extra, suggest
from prefect_ensemble.model.netcdf_lock import NETCDF_LOCK
from prefect_ensemble.model.values import parse_number

if TYPE_CHECKING:
    import xarray as xr

_DECIMAL_COMMA = re.compile(r"^([-+]?\d+),(\d+(?:[eE][-+]?\d+)?)$")
_MISSING = frozenset({"", "na", "n/a", "null", "none"})
# Without a space before them, brackets are more often a subscript or an argument: x[1], f(x).
_WITH_UNITS = re.compile(r"(?P<name>.*\S) +(\[(?P<square>.+)\]|\((?P<round>.+)\))")


def read_results(folder: Path, files: Mapping[str, str | None]) -> "xr.Dataset":
    """`files` gives, for each, the column that labels its rows."""
    import xarray as xr

    datasets = []
    for name, column in files.items():
        try:
            datasets.append(_read(folder / name, column))
        except (OSError, ValueError) as error:
            raise ValueError(f"The result {name} cannot be read: {error}") from None
    try:
        return xr.merge(datasets, compat="equals", join="exact")
    except ValueError as error:
        raise ValueError(f"{' and '.join(files)} use one name for two things: {error}") from None


def _read(path: Path, column: str | None) -> "xr.Dataset":
    import xarray as xr

    with path.open("rb") as file:
        signature = file.read(4)
    if signature == b"\x89HDF":
        import_extra("netCDF4", "netcdf", "A NetCDF 4 result")
    elif signature not in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
        return _read_table(path, column)
    with NETCDF_LOCK:
        # Times stay numbers beside their units, which is how the store keeps them too.
        return xr.load_dataset(path, decode_times=False, decode_timedelta=False)


def _read_table(path: Path, column: str | None) -> "xr.Dataset":
    import xarray as xr

    header, *rows = _rows(path)
    if not rows:
        raise ValueError("it has no rows below its header.")
    width = max((at + 1 for at, name in enumerate(header) if name), default=0)
    for number, row in enumerate(rows, 1):
        if any(row[len(header) :]):
            raise ValueError(
                "its rows have more cells than its header. Name every column; in R, write it with "
                "row.names = FALSE."
            )
        if len(row) < width:
            raise ValueError(
                f"row {number} has {len(row)} cells under {width} names. It may be cut short, "
                "two numbers may have run together, or a name may hold a space."
            )
    columns = {}
    for at, heading in filter(itemgetter(1), enumerate(header)):
        name, units = _name_and_units(heading)
        if name in columns:
            raise ValueError(f"it has two columns called '{name}'. Rename one.")
        columns[name] = _column(name, [row[at] for row in rows]), {"units": units} if units else {}
    if column is None and len(rows) == 1:
        return xr.Dataset({name: ((), v[0], attrs) for name, (v, attrs) in columns.items()})
    dim = f"{path.stem}_row" if column is None else _name_and_units(column)[0]
    if column is not None and dim not in columns:
        raise ValueError(f"it has no column '{column}'. {suggest(column, columns)}")
    return xr.Dataset({name: (dim, *content) for name, content in columns.items()})


def _rows(path: Path) -> list[list[str]]:
    """The header, and the rows below it."""
    lines: list[str] = []
    comment = ""
    for line in path.read_text(encoding="utf-8-sig", errors="replace").split("\n"):
        if line.lstrip().startswith("#"):
            comment = comment if lines else line.lstrip("# \t")
        elif line.strip(",; \t"):
            lines.append(line if '"' in line else line.partition("#")[0])
    if not lines:
        raise ValueError("it is empty.")
    separator = next((mark for mark in ",;\t" if mark in lines[0].strip()), " ")
    rows = _split(lines, separator)
    if separator == ";":
        rows = [[_DECIMAL_COMMA.sub(r"\1.\2", cell) for cell in row] for row in rows]
    if all(_number(cell) is not None for cell in rows[0]):
        rows = _split([comment], separator) + rows  # as numpy.savetxt writes a header
        if len(rows[0]) != len(rows[1]):
            raise ValueError("it starts with numbers. Put a row with the columns' names above.")
    return rows


def _split(lines: list[str], separator: str) -> list[list[str]]:
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    try:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in rows]
    except csv.Error as error:
        raise ValueError(f"it is no table ({error}).") from None


def _name_and_units(heading: str) -> tuple[str, str | None]:
    found = _WITH_UNITS.fullmatch(heading)
    return (found["name"], found["square"] or found["round"]) if found else (heading, None)


def _column(name: str, cells: list[str]) -> NDArray[Any]:
    """Numbers become floats, as a program may print 0 for one member and 0.5 for the next."""
    with contextlib.suppress(ValueError):
        return np.array(cells, object).astype(float)  # the usual case, many times faster
    numbers = list(map(_number, cells))
    words = [cell for cell, number in zip(cells, numbers, strict=True) if number is None]
    if not words:
        return np.array(numbers, float)
    # Fortran prints stars for a number that is too wide.
    overflows = [word for word in words if set(word) == {"*"}]
    if overflows or len(words) < sum(map(_is_known, numbers)):
        culprit = (overflows or words)[0]
        raise ValueError(
            f"row {cells.index(culprit) + 1} has {culprit!r:.60} for '{name}', which is no number."
        )
    return np.array(cells)


def _is_known(number: float | None) -> bool:
    return number is not None and not math.isnan(number)


def _number(cell: str) -> float | None:
    with contextlib.suppress(ValueError):
        return math.nan if cell.lower() in _MISSING else float(cell)
    with contextlib.suppress(ValueError):
        return float(parse_number(cell))
    return None
