"""The times of one output clock: single snapshots, or intervals that statistics are taken over."""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from prefect_ensemble.errors import InputError
from prefect_ensemble.study.clock import Clock, Steps
from prefect_ensemble.study.section import under


class Spacing(BaseModel, frozen=True):
    """Even times that begin later than the clock, or that are the starts of intervals."""

    every: float | str | None
    start: float | str | None
    has_intervals: bool


Schedule = float | str | list[float | str] | Spacing | None
"""A bare interval counts from the clock's start, a list holds labels, and None is every step."""


def steps_of(schedule: Schedule, clock: Clock) -> Steps:
    """List the steps that label the snapshots. An interval is labelled with its start."""
    if isinstance(schedule, list):
        return np.unique(clock.steps_at(np.array([clock.position_of(each) for each in schedule])))
    if not isinstance(schedule, Spacing):
        return clock.every(schedule)
    steps = clock.every(schedule.every, first_step(schedule.start, clock))
    return steps[:-1] if schedule.has_intervals and steps[-1] == clock.steps else steps


def has_intervals(schedule: Schedule) -> bool:
    return isinstance(schedule, Spacing) and schedule.has_intervals


def ends_of(schedule: Schedule, clock: Clock) -> NDArray[np.int64] | None:
    """List where each interval ends, if there are any. The clock's stop may cut the last short."""
    if not has_intervals(schedule):
        return None
    return np.array([*steps_of(schedule, clock)[1:], clock.steps], np.int64)


def whole_ends_of(schedule: Schedule, clock: Clock) -> Steps | None:
    """List where each interval ends, leaving out one that the clock's stop cuts short."""
    if not (isinstance(schedule, Spacing) and schedule.has_intervals):
        return None
    return clock.every(schedule.every, first_step(schedule.start, clock))[1:]


def first_step(start: float | str | None, clock: Clock) -> int:
    if start is None:
        return 0
    with under("from"):
        position, last = clock.position_of(start), clock.positions(np.array([clock.steps]))[0]
        if (position - last) * clock.direction > 0:
            raise InputError(
                f"the clock stops before it, at {clock.describe(clock.steps)}. Choose an earlier "
                "label, or a later stop."
            )
        return int(clock.steps_at(np.array([position]))[0])


def count_before(steps: Steps, step: int) -> int:
    if isinstance(steps, range):
        return len(range(steps.start, min(step, steps.stop), steps.step))
    return int(np.searchsorted(steps, step))
