"""Matching observations along a dimension whose labels differ between members.

There is no common axis to match them to. So the observed labels become the axis, and each member's
values are picked from wherever its own labels meet those.
"""

from collections.abc import Callable, Iterable

import numpy as np
import xarray as xr

from prefect_ensemble.errors import InputError
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.inputs.times import (
    label_positions,
    nearest_within,
    rounding_slack,
    shift_offset,
    tolerance_of,
)
from prefect_ensemble.study.observations.matched import Floats, ObservedLabels, Positions
from prefect_ensemble.study.observations.sections import ValidationSet

UNIT_LABELS = np.array([0.0, 1.0])
"""They stand in for the members' own times, and give the origin and the unit of those."""

LabelsOfMembers = Callable[[], Iterable[Floats]]
"""Gives the labels of each member that has run so far, padded with NaN."""


def among(sought: ObservedLabels, own: Floats) -> Positions:
    """Find where each observed label lies among one member's own, with -1 where it is absent."""
    known = np.flatnonzero(~np.isnan(own))
    if not known.size:
        return np.full(len(sought.labels), -1)
    found = nearest_within(sought.labels, own[known], sought.slack)
    return np.where(found < 0, -1, known[found])


def pick(sought: ObservedLabels, values: Floats, own: Floats, axis: int) -> Floats:
    """Take each member's values at the observed labels, with NaN for one that it lacks."""
    places = np.stack([among(sought, each) for each in own])
    places = np.expand_dims(places, [at for at in range(1, values.ndim) if at != axis])
    return np.where(places < 0, np.nan, np.take_along_axis(values, places, axis))


def match_own_labels(
    observed: xr.DataArray, spec: ValidationSet, time_clock: Clock | None, members: LabelsOfMembers
) -> tuple[Positions, Positions, ObservedLabels]:
    """Return the observed labels that some member meets, those in the window, and the axis.

    `time_clock` is for the dimension `time`. Before any member has run, every label counts as met.
    """
    if time_clock:
        rows, sought = _times(observed, spec, time_clock)
    elif observed.name in observed.coords and observed.dtype.kind in "iuf":
        labels = observed.to_numpy()
        rows, sought = np.arange(len(labels)), ObservedLabels(labels.astype(float), _slack(labels))
    else:
        raise InputError(
            f"members have their own labels for '{observed.name}', so the observations need "
            "numbers as labels of it. Add them, or save an output on a shared grid."
        )
    is_met, has_members = np.zeros(len(rows), bool), False
    for own in members():
        is_met, has_members = is_met | (among(sought, own) >= 0), True
    chosen = np.flatnonzero(is_met if has_members else ~np.isnan(sought.labels))
    if not chosen.size:
        raise InputError(
            f"no member has a label of '{observed.name}' that is among the observed ones. Make "
            "the model report at those, or change window, shift or tolerance."
        )
    chosen = chosen[np.argsort(sought.labels[chosen], kind="stable")]
    return rows[chosen], rows, sought._replace(labels=sought.labels[chosen])


def _times(
    times: xr.DataArray, spec: ValidationSet, time_clock: Clock
) -> tuple[Positions, ObservedLabels]:
    positions, (zero, one) = label_positions(times, time_clock), time_clock.positions(range(2))
    # Dates that are stored as fractions of a day miss the second slightly.
    slack = 0.5 if time_clock.origin else _slack(times.to_numpy())
    rows = spec.window.rows_within(positions, time_clock, slack)
    labels = (positions[rows] + shift_offset(spec.shift, time_clock) - zero) / (one - zero)
    return rows, ObservedLabels(labels, (slack + tolerance_of(spec, time_clock)) / (one - zero))


def _slack(labels: Floats) -> float:
    """Allow for a time that has been added up step by step, or kept in single precision."""
    return rounding_slack(labels.astype(float), precision=1.25e-7)
