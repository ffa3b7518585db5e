"""Statistics over time, gathered one step at a time, so that no interruption changes their bits.

A running statistic is two numbers. The `total` is a sum or an extreme. The `tally` is zero until
the first value comes, and then the time passed (for a sum or mean) or the step of the extreme.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.simulation.casting import OutputError, as_array, in_declared_order
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.variables import Dims
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.statistics import Statistic

Running = tuple[Any, Any]
EMPTY: Running = (0.0, 0.0)


# Numba compiles these four for compiled models.
def add_to_mean(total: Any, tally: Any, value: Any, dt: float, step: float) -> Running:
    return total + value * dt, tally + dt


def add_to_sum(total: Any, tally: Any, value: Any, dt: float, step: float) -> Running:
    return total + value, tally + dt


def add_to_min(total: Any, tally: Any, value: Any, dt: float, step: float) -> Running:
    return (value, step) if tally == 0 or value < total or value != value else (total, tally)


def add_to_max(total: Any, tally: Any, value: Any, dt: float, step: float) -> Running:
    return (value, step) if tally == 0 or value > total or value != value else (total, tally)


ADD = {
    "mean": add_to_mean,
    "sum": add_to_sum,
    "min": add_to_min,
    "max": add_to_max,
    "argmin": add_to_min,
    "argmax": add_to_max,
}


def result_of(statistic: Statistic, running: Running, clock: Clock) -> NDArray[np.float64]:
    """NaN where there was no value yet, or one of them was NaN."""
    total, tally = np.broadcast_arrays(*running)
    is_known = (tally != 0) & ~np.isnan(total)
    if statistic.is_label:
        total = clock.positions(tally.astype(np.int64))
    elif statistic.method == "mean":
        total = total / np.where(is_known, tally, 1)
    return np.where(is_known, total, np.nan)


def accumulating(
    statistic: Statistic,
    read: Callable[[], Any],
    dims: tuple[Dims, ...],
    running: dict[str, Running],
    is_vectorized: bool,
) -> Callable[[Context], None]:
    """A last stage for each step, which adds the value that the step leaves to `running`."""
    name, add = statistic.name, ADD[statistic.method]
    beats = {add_to_min: np.less, add_to_max: np.greater}.get(add)

    def accumulate(ctx: Context) -> None:
        value, (total, tally) = read(), running[name]
        if isinstance(value, float | int) and type(total) is float:
            running[name] = add(total, tally, float(value), ctx.dt, ctx.step + 1.0)
            return
        values = _real(statistic.source, in_declared_order(value, dims))
        # In a vectorized model, a value that all members share may lack the member axis.
        if not is_vectorized and np.any(tally) and values.shape != np.shape(total):
            raise OutputError(
                f"'{statistic.source}' changed its shape from {np.shape(total)} to {values.shape}, "
                f"so it has no {statistic.method}. Keep its shape, or save it without reduce."
            )
        if beats is None:
            running[name] = add(total, tally, values, ctx.dt, ctx.step + 1.0)
        else:
            wins = (tally == 0) | beats(values, total) | np.isnan(values)
            running[name] = np.where(wins, values, total), np.where(wins, ctx.step + 1.0, tally)

    return accumulate


def _real(name: str, value: Any) -> NDArray[np.float64]:
    values = as_array(name, np.nan if value is None else value)
    if values.dtype.kind not in "biuf":
        raise OutputError(f"'{name}' is not a real number. Save it without reduce.")
    return values.astype(float, copy=False)
