"""One run of a member's first steps, with all that can be seen from outside."""

import contextlib
import pickle
import threading
import time
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.changes.record import Observed
from prefect_ensemble.engine.running.head_start import HeadStart
from prefect_ensemble.engine.running.trial import trial
from prefect_ensemble.engine.simulation.casting import (
    OutputError,
    as_array,
    as_json,
    as_seconds,
    in_declared_order,
    is_date,
)
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.moments import present_step
from prefect_ensemble.engine.simulation.pickling import UnsavableError
from prefect_ensemble.engine.simulation.plain import PlainSimulation
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.model.variables import Dims, Variable
from prefect_ensemble.store.checkpoints import Saved

_CACHE_BYTES = 65_536
_LARGEST_PIECE_BYTES = 8_000_000
_SLOW_STEP_SECONDS = 0.5
_OVERHEAD_SECONDS = 5e-5
_QUICK_STEP_SECONDS, _TIMED_STEPS, _TIMED_SECONDS = 5e-5, 100, 0.02
# Entering the step loop, which a real run does once for thousands of steps.
_LOOP_SECONDS = 3e-6


@dataclass
class Seen:
    """One output, as the probe saw it."""

    dims: Dims | None = None
    dtype: np.dtype[Any] | None = None
    shapes: list[tuple[int, ...]] = field(default_factory=list)
    is_json: bool = False
    is_date: bool = False
    is_large: bool = False
    """It holds integers of a size at which others might not fit a float."""


@dataclass
class FirstSteps:
    outputs: dict[str, Seen]
    indexes: dict[str, NDArray[Any]]
    seconds_per_member: float
    state_bytes: int
    piece: int
    """Members to an instance of a vectorized model, or 0."""
    growing_indexes: list[str]
    """Those of saved outputs whose length changed within the steps that were tried."""
    seconds: float
    """How long all this took."""
    start_seconds: float
    """How long it took up to the end of the first step."""
    has_quick_steps: bool
    """Whether one step is too short to be timed alone."""
    draws_globally: bool
    converts_time: bool
    head_start: HeadStart | None
    returned: dict[str, Variable]
    """The outputs that a model which runs in one go has given."""
    observed: Observed = field(default_factory=Observed)


def take_first_steps(
    cohort: Cohort, steps: int, keeps_from: float | None = None, given: HeadStart | None = None
) -> FirstSteps:
    """Take some steps. If they are as slow as `keeps_from` seconds, they give a head start."""
    spec, count = cohort.spec, len(cohort.members)
    variables = spec.model.variables
    seen = {name: Seen() for name in spec.outputs.sources}

    def look(diagnostics: bool) -> None:
        for name in seen:
            if diagnostics or not variables[name].compute:
                value = simulation.reader(name)()
                _note(seen[name], name, variables[name], value, count * simulation.has_member_axis)

    def is_slow() -> bool:
        return keeps_from is not None and time.perf_counter() - began >= keeps_from

    def take_given(simulation: Simulation) -> None:
        simulation.ctx._results = pickle.loads(given.results) if given and given.results else None

    began, kept = time.perf_counter() - (given.seconds if given else 0), HeadStart()
    with trial(cohort, adjust=take_given) as simulation:
        assert isinstance(simulation, PlainSimulation)
        setup_seconds, step_seconds = time.perf_counter() - began, []
        if (results := simulation.ctx._results) and is_slow():
            with contextlib.suppress(Exception):  # what cannot be pickled is computed again
                kept = HeadStart(cloudpickle.dumps(results), seconds=setup_seconds)
        indexes = {
            name: _labels(name, simulation.reader(name)())
            for name, variable in variables.items()
            if variable.kind == "index" and name not in seen
        }
        simulation.collect_stops()
        while not simulation.has_reached(steps):
            look(diagnostics=False)
            started = time.perf_counter()
            simulation.run_to(simulation.step + 1)
            step_seconds.append(time.perf_counter() - started)
            if len(kept.states) == simulation.step - 1 and not results and is_slow():
                kept.states += _saved(simulation)
            # The first step may include compiling, so it takes two to show that steps are slow.
            if len(kept.states) > 1 and min(step_seconds) > _SLOW_STEP_SECONDS:
                break
        look(diagnostics=True)
        saved_dims = {dim for each in seen.values() for dim in each.dims or ()}
        growing = [
            name
            for name, labels in indexes.items()
            if name in saved_dims and np.shape(simulation.reader(name)()) != labels.shape
        ]
        draws = simulation.has_drawn_globally()
        sizes = [
            value.nbytes // count
            for process in simulation.processes
            for value in vars(process).values()
            if isinstance(value, np.ndarray)
        ]
        simulation.finalize()
        look(diagnostics=False)
    # The quickest step, as the first ones may include compiling.
    quickest = min(step_seconds, default=0)
    seconds = setup_seconds + max(quickest - _LOOP_SECONDS, quickest / 4) * spec.clock.steps
    piece = min(_CACHE_BYTES // max([8, *sizes]), _LARGEST_PIECE_BYTES // max(sum(sizes), 1))
    return FirstSteps(
        seen,
        indexes,
        (seconds + _OVERHEAD_SECONDS) / count,
        sum(sizes) + 64,
        max(piece, 1) if simulation.has_member_axis else 0,
        growing,
        time.perf_counter() - began,
        setup_seconds + sum(step_seconds[:1]),
        quickest < _QUICK_STEP_SECONDS,
        draws,
        simulation.ctx._converts_time,
        kept if kept.results or kept.states else None,
        {name: result.variable for name, result in (results or {}).items()},
    )


def time_quick_member(cohort: Cohort, *, draws_globally: bool) -> float:
    """Estimate a member's seconds from a stretch of steps, without what only a trial costs."""
    steps, times = cohort.spec.clock.steps, []
    takers = [lambda: None] * len(cohort.spec.snapshot_steps)

    def note_time(simulation: Simulation) -> None:
        times.append(time.perf_counter())

    with trial(cohort, adjust=note_time, seeds=draws_globally) as simulation:
        note_time(simulation)
        simulation.collect_stops()
        # Later steps may be slow, and none of this is kept.
        alarm = threading.Timer(_TIMED_SECONDS, setattr, (simulation.ctx, "_alert", True))
        alarm.start()
        note_time(simulation)
        with contextlib.suppress(Exception, SystemExit):  # the run will report it, for that member
            if not simulation.has_reached(steps):
                simulation.advance(min(steps, _TIMED_STEPS), takers)
        note_time(simulation)
        alarm.cancel()
        setup_seconds, _, seconds = np.diff(times).tolist()
        pace = seconds / (present_step(simulation) or 1)
    return float(setup_seconds + pace * steps + _OVERHEAD_SECONDS)


def _saved(simulation: Simulation) -> list[Saved]:
    """Save a state that a run could go on from, if this is one."""
    with contextlib.suppress(UnsavableError):
        state, horizon = simulation.save(), simulation.spec.clock.steps
        if not simulation.stops:
            horizon = horizon if simulation.ctx._reads_clock else -1
            return [Saved((0,), simulation.step, state, False, (), horizon)]
    return []


def _labels(name: str, value: Any) -> NDArray[Any]:
    labels = as_array(name, value)
    if labels.ndim != 1 or labels.dtype.kind not in "biufU":
        raise OutputError(
            f"The index '{name}' needs a 1-D array of numbers or text. Set it in initialize."
        )
    return labels.copy()


def _note(seen: Seen, name: str, variable: Variable, value: Any, members: int) -> None:
    """`members` is the length of the member axis, or 0 if there is none."""
    if value is None:
        return
    value = in_declared_order(value, variable.dims)
    if variable.type is not object and is_date(value):
        value, seen.is_date = as_seconds(value), True
    values = None if variable.type is object else as_array(name, value)
    if values is None or (values.dtype.kind not in "biufcUT" and not _is_text(values)):
        as_json(name, value)
        seen.is_json, seen.dims, seen.shapes = True, (), [()]
        return
    if variable.kind == "index":
        variable = Variable("state", ((name,),))
    shape = values.shape
    if members and shape[:1] == (members,) and variable.dims_for(name, len(shape) - 1) is not None:
        shape = shape[1:]
    dims = variable.dims_for(name, len(shape))
    if dims is None or seen.dims not in (None, dims):
        raise OutputError(
            f"'{name}' has shape {values.shape}, which does not fit its dimensions "
            f"{seen.dims or ' or '.join(map(str, variable.dims)) or ()}. Declare them, as in "
            "state(dims=('y', 'x')), and keep to them."
        )
    seen.dims = dims
    seen.shapes.append(shape)
    # An empty list says nothing about the type of what will be put in it.
    if values.size or isinstance(value, np.ndarray):
        dtype = values.dtype if values.dtype.kind in "biufc" else np.dtype(object)
        if dtype.kind in "iu" and values.size:
            seen.is_large |= bool(np.abs(values.astype(float)).max() >= 2**31)
        if isinstance(value, np.ma.MaskedArray) and dtype.kind in "biu":
            dtype = np.dtype(float)  # so that NaN can stand for what is masked, now or later
        seen.dtype = dtype if seen.dtype is None else np.result_type(seen.dtype, dtype)


def _is_text(values: NDArray[Any]) -> bool:
    return all(isinstance(each, str) for each in values.flat)
