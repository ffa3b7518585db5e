"""Choosing a store's outputs, and its members by their numbers, parameters and status."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.ranges import parse_ranges
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.reader import MemberProgress, read_reach
from prefect_ensemble.store.status import STATUS_NAMES, read_status
from prefect_ensemble.study.section import under

_STATUS_NAMES = np.array(STATUS_NAMES, object)


def numeric_outputs(catalog: Catalog) -> list[str]:
    """Those that hold real numbers, apart from the lengths of others."""
    arrays = (catalog.arrays[name] for name in catalog.outputs if name not in catalog.usual_sizes)
    return [array.name for array in arrays if array.dtype.kind in "biuf" and all(array.shape)]


def choose_members(
    place: Place, catalog: Catalog, members: str | Iterable[int] | None, where: Mapping[str, Any]
) -> MemberProgress:
    status = read_status(place, catalog)
    with under("members"):
        everyone = [f"0-{catalog.members - 1}"]
        wanted = parse_ranges(everyone if members is None else members, catalog.members)
    for name, given in where.items():
        values = list(given) if isinstance(given, list | tuple | set | np.ndarray) else [given]
        with under("where"):
            column = (
                _STATUS_NAMES[status] if name == "status" else read_column(place, catalog, name)
            )
        wanted &= _matching(name, column, values)
    rows = np.flatnonzero(wanted)
    if not len(rows):
        raise InputError("No member meets the selection. Widen it.")
    return read_reach(place, catalog, rows, status[rows])


def read_column(place: Place, catalog: Catalog, name: str) -> NDArray[Any]:
    """Each member's value of a parameter that a user named, or its status."""
    if name == "status":
        return _STATUS_NAMES.take(read_status(place, catalog))
    known = [each for each, at in catalog.columns.items() if len(catalog.arrays[at].dims) == 1]
    if name not in known:
        hint = suggest(name, [*known, "status"])
        raise InputError(f"'{name}' does not vary between members. {hint}")
    return catalog.arrays[catalog.columns[name]].read(place)


def _matching(name: str, column: NDArray[Any], values: list[Any]) -> NDArray[np.bool_]:
    found = np.zeros(len(column), bool)
    for value in values:
        same = column == _as_in(column, value)
        if not same.any() and not (name == "status" and value in STATUS_NAMES):
            known = map(str, np.unique(column)[:21].tolist())
            listed = suggest("", STATUS_NAMES if name == "status" else known)
            raise InputError(f"where: no member has {name} = {value}. {listed}")
        found |= same
    return found


def _as_in(column: NDArray[Any], value: Any) -> Any:
    """The command line gives every value as text."""
    if column.dtype.kind == "O" or not isinstance(value, str):
        return value
    if column.dtype.kind == "b":
        return {"true": True, "false": False}.get(value.lower())
    try:
        return column.dtype.type(value)
    except (ValueError, OverflowError):
        return None
