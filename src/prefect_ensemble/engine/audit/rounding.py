"""Telling a real difference from one that a chaotic model has grown out of rounding.

A member is run once more, with its numbers nudged in their last bits. A difference counts only
where it is far larger than what the nudge causes, and only until the nudged state goes its own way.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.audit.trace import Trace
from prefect_ensemble.engine.simulation.simulation import Simulation

MARGIN = 1000
"""Rounding acts at every step, and the nudge at a few. So it may cause this many times as much."""

_NUDGE_IN_LAST_BITS = 16
_DIVERGED = 1e-4
_RESIDUAL = 1e-9
_SAMPLE = 256


def tolerance_of(dtype: np.dtype[Any]) -> float:
    """Give the share of a variable's size that never counts: 4e-10, or 7e-5 in single precision."""
    return float(max(np.finfo(dtype).eps, 2.0**-52) ** 0.6)


def nudge_parameters(simulation: Simulation) -> None:
    """Nudge a model whose state is out of reach, as it takes no steps or hides it."""
    if not simulation.spec.clock.steps or any(simulation.spec.has_hooks):
        for name in simulation.spec.model.parameters:
            if _is_real(value := simulation.reader(name)()) and np.any(_is_rounded(value)):
                simulation.assign(name, _nudged(simulation.values(name)))


def nudge_state(simulation: Simulation) -> None:
    everyone = np.ones(len(simulation.rows), bool)
    for position, state in enumerate(simulation.export_states().processes):
        declared = simulation.spec.classes[position]._variables
        for name, value in (state or {}).items():
            if not _is_real(value) or (name in declared and declared[name].kind != "state"):
                continue
            if not isinstance(value, np.ndarray):
                simulation.import_attribute((position, name), type(value)(_nudged(value)), everyone)
            elif value.flags.writeable:
                value[...] = _nudged(value)


def sample_state(simulation: Simulation) -> dict[str, NDArray[Any]]:
    return {
        name: np.ravel(value)[:: max(np.size(value) // _SAMPLE, 1)].copy()
        for name, value in simulation.attributes().items()
        if _is_real(value)
    }


def horizon(plain: Trace, nudged: Trace) -> float:
    """Give the last step at which the nudged state was known to be close, or infinity."""
    steps = sorted(plain.states)
    sizes: dict[str, float] = {}
    for state in plain.states.values():
        sizes |= {name: max(sizes.get(name, 0), size_of(each)) for name, each in state.items()}
    # A residual, such as the error of a balance, is nothing but rounding.
    least = _RESIDUAL * max(sizes.values(), default=0)

    def diverged(step: int) -> set[str]:
        others = nudged.states.get(step, {})
        return {
            name
            for name, values in plain.states[step].items()
            if sizes[name] > least
            and (name not in others or distance(values, others[name]) > _DIVERGED * sizes[name])
        }

    found = [diverged(step) for step in steps]
    for at, names in enumerate(found):
        before = steps[at - 1] if at else -1
        # A number that wraps around is far off for a moment, whereas chaos lasts.
        if names & found[at + 1] if at + 1 < len(found) else names and steps[at] != before + 1:
            return before
    return -1 if found and found[0] and len(found) == 1 else math.inf


def without_unsteady(first: Trace, second: Trace) -> Trace:
    """Leave out the attributes that differ between two plain replays, as a timer does."""
    unsteady = {
        name
        for step, state in first.states.items()
        for name, values in state.items()
        if name in second.states.get(step, ()) and distance(values, second.states[step][name])
    }
    states = {
        step: {name: values for name, values in state.items() if name not in unsteady}
        for step, state in first.states.items()
    }
    return replace(first, states=states)


def size_of(values: NDArray[Any]) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def distance(first: NDArray[Any], second: NDArray[Any]) -> float:
    """Give the largest difference of any cell. Between other things than floats it is infinite."""
    if first.shape != second.shape:
        return math.inf
    unequal = (first != second) & ((first == first) | (second == second))
    if not unequal.any():
        return 0.0
    if first.dtype.kind not in "fc":
        return math.inf
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.abs(first - second)[unequal], nan=math.inf).max())


def _is_real(value: Any) -> bool:
    is_array = type(value) is np.ndarray and value.dtype.kind in "fc"
    return is_array or isinstance(value, float | np.floating)


def _is_rounded(values: Any) -> Any:
    """Tell which numbers have many digits. The others may count something, and were not rounded."""
    fractions = np.frexp(np.real(values))[0] * 2.0**16
    return fractions != np.round(fractions)


def _nudged(value: Any) -> NDArray[Any]:
    values = np.asarray(value)
    signs = np.random.default_rng(0).choice([-1, 1], values.shape)
    with np.errstate(all="ignore"):
        shares = _NUDGE_IN_LAST_BITS * np.finfo(values.dtype).eps * signs * _is_rounded(values)
        return np.asarray(values * (1 + shares), values.dtype)
