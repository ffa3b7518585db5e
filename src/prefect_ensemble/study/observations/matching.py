"""Matching the times and places of observations to those of an output, by label."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.dates import spell_date
from prefect_ensemble.study.clock import Clock, ClockSpec, Steps
from prefect_ensemble.study.inputs.advice import TimeMismatch
from prefect_ensemble.study.inputs.axes import decode_times
from prefect_ensemble.study.inputs.files import matching
from prefect_ensemble.study.inputs.intervals import Intervals, follows_stamps, intervals_of
from prefect_ensemble.study.inputs.labels import label_key
from prefect_ensemble.study.inputs.times import (
    label_positions,
    nearest_within,
    precision_of,
    rounding_slack,
    shift_offset,
    tolerance_of,
)
from prefect_ensemble.study.observations.matched import Positions
from prefect_ensemble.study.observations.own_labels import UNIT_LABELS, LabelsOfMembers
from prefect_ensemble.study.observations.sections import ValidationSet
from prefect_ensemble.study.section import under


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
    """For a statistic, where each whole interval ends. `steps` are the starts of all."""
    own: Mapping[str, LabelsOfMembers] = field(default_factory=dict)
    """The dimensions whose labels differ between members. Their `labels` are None."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """The scalar parameters, by which observations may be labelled. Those that vary have None."""


class Pairs(NamedTuple):
    """Positions with equal labels along one dimension, and those that were looked for."""

    observed: Positions
    simulated: Positions
    sought: Positions


def clock_of_time(axes: Axes) -> Clock | None:
    """Give the clock by which observations are timed, or None until it is known.

    It is the study's, or else one that is made of the times that the model returns.
    """
    if axes.clock.spec is not None or "time" not in axes.labels:
        return axes.clock
    labels = UNIT_LABELS if "time" in axes.own else axes.labels["time"]
    if not isinstance(labels, np.ndarray):
        return None
    attributes = dict(axes.time_attributes)
    indexed = xr.DataArray(labels, {"time": ("time", labels, attributes)}, ["time"])
    times: Any = decode_times(indexed, ())["time"].to_numpy()
    with under("the times that the model returns"):
        if times.dtype.kind in "iuf":
            return Clock(ClockSpec(values=times, unit=attributes.get("units")))
        return Clock(ClockSpec(values=times, calendar=getattr(times[0], "calendar", None)))


def with_dims_of(array: xr.DataArray, variable: str, axes: Axes) -> xr.DataArray:
    """Give observations the dimensions of an output, or refuse them if they have others."""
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


def match_times(
    times: xr.DataArray, spec: ValidationSet, clock: Clock, saved: Steps, ends: Steps | None = None
) -> Pairs:
    """Pair times with snapshots, or with the intervals of a statistic if those have `ends`."""
    positions, labels = label_positions(times, clock), clock.positions(saved)
    slack = time_slack(times, clock, labels)
    rows = spec.window.rows_within(positions, clock, slack)
    moved, intervals = compared_at(times, spec, clock, saved, ends)
    found = nearest_within(moved[rows], labels, slack + tolerance_of(spec, clock))
    remedy = "Change window, shift or tolerance, the clock, or how often the output is saved."
    if ends is not None and rows.size:
        edges = np.append(labels, clock.positions(ends)[-1])
        advice = "" if intervals else _shift_advice(moved[rows], edges, spec, clock)
        remedy = f"{remedy} {advice}".rstrip()
        pairs = _pairs(rows, found)
        _refuse_other_intervals(times, moved, intervals, clock.direction, edges, pairs, advice)
    if (found < 0).all():
        within = "" if len(rows) == len(positions) else " within the window"
        first, last = clock.describe(saved[0]), clock.describe(saved[-1])
        raise InputError(
            f"no time{within} is one at which the output is saved. The observations run from "
            f"{_span(times.to_numpy())}, and the output from {first} to {last}. {remedy}"
        )
    return _pairs(rows, found)


def compared_at(
    times: xr.DataArray, spec: ValidationSet, clock: Clock, saved: Steps, ends: Steps | None
) -> tuple[NDArray[np.float64], Intervals | None]:
    """Return the position at which each row is compared, and its interval if that decided it."""
    stamps, shift = label_positions(times, clock), shift_offset(spec.shift, clock)
    if ends is None:
        return stamps + shift, None
    step = clock.positions(np.array([saved[0], ends[0]]))
    intervals = intervals_of(times, stamps, clock, step)
    if intervals and not intervals.are_declared and 0 < shift < step[1] - step[0]:
        raise InputError(
            "its times are the last days of months, and shift would move each into the next "
            "month. Remove shift: a mean that is stamped at a month's end is compared with that "
            "month."
        )
    slack = time_slack(times, clock, step) + tolerance_of(spec, clock)
    if not intervals or spec.shift is not None or follows_stamps(step[0], stamps, intervals, slack):
        return stamps + shift, None
    return intervals.starts, intervals


def _shift_advice(
    positions: NDArray[np.float64], edges: NDArray[Any], spec: ValidationSet, clock: Clock
) -> str:
    rows = np.unique(clock.direction * positions[np.isfinite(positions)])
    mismatch = TimeMismatch(rows, clock.direction * edges, clock, shift_offset(spec.shift, clock))
    return mismatch.shift_to_starts() if rows.size else ""


def _refuse_other_intervals(
    times: xr.DataArray,
    positions: NDArray[np.float64],
    intervals: Intervals | None,
    direction: int,
    edges: NDArray[Any],
    pairs: Pairs,
    advice: str,
) -> None:
    """Refuse a row that was paired with a statistic of another interval than its own."""
    rows, found = pairs.observed, pairs.simulated
    lengths = np.abs(np.diff(edges))[found]
    if intervals:
        own = Intervals(intervals.starts[rows], intervals.ends[rows], intervals.are_declared)
        wrong = ~own.last_about(lengths) & (np.abs(own.ends - own.starts) > 0)
        fault = (
            "covers an interval of another length than the output's. Save the statistic over "
            "intervals like those of the file."
        )
    else:
        wrong = direction * (edges[found] - positions[rows]) > lengths / 4
        fault = "would be compared with the interval after its own. " + (
            advice or "Give a smaller tolerance."
        )
    if wrong.any():
        time = spell_label(times.to_numpy()[rows[wrong][0]])
        raise InputError(f"the observation at {time} {fault}")


def match_dimension(
    array: xr.DataArray, dim: str, spec: ValidationSet, axes: Axes, time_clock: Clock | None
) -> Pairs:
    if dim == "time" and time_clock:
        return match_times(array[dim], spec, time_clock, range(time_clock.steps + 1))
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
        slack = rounding_slack(labels, max(map(precision_of, (theirs.dtype, labels.dtype))))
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


def _pairs(rows: Positions, found: Positions) -> Pairs:
    """Pair the rows that were found, in the output's order and never the file's."""
    order = np.argsort(found, kind="stable")[np.count_nonzero(found < 0) :]
    return Pairs(rows[order], found[order], rows)


def time_slack(times: xr.DataArray, clock: Clock, labels: NDArray[Any]) -> float:
    """Give the distance by which a time may miss its label through rounding alone."""
    return 0.5 if clock.origin else rounding_slack(labels, precision_of(times.dtype))


def _span(labels: NDArray[Any]) -> str:
    if not labels.size:
        return "nowhere"
    return " to ".join(map(spell_label, labels[[0, -1]]))


def spell_label(label: Any) -> str:
    return spell_date(label) if isinstance(label, np.datetime64) else label_key(label)
