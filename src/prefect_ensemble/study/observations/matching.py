"""Opening a validation set, and matching its times and places to those of an output, by label."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.dates import spell_date
from prefect_ensemble.io.missing import Tally
from prefect_ensemble.study.clock import Clock, ClockSpec, Steps
from prefect_ensemble.study.inputs.files import find_files, matching, missing_marks, open_array
from prefect_ensemble.study.inputs.gridded import decode_times
from prefect_ensemble.study.inputs.labels import label_key
from prefect_ensemble.study.inputs.reading import Reading, origin_of
from prefect_ensemble.study.inputs.rows import refuse_pooling
from prefect_ensemble.study.inputs.spec import Wanted
from prefect_ensemble.study.inputs.table import LISTED
from prefect_ensemble.study.inputs.times import (
    label_positions,
    nearest_within,
    shift_offset,
    tolerance_of,
)
from prefect_ensemble.study.observations.errors import ErrorModel
from prefect_ensemble.study.observations.matched import Observations, Positions, Source
from prefect_ensemble.study.observations.sections import LOG_NSE, ValidationSet
from prefect_ensemble.study.section import under

MAX_VALUES_IN_MEMORY = 2**19


@dataclass(frozen=True)
class Axes:
    """Where the values of an output lie."""

    clock: Clock
    steps: Steps | None
    """Those of its snapshots, or None if it is saved at the end."""
    labels: dict[str, NDArray[Any] | int | None]
    """For each of its own dimensions: labels, or else a length, or None until the model has run."""
    time_attributes: Mapping[str, Any]
    """Those of the index `time`, where a model that has no clock returns times of its own."""
    ends: Steps | None = None
    """For a statistic, where each interval ends. `steps` are then the starts."""


class _Pairs(NamedTuple):
    """Positions with equal labels along one dimension, and those that were looked for."""

    observed: Positions
    simulated: Positions
    sought: Positions


def open_observations(
    spec: ValidationSet, variable: str, folder: Path, axes: Axes, scale_column: str | None = None
) -> Observations:
    """Refuses a set that has no value in common with the output, or one that its error forbids."""
    clock, column = axes.clock, spec.compare[variable]
    timer = _clock_of_time(axes)
    calendar = timer.calendar if timer and timer.origin else None
    wanted = Wanted(
        column,
        calendar,
        axes.labels,
        (),
        float,
        bool(timer and timer.is_daily),
        [*spec.compare.values(), scale_column or column],
    )
    with under(spec.file):
        named = spec.model_copy(update={"variable": column})
        array = _with_dims_of(open_array(named, find_files(spec, folder), wanted), variable, axes)
        places = {dim: _match(array, dim, spec, axes, timer) for dim in axes.labels}
        if "time" in array.dims and "time" not in places:
            row_dim = "time"
            saved = range(clock.steps, clock.steps + 1) if axes.steps is None else axes.steps
            rows = _match_times(array["time"], spec, clock, saved)
            steps = np.asarray(saved if axes.ends is None else axes.ends)[rows.simulated]
            _refuse_finer(array, spec, axes, np.setdiff1d(rows.sought, rows.observed))
        else:
            row_dim, steps = "__row", np.zeros(1, np.intp)
            array, rows = array.expand_dims(row_dim), _Pairs(steps, steps, steps)
        pairs = {row_dim: rows, **places}
        if "time" in pairs:
            refuse_pooling(array, pairs["time"].observed)
        values = array.variable.isel({dim: each.observed for dim, each in pairs.items()})
        source = Source(values, tuple(pairs), missing_marks(array, spec))
        present, content, tally = _scan(source, len(steps), values.size // len(steps))
        if not spec.trusts_numbers:
            _refuse_strays(tally, array, source, column)
        kept = np.flatnonzero(present)
        if not kept.size:
            raise InputError(
                f"every value of '{column}' at the labels of '{variable}' is missing. "
                "Check the window and the clock."
            )
    if values.size <= MAX_VALUES_IN_MEMORY:
        source = Source(source.read(kept))
    else:
        source = Source(values.isel({row_dim: kept}), source.dims, source.missing)
    with under(spec.file):
        scales = None
        if scale_column:
            named = spec.model_copy(update={"variable": scale_column})
            with under("error"):
                if not isinstance(spec.data, xr.Dataset | None):
                    raise InputError(f"data holds no '{scale_column}'. Give a Dataset with both.")
                beside = open_array(named, find_files(spec, folder), wanted)
            taken = {dim: each.observed for dim, each in pairs.items()}
            taken[row_dim] = taken[row_dim][kept]
            scales = _scales(_with_dims_of(beside, variable, axes), array, taken)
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
    matched = _count(array, {dim: each.observed for dim, each in pairs.items()})
    sought = _count(array, {dim: each.sought for dim, each in pairs.items()})
    missing, first, last = matched - int(present.sum()), None, None
    if "time" in pairs:
        ends = array["time"].to_numpy()[pairs["time"].observed[[0, -1]]]
        first, last = map(_spell, ends)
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
        digest=content.hexdigest(),
        reading=Reading(str(spec.file or ""), origin, used, first, last, missing, tally.span),
    )


def _scales(scales: xr.DataArray, observed: xr.DataArray, taken: dict[str, Positions]) -> Source:
    """From the same file as the observations, and so with the same labels."""
    values = scales.variable.set_dims(dict(observed.sizes)) if "__row" in taken else scales.variable
    source = Source(values.isel(taken), tuple(taken))
    is_small = math.prod(map(len, taken.values())) <= MAX_VALUES_IN_MEMORY
    return Source(source.read(slice(None))) if is_small else source


def _check_errors(
    error: ErrorModel, source: Source, scales: Source | None, rows: int, points: int
) -> None:
    stride = max(MAX_VALUES_IN_MEMORY // points, 1)
    for first in range(0, rows, stride):
        some = slice(first, first + stride)
        error.check(source.read(some), scales.read(some) if scales else None)


def _refuse_strays(tally: Tally, array: xr.DataArray, source: Source, column: str) -> None:
    if tally.strays() and array.size <= MAX_VALUES_IN_MEMORY:
        # Rows that are not compared also show what is usual.
        whole = Source(array.variable, tuple(map(str, array.dims)), source.missing)
        tally = replace(Tally().add(whole.read(slice(None))), suspects=tally.suspects)
    tally.refuse_strays(column)


def _count(array: xr.DataArray, positions: dict[str, Positions]) -> int:
    """A table of scattered points fills only part of the grid that they span."""
    if LISTED in array.coords:
        return int(array[LISTED].variable.isel(positions, missing_dims="ignore").sum())
    return math.prod(map(len, positions.values()))


def _clock_of_time(axes: Axes) -> Clock | None:
    """The study's, or one made of the times that the model returns. None until those are known."""
    if axes.clock.spec is not None or "time" not in axes.labels:
        return axes.clock
    if not isinstance(labels := axes.labels["time"], np.ndarray):
        return None
    attributes = dict(axes.time_attributes)
    indexed = xr.DataArray(labels, {"time": ("time", labels, attributes)}, ["time"])
    times: Any = decode_times(indexed, ())["time"].to_numpy()
    with under("the times that the model returns"):
        if times.dtype.kind in "iuf":
            return Clock(ClockSpec(values=times, unit=attributes.get("units")))
        return Clock(ClockSpec(values=times, calendar=getattr(times[0], "calendar", None)))


def _with_dims_of(array: xr.DataArray, variable: str, axes: Axes) -> xr.DataArray:
    if array.dtype.kind not in "biuf":
        raise InputError(f"'{array.name}' does not hold real numbers. Compare another variable.")
    for dim in array.dims:
        name = matching(dim, axes.labels) or dim
        if name not in array.dims:
            array = array.drop_vars([name], errors="ignore").rename({dim: name})
    needed = [*(["time"] if axes.steps is not None else []), *axes.labels]
    extra = [dim for dim in array.dims if dim not in (*needed, "time")]
    if not set(needed) <= set(array.dims) or any(array.sizes[dim] > 1 for dim in extra):
        raise InputError(
            f"the observations have the dimensions ({', '.join(map(str, array.dims))}), but "
            f"'{variable}' has ({', '.join(needed)}). Make them agree with time, rename or select; "
            "or save an output that has the dimensions of the observations."
        )
    return array.squeeze(extra, drop=True)


def _match_times(times: xr.DataArray, spec: ValidationSet, clock: Clock, saved: Steps) -> _Pairs:
    positions, labels = label_positions(times, clock), clock.positions(saved)
    with under("window"):
        start, stop = (
            default if end is None else clock.position_of(end)
            for end, default in ((spec.window.start, -np.inf), (spec.window.stop, np.inf))
        )
    slack = _slack(times, clock, labels)
    rows = np.flatnonzero(~((positions < start - slack) | (positions > stop + slack)))
    shifted = positions[rows] + shift_offset(spec.shift, clock)
    found = nearest_within(shifted, labels, slack + tolerance_of(spec, clock))
    if (found < 0).all():
        within = "" if len(rows) == len(positions) else " within the window"
        first, last = clock.describe(saved[0]), clock.describe(saved[-1])
        raise InputError(
            f"no time{within} is one at which the output is saved. The observations run from "
            f"{_span(times.to_numpy())}, and the output from {first} to {last}. "
            "Change window, shift or tolerance, the clock, or how often the output is saved."
        )
    return _pairs(rows, found)


def _refuse_finer(array: xr.DataArray, spec: ValidationSet, axes: Axes, spare: Positions) -> None:
    """Of daily values, those of each month's first day would pass for the month's statistic."""
    if axes.steps is None or axes.ends is None or not spare.size:
        return
    clock, times = axes.clock, array["time"]
    low, high = np.sort(clock.positions(np.array([axes.steps[0], axes.ends[-1]])))
    positions = label_positions(times, clock)[spare] + shift_offset(spec.shift, clock)
    slack = _slack(times, clock, np.array([low, high])) + tolerance_of(spec, clock)
    inside = spare[(low + slack < positions) & (positions < high - slack)]
    if not inside.size:
        return
    dims = "time", *(str(dim) for dim in array.dims if dim != "time")
    source = Source(array.variable.isel(time=inside), dims, missing_marks(array, spec))
    if (held := inside[_scan(source, len(inside), array[{"time": 0}].size)[0] > 0]).size:
        raise InputError(
            f"the output is a statistic of each interval, but the observation at "
            f"{_spell(times.to_numpy()[held[0]])} lies inside one. Give one value for each "
            "interval, labelled with its start, or compare an output that has no reduce."
        )


def _match(
    array: xr.DataArray, dim: str, spec: ValidationSet, axes: Axes, timer: Clock | None
) -> _Pairs:
    if dim == "time" and timer:
        return _match_times(array[dim], spec, timer, range(timer.steps + 1))
    rows, ours = np.arange(array.sizes[dim]), axes.labels[dim]
    if ours is None:
        return _pairs(rows, rows)
    labels, theirs = np.arange(ours) if isinstance(ours, int) else ours, array[dim].to_numpy()
    if dim not in array.coords:
        if len(rows) != len(labels):
            raise InputError(
                f"'{dim}' has no labels and {len(rows):,} values, where the output has "
                f"{len(labels):,}. Give it labels."
            )
        return _pairs(rows, rows)
    if labels.dtype.kind in "iuf" and theirs.dtype.kind in "iuf":
        slack = max(_rounding(each.dtype, labels) for each in (theirs, labels))
        found = nearest_within(theirs.astype(float), labels.astype(float), slack)
    else:
        known = {label_key(label): position for position, label in enumerate(labels)}
        found = np.array([known.get(label_key(label), -1) for label in theirs])
    if (found < 0).all():
        raise InputError(
            f"no label of '{dim}' is one of the output's. Those of the observations run from "
            f"{_span(theirs)}, and the output's from {_span(labels)}. Put them on one grid."
        )
    return _pairs(rows, found)


def _pairs(rows: Positions, found: Positions) -> _Pairs:
    """In the output's order, so that the order of the file counts for nothing."""
    order = np.argsort(found, kind="stable")[np.count_nonzero(found < 0) :]
    return _Pairs(rows[order], found[order], rows)


def _slack(times: xr.DataArray, clock: Clock, labels: NDArray[Any]) -> float:
    """Dates stored as fractions of a day miss the second slightly."""
    return 0.5 if clock.origin else _rounding(times.dtype, labels)


def _rounding(dtype: np.dtype[Any], labels: NDArray[Any]) -> float:
    """How far a number of this type may lie from the label that it stands for."""
    spacing = np.diff(np.unique(labels)).min() if len(np.unique(labels)) > 1 else 1.0
    precision = float(np.finfo(dtype if dtype.kind == "f" else float).eps)
    return float(min(max(1e-6 * spacing, 2 * precision * np.abs(labels).max()), spacing / 4))


def _scan(source: Source, rows: int, points: int) -> "tuple[Positions, hashlib._Hash, Tally]":
    """How many values each row has, a hash of the rows that have any, and their tally."""
    counts, content, tally = [], hashlib.sha256(), Tally()
    stride = max(MAX_VALUES_IN_MEMORY // points, 1)
    for first in range(0, rows, stride):
        values = source.read(slice(first, first + stride))
        tally.add(values)
        counts.append((~np.isnan(values)).sum(axis=1))
        content.update(values[counts[-1] > 0].astype("<f8").tobytes())
    return np.concatenate(counts), content, tally


def _span(labels: NDArray[Any]) -> str:
    if not labels.size:
        return "nowhere"
    return " to ".join(map(_spell, labels[[0, -1]]))


def _spell(label: Any) -> str:
    return spell_date(label) if isinstance(label, np.datetime64) else label_key(label)
