"""Choosing the variables and members of an export."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.analysis.export.source import Field, Source
from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.store.catalog import (
    CATALOG_ATTRIBUTE,
    FORMAT_ATTRIBUTE,
    Catalog,
    root_attributes,
)
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.reader import OutputReader, Reach, read_reach
from prefect_ensemble.store.status import STATUS_NAMES, read_status

FORMAT_VERSION = 1
EXPORT_ATTRIBUTE = "prefect_ensemble_export_format"
# With these, a Zarr export would pass for a store that a run may continue.
_MARKS_OF_A_STORE = (CATALOG_ATTRIBUTE, FORMAT_ATTRIBUTE)


def choose_members(
    place: Place, catalog: Catalog, members: str | Iterable[int] | None, where: Mapping[str, Any]
) -> Reach:
    status = read_status(place, catalog)
    wanted = np.full(catalog.members, members is None)
    for first, last in () if members is None else _spans(members):
        if not 0 <= first <= last < catalog.members:
            raise InputError(
                f"members: the store has members 0 to {catalog.members - 1}, so "
                f"{first if first == last else f'{first}-{last}'} is not among them."
            )
        wanted[first : last + 1] = True
    for name, given in where.items():
        values = list(given) if isinstance(given, list | tuple | set | np.ndarray) else [given]
        wanted &= _matching(name, _column(place, catalog, name, status), values)
    rows = np.flatnonzero(wanted)
    if not len(rows):
        raise InputError("No member meets the selection. Widen it.")
    return read_reach(place, catalog, rows, status[rows])


def choose_variables(
    place: Place, catalog: Catalog, members: Reach, names: list[str] | None, mask: bool
) -> Source:
    """The named variables, with the coordinates that label them."""
    attributes = root_attributes(place) or {}
    labels = str(attributes.pop("coordinates", "")).split()
    coordinates = {
        name for name, array in catalog.arrays.items() if name in labels or array.dims == (name,)
    }
    fields = [_field(place, catalog, name, name in coordinates, members) for name in catalog.arrays]
    if names is not None:
        kept = _with_labels(catalog, names, coordinates)
        fields = [field for field in fields if field.name in kept]
        fields.sort(key=lambda field: names.index(field.name) if field.name in names else -1)
    if not mask:
        fields = [replace(field, has_gaps=False) for field in fields]
    attributes = {k: v for k, v in attributes.items() if k not in _MARKS_OF_A_STORE}
    return Source(place, fields, members, attributes | {EXPORT_ATTRIBUTE: FORMAT_VERSION})


def _with_labels(catalog: Catalog, names: list[str], coordinates: set[str]) -> set[str]:
    if not names:
        raise InputError("variables: the list is empty. Name some, or leave it out for all.")
    for name in names:
        if name not in catalog.arrays:
            known = catalog.arrays.keys() - coordinates
            raise InputError(f"variables: the store has no '{name}'. {suggest(name, known)}")
    dims = {"member", *(dim for name in names for dim in catalog.arrays[name].dims)}
    of_others = {
        lengths.name
        for name in catalog.outputs.keys() - set(names)
        for lengths in catalog.lengths_of(name)
    }
    fitting = {name for name in coordinates if dims.issuperset(catalog.arrays[name].dims)}
    return {*names, *(fitting - of_others)}


def _field(place: Place, catalog: Catalog, name: str, is_coordinate: bool, members: Reach) -> Field:
    array = catalog.arrays[name]
    axes = zip(array.dims, array.shape, strict=True)
    shape = tuple(len(members) if dim == "member" else size for dim, size in axes)
    if name in catalog.outputs:
        output = OutputReader(place, catalog, name)
        has_gaps = output.ends_early(members) or bool(output.lengths)
        return Field(name, array, shape, is_coordinate, True, output, has_gaps)
    is_always_written = name in (*catalog.labels, *catalog.index_digests, "end_time")
    has_gaps = name == "end_time" and not members.has_results.all()
    return Field(name, array, shape, is_coordinate, is_always_written, has_gaps=has_gaps)


def _spans(members: str | Iterable[int]) -> Iterable[tuple[int, int]]:
    parts = members.split(",") if isinstance(members, str) else members
    if not isinstance(parts, Iterable):
        parts = [parts]
    for part in parts:
        match = re.fullmatch(r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?", str(part))
        if not match:
            raise InputError(f"members: '{part}' is no member's number. Write as in 0-9,15.")
        yield int(match[1]), int(match[2] or match[1])


def _column(place: Place, catalog: Catalog, name: str, status: NDArray[Any]) -> NDArray[Any]:
    if name == "status":
        names: NDArray[Any] = np.array(STATUS_NAMES, object)[status]
        return names
    known = [each for each, at in catalog.columns.items() if len(catalog.arrays[at].dims) == 1]
    if name not in known:
        raise InputError(
            f"where: '{name}' does not vary between members. {suggest(name, [*known, 'status'])}"
        )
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
