"""Opening a validation set for one output: reading, checking and counting what matches."""

import hashlib
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.missing import ValueTally
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.inputs.files import find_files, missing_marks, open_array
from prefect_ensemble.study.inputs.own_reader import offering_a_reader
from prefect_ensemble.study.inputs.reading import Reading, origin_of
from prefect_ensemble.study.inputs.rows import refuse_pooling
from prefect_ensemble.study.inputs.spec import Wanted
from prefect_ensemble.study.inputs.table import LISTED
from prefect_ensemble.study.inputs.times import tolerance_of
from prefect_ensemble.study.observations.errors import ErrorModel
from prefect_ensemble.study.observations.matched import (
    Observations,
    ObservedLabels,
    ObservedValues,
    Positions,
)
from prefect_ensemble.study.observations.matching import (
    Axes,
    Pairs,
    clock_of_time,
    compared_at,
    match_dimension,
    match_times,
    spell_label,
    time_slack,
    with_dims_of,
)
from prefect_ensemble.study.observations.own_labels import match_own_labels
from prefect_ensemble.study.observations.sections import LOG_NSE, ValidationSet
from prefect_ensemble.study.observations.sites import by_site
from prefect_ensemble.study.section import under

MAX_VALUES_IN_MEMORY = 2**19


def open_observations(
    spec: ValidationSet, variable: str, folder: Path, axes: Axes, scale_column: str | None = None
) -> Observations:
    """Read a set's observations of one output, and match them to it.

    A set is refused if it has no value in common with the output, or one that its error forbids.
    """
    column, time_clock = spec.compare[variable], clock_of_time(axes)
    calendar = time_clock.calendar if time_clock and time_clock.origin else None
    wanted = Wanted(
        column,
        calendar,
        axes.labels,
        axes.parameters.keys() - axes.labels.keys(),
        float,
        bool(time_clock and time_clock.is_daily),
        [*spec.compare.values(), scale_column or column],
    )
    with under(spec.file):
        named = spec.model_copy(update={"variable": column})
        array, beside = open_array(named, find_files(spec, folder), wanted, folder), None
        if scale_column:
            named = spec.model_copy(update={"variable": scale_column})
            with under("error"):
                if not isinstance(spec.data, xr.Dataset | None):
                    raise InputError(f"data holds no '{scale_column}'. Give a Dataset with both.")
                beside = open_array(named, find_files(spec, folder), wanted, folder)

    def at_site(site: dict[str, int]) -> Observations:
        scales = beside if beside is None else beside.isel(site, missing_dims="ignore", drop=True)
        return _matched(spec, variable, axes, array.isel(site, drop=True), scales)

    labels = {str(dim): array[dim].to_numpy() for dim in array.dims if dim in wanted.selectors}
    return by_site(labels, axes.parameters, at_site, spec.file)


def _matched(
    spec: ValidationSet, variable: str, axes: Axes, array: xr.DataArray, beside: xr.DataArray | None
) -> Observations:
    """Match one site's observations, and the scales that lie `beside` them, to an output."""
    clock, column, time_clock = axes.clock, spec.compare[variable], clock_of_time(axes)
    with under(spec.file):
        with offering_a_reader(spec):
            array = with_dims_of(array, variable, axes)
        places, own_labels = _match_places(array, spec, axes, time_clock)
        if "time" in array.dims and "time" not in places:
            row_dim = "time"
            saved = range(clock.steps, clock.steps + 1) if axes.steps is None else axes.steps
            if axes.ends is not None and not len(saved := saved[: len(axes.ends)]):
                raise InputError(
                    f"the clock stops within the first interval of '{variable}', so there is no "
                    "whole one to compare. Let it run on, or compare a statistic with at: end."
                )
            rows = match_times(array["time"], spec, clock, saved, axes.ends)
            steps = np.asarray(saved if axes.ends is None else axes.ends)[rows.simulated]
            _refuse_finer(array, spec, axes, np.setdiff1d(rows.sought, rows.observed))
        else:
            row_dim, steps = "__row", np.zeros(1, np.intp)
            array, rows = array.expand_dims(row_dim), Pairs(steps, steps, steps)
        pairs = {row_dim: rows, **places}
        if "time" in pairs:
            refuse_pooling(array, pairs["time"].observed)
        values = array.variable.isel({dim: each.observed for dim, each in pairs.items()})
        source = ObservedValues(values, tuple(pairs), missing_marks(array, spec))
        present, content, tally = _scan(source, len(steps), values.size // len(steps))
        if not spec.trusts_numbers:
            _refuse_undeclared_marks(tally, array, source, column)
        kept = np.flatnonzero(present)
        if not kept.size:
            raise InputError(
                f"every value of '{column}' at the labels of '{variable}' is missing. "
                "Check the window and the clock."
            )
    if values.size <= MAX_VALUES_IN_MEMORY:
        source = ObservedValues(source.read(kept))
    else:
        source = ObservedValues(values.isel({row_dim: kept}), source.dims, source.missing)
    with under(spec.file):
        scales = None
        if beside is not None:
            taken = {dim: each.observed for dim, each in pairs.items()}
            taken[row_dim] = taken[row_dim][kept]
            scales = _scales(with_dims_of(beside, variable, axes), array, taken)
            content.update(_scan(scales, len(kept), values.size // len(steps))[1].digest())
        if LOG_NSE in spec.metrics and tally.span and tally.span[0] <= 0:
            raise InputError(
                f"log_nse needs observations above 0, and one is {tally.span[0]:g}. List it under "
                "missing, or write a metric of your own that adds a small amount."
            )
        if spec.error:
            _check_errors(spec.error, source, scales, len(kept), values.size // len(steps))
    positions = tuple(each.simulated for each in places.values())
    for each in (steps[kept], *positions):
        content.update(each.astype("<i8").tobytes())
    for along in own_labels.values():
        content.update(np.append(*along).astype("<f8").tobytes())
    matched = _count(array, {dim: each.observed for dim, each in pairs.items()})
    sought = _count(array, {dim: each.sought for dim, each in pairs.items()})
    missing, first, last = matched - int(present.sum()), None, None
    if "time" in pairs:
        ends = array["time"].to_numpy()[pairs["time"].observed[[0, -1]]]
        first, last = map(spell_label, ends)
    origin = origin_of(column, array.attrs)
    used = int(present.sum()) if LISTED in array.coords or "time" in places else len(kept)
    return Observations(
        source,
        rows.simulated[kept],
        steps[kept],
        positions,
        present[kept],
        missing=missing,
        unmatched=sought - matched,
        units=array.attrs.get("units"),
        places=tuple(array[dim].to_numpy()[each.observed] for dim, each in places.items()),
        scales=scales,
        own_labels=own_labels,
        digest=content.hexdigest(),
        reading=Reading(str(spec.file or ""), origin, used, first, last, missing, tally.span),
    )


def _match_places(
    array: xr.DataArray, spec: ValidationSet, axes: Axes, time_clock: Clock | None
) -> tuple[dict[str, Pairs], dict[str, ObservedLabels]]:
    places, own_labels = dict[str, Pairs](), dict[str, ObservedLabels]()
    for dim in axes.labels:
        if dim in axes.own:
            its_clock = time_clock if dim == "time" else None
            met, rows, own_labels[dim] = match_own_labels(
                array[dim], spec, its_clock, axes.own[dim]
            )
            places[dim] = Pairs(met, np.arange(len(met)), rows)
        else:
            places[dim] = match_dimension(array, dim, spec, axes, time_clock)
    return places, own_labels


def _scales(
    scales: xr.DataArray, observed: xr.DataArray, taken: dict[str, Positions]
) -> ObservedValues:
    """Take the scales of the errors, which have the same labels as the observations."""
    values = scales.variable.set_dims(dict(observed.sizes)) if "__row" in taken else scales.variable
    source = ObservedValues(values.isel(taken), tuple(taken))
    is_small = math.prod(map(len, taken.values())) <= MAX_VALUES_IN_MEMORY
    return ObservedValues(source.read(slice(None))) if is_small else source


def _check_errors(
    error: ErrorModel, source: ObservedValues, scales: ObservedValues | None, rows: int, points: int
) -> None:
    stride = max(MAX_VALUES_IN_MEMORY // points, 1)
    for first in range(0, rows, stride):
        some = slice(first, first + stride)
        error.check(source.read(some), scales.read(some) if scales else None)


def _refuse_undeclared_marks(
    tally: ValueTally, array: xr.DataArray, source: ObservedValues, column: str
) -> None:
    if tally.undeclared_marks() and array.size <= MAX_VALUES_IN_MEMORY:
        # Rows that are not compared also show what is usual.
        whole = ObservedValues(array.variable, tuple(map(str, array.dims)), source.missing)
        tally = replace(ValueTally().add(whole.read(slice(None))), suspects=tally.suspects)
    tally.refuse_undeclared_marks(column)


def _count(array: xr.DataArray, positions: dict[str, Positions]) -> int:
    """Count the values at these positions. Scattered points fill only part of their grid."""
    if LISTED in array.coords:
        return int(array[LISTED].variable.isel(positions, missing_dims="ignore").sum())
    return math.prod(map(len, positions.values()))


def _refuse_finer(array: xr.DataArray, spec: ValidationSet, axes: Axes, spare: Positions) -> None:
    """Refuse observations that lie inside the intervals of a statistic.

    Of daily values, those of each month's first day would otherwise pass for the month's statistic.
    """
    if axes.steps is None or axes.ends is None or not spare.size:
        return
    clock, times = axes.clock, array["time"]
    low, high = np.sort(clock.positions(np.array([axes.steps[0], axes.ends[-1]])))
    positions = compared_at(times, spec, clock, axes.steps, axes.ends)[0][spare]
    slack = time_slack(times, clock, np.array([low, high])) + tolerance_of(spec, clock)
    inside = spare[(low + slack < positions) & (positions < high - slack)]
    if not inside.size:
        return
    dims = "time", *(str(dim) for dim in array.dims if dim != "time")
    source = ObservedValues(array.variable.isel(time=inside), dims, missing_marks(array, spec))
    if (held := inside[_scan(source, len(inside), array[{"time": 0}].size)[0] > 0]).size:
        raise InputError(
            f"the output is a statistic of each interval, but the observation at "
            f"{spell_label(times.to_numpy()[held[0]])} lies inside one. Give one value for each "
            "interval, labelled with its start, or compare an output that has no reduce."
        )


def _scan(
    source: ObservedValues, rows: int, points: int
) -> "tuple[Positions, hashlib._Hash, ValueTally]":
    """Count the values in each row, hash the rows that have any, and tally them."""
    counts, content, tally = [], hashlib.sha256(), ValueTally()
    stride = max(MAX_VALUES_IN_MEMORY // points, 1)
    for first in range(0, rows, stride):
        values = source.read(slice(first, first + stride))
        tally.add(values)
        counts.append((~np.isnan(values)).sum(axis=1))
        content.update(values[counts[-1] > 0].astype("<f8").tobytes())
    return np.concatenate(counts), content, tally
