"""Rows that stand for an interval. Such a row is matched by its start, wherever it is stamped."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from prefect_ensemble.io.dates import add_months
from prefect_ensemble.io.durations import MEAN_SECONDS_IN, SECONDS_IN
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.inputs.times import END, START, label_positions

_DAY = SECONDS_IN["days"]
_MONTH = MEAN_SECONDS_IN["months"]


class Intervals(NamedTuple):
    """Where each row's interval starts and ends, as the clock counts, and in its direction."""

    starts: NDArray[np.float64]
    ends: NDArray[np.float64]
    are_declared: bool
    """The file gives them, as opposed to only stamping the months' last days."""

    def last_about(self, lengths: Any) -> NDArray[np.bool_]:
        """Tell which intervals have about these lengths, give or take as much as months differ."""
        return np.asarray(np.abs(np.abs(self.ends - self.starts) - lengths) <= 0.15 * lengths)


def intervals_of(
    times: xr.DataArray, stamps: NDArray[np.float64], clock: Clock, step: NDArray[Any]
) -> Intervals | None:
    """Find the rows' intervals. `step` holds the ends of the first one that they are matched to."""
    if START not in times.coords:
        return _months_that_end_at(stamps, clock, step)
    starts, ends = (label_positions(times[name], clock) for name in (START, END))
    lengths = (ends - starts)[np.isfinite(ends - starts)]
    # Running means and totals since a forecast's start overlap, and so belong to no one step.
    if not lengths.size or np.median(lengths) > 1.15 * _usual_spacing(stamps):
        return None
    starts, ends = (starts, ends)[:: clock.direction]
    return Intervals(starts, ends, are_declared=True)


def follows_stamps(
    first: float, stamps: NDArray[np.float64], intervals: Intervals, slack: float
) -> bool:
    """Whether a clock that starts at `first` lies on the stamps, as one from noon to noon may."""
    on_stamp, on_start = (
        bool((np.abs(each - first) <= slack).any()) for each in (stamps, intervals.starts)
    )
    return on_stamp and not on_start


def are_month_ends(stamps: NDArray[np.float64], clock: Clock) -> bool:
    """Whether the rows are a month or more apart, and most fall on a month's last day."""
    if clock.origin is None or _usual_spacing(stamps) < 27 * _DAY:
        return False
    return 2 * int(_on_last_day(stamps, clock).sum()) > len(stamps)


def _months_that_end_at(
    stamps: NDArray[np.float64], clock: Clock, step: NDArray[Any]
) -> Intervals | None:
    """Find the months, quarters or years whose means are stamped at their end, as by pandas."""
    months = round((step[-1] - step[0]) / _MONTH)
    if months < 1 or not are_month_ends(stamps, clock):
        return None
    is_calendar = all(clock.label_at(float(edge)).timetuple()[2:6] == (1, 0, 0, 0) for edge in step)
    if not is_calendar or _usual_spacing(stamps) < (months - 0.5) * _MONTH:
        return None
    starts, ends = stamps.copy(), stamps.copy()
    for row in np.flatnonzero(_on_last_day(stamps, clock)):
        month = clock.label_at(stamps[row]).replace(
            day=1, hour=0, minute=0, second=0, microsecond=0
        )
        starts[row], ends[row] = (
            (add_months(month, count) - clock.origin).total_seconds() for count in (1 - months, 1)
        )
    return Intervals(starts, ends, are_declared=False)


def _on_last_day(stamps: NDArray[np.float64], clock: Clock) -> NDArray[np.bool_]:
    days = (clock.label_at(each + _DAY).day if np.isfinite(each) else 0 for each in stamps.tolist())
    return np.array([day == 1 for day in days], bool)


def _usual_spacing(stamps: NDArray[np.float64]) -> float:
    distinct = np.unique(stamps[np.isfinite(stamps)])
    return float(np.median(np.diff(distinct))) if len(distinct) > 1 else np.inf
