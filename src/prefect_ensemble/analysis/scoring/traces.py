"""A comparison as curves: a series as it is, fields by their means, and one field by its points."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.analysis.scoring.comparison import Comparison
from prefect_ensemble.io.dates import STANDARD_CALENDAR, as_dates
from prefect_ensemble.store.reader import MemberProgress
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.observations.matched import Floats, ObservedValues, Positions

_MOST_MEANS = 100_000


@dataclass(frozen=True)
class Trace:
    subject: str
    x_label: str
    x: NDArray[Any]
    observed_x: NDArray[Any]
    observed: Floats
    simulate: Callable[[Positions], Floats]
    """Gives rising members' values at `x`."""


def trace_of(comparison: Comparison) -> Trace:
    output, observations = comparison.output, comparison.observations
    if output.clock_dim is None or (len(observations.steps) == 1 < observations.points):
        field = observations.source.read(slice(1))[0]
        points = np.flatnonzero(~np.isnan(field))
        simulate = functools.partial(_at_points, comparison, points)
        x, x_label = _places(comparison, points)
        return Trace(output.name, x_label, x, x, field[points], simulate)
    clock = output.catalog.clock
    if observations.points > 1:
        comparison = replace(comparison, observations=observations.thinned(_MOST_MEANS))
    source, steps = comparison.observations.source, output.steps
    observed_x, x_label = times_of(clock, steps[comparison.observations.snapshots])
    observed = np.nanmean(source.read(slice(None)), axis=1)
    subject = f"mean of {output.name} at observed points"
    if comparison.observations.used < observations.used:
        subject += f" ({comparison.observations.used:,} of {observations.used:,} values)"
    if observations.points == 1:
        subject, comparison = output.name, _between_observations(comparison)
    x = times_of(clock, steps[comparison.observations.snapshots])[0]
    return Trace(subject, x_label, x, observed_x, observed, functools.partial(_means, comparison))


def _between_observations(comparison: Comparison) -> Comparison:
    """As if the point had been observed at every snapshot, so that curves keep their shape."""
    first, last = comparison.observations.snapshots[[0, -1]]
    snapshots = np.arange(first, last + 1)
    everywhere = replace(
        comparison.observations,
        source=ObservedValues(np.zeros((len(snapshots), 1))),
        snapshots=snapshots,
        steps=comparison.output.steps[snapshots],
    )
    return replace(comparison, observations=everywhere)


def _means(comparison: Comparison, members: Positions) -> Floats:
    output, observations = comparison.output, comparison.observations

    def mean(block: MemberProgress, rows: slice) -> Floats:
        present = ~np.isnan(observations.source.read(rows))
        return np.asarray(comparison.simulated_at(block, rows).mean(axis=2, where=present))

    windows = output.windows(observations.snapshots)
    return np.block([[mean(block, rows) for rows in windows] for block in output.by_block(members)])


def _at_points(comparison: Comparison, points: Positions, members: Positions) -> Floats:
    blocks = comparison.output.by_block(members)
    return np.concatenate([comparison.simulated_at(b, slice(1))[:, 0, points] for b in blocks])


def _places(comparison: Comparison, points: Positions) -> tuple[NDArray[Any], str]:
    """The labels of a series along a dimension of the model's own; else the points' numbers."""
    output = comparison.output
    array = output.catalog.arrays.get(next(iter(output.sizes))) if len(output.sizes) == 1 else None
    if array is None or array.dtype.kind not in "iuf":
        return points, "observed point"
    own = comparison.observations.own_labels.get(array.name)
    labels = own.labels if own else array.read(output.place)
    labels = labels[comparison.observations.positions[0][points]]
    dates, units = as_dates(labels, array.attributes), array.attributes.get("units")
    if dates is not None and dates.dtype.kind == "M":
        return dates, ""
    return labels, f"{array.name} ({units})" if units else array.name


def times_of(clock: Clock, steps: Positions) -> tuple[NDArray[Any], str]:
    positions = clock.positions(steps)
    if clock.origin is None:
        units = clock.attributes.get("units")
        return positions, f"time ({units})" if units else "time"
    if clock.calendar == STANDARD_CALENDAR:
        return np.datetime64(clock.origin, "s") + positions.astype("m8[s]"), ""
    return positions / 86_400, f"days since {clock.describe(0)}"
