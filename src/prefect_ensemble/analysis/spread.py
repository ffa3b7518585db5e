"""Quantiles over members, and their share above thresholds, from every member of a store."""

import functools
import math
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from prefect_ensemble.analysis.predictions import (
    INCLUDES_ERROR,
    MemberErrors,
    recorded_error,
    stored_errors,
)
from prefect_ensemble.analysis.selection import choose_members, numeric_outputs, read_column
from prefect_ensemble.errors import InputError
from prefect_ensemble.io.numbers import as_number
from prefect_ensemble.model.values import distinct
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.reader import MemberProgress, OutputReader
from prefect_ensemble.store.results import open_place
from prefect_ensemble.study.observations.matched import Floats
from prefect_ensemble.study.section import under

if TYPE_CHECKING:
    import xarray as xr

VALUES_AT_ONCE = 2**22
"""Of all the members of a group, at as many points as that allows."""
MOST_GROUPS = 1000
STATISTICS = {"quantile": "quantile", "exceedance": "threshold"}
"""The ending of each array's name, and the dimension of its levels."""

Levels = str | float | Iterable[float | str] | None


class Spread:
    """A checked request. Members that have no value at a point are left out there, and counted."""

    def __init__(
        self,
        place: Place,
        variables: Sequence[str] = (),
        *,
        quantiles: Levels = None,
        exceeds: Levels = None,
        by: str | None = None,
        members: str | Iterable[int] | None = None,
        where: Mapping[str, Any] | None = None,
        with_error: bool = False,
    ) -> None:
        catalog = read_catalog(place)
        self.place, self.catalog, self._by = place, catalog, by
        self._levels = {
            "quantile": _numbers("quantiles", quantiles),
            "exceedance": _numbers("exceeds", exceeds),
        }
        if wrong := [each for each in self._levels["quantile"] if not 0 <= each <= 1]:
            raise InputError(f"quantiles lie from 0 to 1, not at {wrong[0]:g}. Write 0.95 for 95%.")
        self.variables = list(variables) or numeric_outputs(catalog)
        if with_error and not variables:
            known = [name for name in self.variables if recorded_error(catalog, name)]
            self.variables = known or self.variables
        if not self.variables or (exceeds is not None and not variables and self.variables[1:]):
            raise InputError("Name the output of real numbers that is meant, with --variables.")
        self._outputs = [OutputReader.of_numbers(place, catalog, name) for name in self.variables]
        for dim in (d for each in self._outputs for d in each.sizes if d in catalog.outputs):
            raise InputError(
                f"Members have their own labels for '{dim}', so their values cannot be pooled. "
                "Choose other outputs with --variables."
            )
        self.with_error = with_error
        self._errors = {n: stored_errors(place, catalog, n) for n in self.variables if with_error}
        chosen = choose_members(place, catalog, members, where or {})
        reach = chosen[chosen.has_results]
        self.members, self.pooled, self.finished = len(chosen), len(reach), int(reach.has_end.sum())
        if not self.pooled:
            raise InputError("None of these members has results. Run the study first.")
        self._groups: dict[Any, MemberProgress] = {None: reach}
        if by:
            with under("by"):
                column = read_column(place, catalog, by)[reach.members]
                if len(values := distinct(column)) > MOST_GROUPS:
                    raise InputError(f"'{by}' has over {MOST_GROUPS:,} values. Name a scenario.")
            self._groups = {value: reach[column == value] for value in values}

    @property
    def thresholds(self) -> list[float]:
        return self._levels["exceedance"]

    def dataset(self) -> "xr.Dataset":
        """Lazy. Compute it with Dask's synchronous scheduler, so that one part is held at once."""
        import xarray as xr

        results = open_place(self.place, grid=False, mask=False, chunks=None)
        by, arrays = self._by or "__group", {}
        coords: dict[str, Any] = {STATISTICS[k]: v for k, v in self._levels.items() if v}
        for output in self._outputs:
            dims, table, first = output.array.dims[1:], self._table(output), 1
            for dim in {by, *STATISTICS.values()}.intersection(dims):
                raise InputError(f"'{output.name}' has a dimension '{dim}' of its own. Rename it.")
            coords |= {dim: results[dim].variable for dim in dims if dim in results.coords}
            units = {k: v for k, v in output.array.attributes.items() if k in ("units", "calendar")}
            for kind, levels in self._levels.items():
                if levels:
                    values, first = table[:, first : first + len(levels)], first + len(levels)
                    attributes = {INCLUDES_ERROR: "yes" if self.with_error else "no"}
                    attributes |= units if kind == "quantile" else {}
                    arrays[f"{output.name}_{kind}"] = (
                        (by, STATISTICS[kind], *dims),
                        values,
                        attributes,
                    )
            arrays[f"{output.name}_count"] = (by, *dims), table[:, 0].astype(np.int32), {}
        dataset = xr.Dataset(arrays, coords).drop_encoding()
        return dataset.assign_coords({by: list(self._groups)}) if self._by else dataset.squeeze(by)

    def _table(self, output: OutputReader) -> Any:
        """Compute the statistics: by group, then the count and each level, then other axes."""
        import dask.array

        groups = list(self._groups.values())
        rows = 1 + sum(map(len, self._levels.values()))
        room, tile = max(VALUES_AT_ONCE // max(rows, *map(len, groups)), 1), list[int]()
        for size in reversed(output.array.shape[1:]):
            tile.insert(0, max(min(size, room // math.prod(tile)), 1))
        shape = len(groups), rows, *output.array.shape[1:]
        return dask.array.map_blocks(
            functools.partial(
                _part, output, self._errors.get(output.name), groups, *self._levels.values()
            ),
            chunks=dask.array.core.normalize_chunks((1, rows, *tile), shape),
            meta=np.empty((0,) * len(shape)),
            name=f"spread-{output.name}-{uuid.uuid4().hex}",
        )


@np.errstate(invalid="ignore")
def _part(
    output: OutputReader,
    errors: MemberErrors | None,
    groups: list[MemberProgress],
    shares: list[float],
    thresholds: list[float],
    block_info: Any = None,
) -> Floats:
    (group, _), _, *spans = block_info[None]["array-location"]
    values = output.floats(groups[group], *(range(*span) for span in spans))
    values = errors.add(values, groups[group].members) if errors else values
    count = np.count_nonzero(~np.isnan(values), axis=0)
    above = [np.count_nonzero(values > each, axis=0) / count for each in thresholds]
    return np.array([count, *quantiles(values, shares), *above], float)[None]


@np.errstate(invalid="ignore")
def quantiles(values: Floats, shares: Sequence[float]) -> Floats:
    """Along the first axis, leaving out NaN. NumPy's own loops in Python over the other axes."""
    ordered = np.sort(values, axis=0)
    last = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=0) - 1, 0)
    ranks = np.multiply.outer(shares, last)
    below = np.take_along_axis(ordered, np.floor(ranks).astype(int), axis=0)
    above = np.take_along_axis(ordered, np.ceil(ranks).astype(int), axis=0)
    return np.where(
        (above == below) | np.isinf(below), below, below + (above - below) * (ranks % 1)
    )


def _numbers(option: str, given: Levels) -> list[float]:
    if given is None:
        return []
    words = given.split(",") if isinstance(given, str) else np.atleast_1d(np.array(given)).tolist()
    numbers = [float(n) for n in map(as_number, words) if n is not None and math.isfinite(n)]
    if not words or len(numbers) < len(words):
        raise InputError(f"{option}: {given!r:.60} is unclear. Give numbers, as in 0.05,0.95.")
    return list(dict.fromkeys(numbers))
