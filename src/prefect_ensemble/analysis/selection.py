"""Choosing a store's outputs, and its members by their numbers, parameters and status."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.ranges import parse_ranges
from prefect_ensemble.io.wording import spell_value
from prefect_ensemble.model.values import distinct
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.reader import Mask, MemberProgress, read_member_progress
from prefect_ensemble.store.status import STATUS_NAMES, read_status
from prefect_ensemble.study.members import Draws, Members
from prefect_ensemble.study.observations.matched import Positions
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study

_MOST_CASES = 6
"""A column of cases with more values than this is taken for a sample, and not for scenarios."""
_STATUS_NAMES = np.array(STATUS_NAMES, object)


def numeric_outputs(catalog: Catalog) -> list[str]:
    """List the outputs that hold real numbers, apart from the lengths of other outputs."""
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
    return read_member_progress(place, catalog, rows, status[rows])


def read_column(place: Place, catalog: Catalog, name: str) -> NDArray[Any]:
    """Read each member's value of a parameter that a user named, or its status."""
    if name == "status":
        return _STATUS_NAMES.take(read_status(place, catalog))
    known = [each for each, at in catalog.columns.items() if len(catalog.arrays[at].dims) == 1]
    if name not in known:
        hint = suggest(name, [*known, "status"])
        raise InputError(f"'{name}' does not vary between members. {hint}")
    return catalog.arrays[catalog.columns[name]].read(place)


def scenario_parameters(study: Study, members: Members, most: int) -> list[str]:
    """Choose the parameters that tell a study's scenarios apart, so that there are at most `most`.

    Those with the fewest values come first. A parameter that was drawn at random is none of them.
    """
    drawn = {"replicate", *(study.sample.ranges if study.sample else ())}
    listed = study.sweep if isinstance(study.cases, Draws) else members.columns
    counts = {
        name: len(distinct(members.columns[name]))
        for name in listed
        if name not in drawn and members.columns[name].ndim == 1
    }
    chosen: list[str] = []
    for name in sorted(counts, key=counts.__getitem__):
        if 1 < counts[name] <= (most if name in study.sweep else _MOST_CASES):
            codes = _codes([members.columns[each] for each in (*chosen, name)])
            chosen += [name] * bool(codes.max() < most)
    return [name for name in listed if name in chosen]


def scenarios(
    place: Place, catalog: Catalog, members: Positions, by: Sequence[str]
) -> dict[tuple[Any, ...], Mask]:
    """Divide some members by their values of these parameters, in the order of those values."""
    if not (by and len(members)):
        return {(): np.ones(len(members), bool)}
    columns = [read_column(place, catalog, name)[members] for name in by]
    codes = _codes(columns)
    firsts = np.unique(codes, return_index=True)[1]
    values = zip(*(column[firsts].tolist() for column in columns), strict=True)
    return {each: codes == code for code, each in enumerate(values)}


def scenario_names(by: Sequence[str], values: Collection[tuple[Any, ...]]) -> list[str]:
    """Name scenarios as in `demand = 1.4`, with more digits if the usual ones look alike."""
    for spell in (spell_value, str):
        pairs = (zip(by, each, strict=True) for each in values)
        names = [", ".join(f"{name} = {spell(value)}" for name, value in each) for each in pairs]
        if len(set(names)) == len(names):
            break
    return names


def _codes(columns: list[NDArray[Any]]) -> Positions:
    """Number the distinct rows of some columns from 0, in rising order."""
    codes = np.zeros(len(columns[0]), np.intp)
    for column in columns:
        own = np.unique(
            column.astype(str) if column.dtype == object else column, return_inverse=True
        )[1]
        codes = np.unique(codes * (own.max() + 1) + own, return_inverse=True)[1]
    return codes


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
    """Convert a value to the type of a column. The command line gives every value as text."""
    if column.dtype.kind == "O" and isinstance(value, int | float | None):
        return json.dumps(value)  # as it is stored among values of mixed types
    if column.dtype.kind == "O" or not isinstance(value, str):
        return value
    if column.dtype.kind == "b":
        return {"true": True, "false": False}.get(value.lower())
    try:
        return column.dtype.type(value)
    except (ValueError, OverflowError):
        return None
