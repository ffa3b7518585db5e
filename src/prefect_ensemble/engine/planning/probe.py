"""A few steps of one member, to learn the shapes, types and cost that the store is made for."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.stepping.block import RETRY_PAUSES
from prefect_ensemble.engine.stepping.casting import (
    OutputError,
    as_array,
    as_json,
    as_seconds,
    in_declared_order,
    is_date,
)
from prefect_ensemble.engine.stepping.origin import begin
from prefect_ensemble.engine.stepping.simulation import Cohort, Simulation
from prefect_ensemble.engine.stepping.spec import SimulationSpec
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.io.backoff import Backoff
from prefect_ensemble.model.failures import user_traceback
from prefect_ensemble.model.variables import Dims, Variable
from prefect_ensemble.study.members import Members

STEPS = 3
CANDIDATES = 16
MANY_MEMBERS = 64
"""From here on the cost decides the layout, so it is measured again once imports are warm."""
_CACHE_BYTES = 65_536
_LARGEST_PIECE_BYTES = 8_000_000
_OVERHEAD_SECONDS = 2e-5
# Entering the step loop, which a real run does once for thousands of steps.
_LOOP_SECONDS = 3e-6


class ModelError(EnsembleError):
    """The model fails for every member that was tried."""

    tried = 1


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
class Findings:
    outputs: dict[str, Seen]
    indexes: dict[str, NDArray[Any]]
    seconds_per_member: float
    state_bytes: int
    piece: int
    """Members to an instance of a vectorized model, or 0."""
    growing_indexes: list[str] = field(default_factory=list)
    """Those of saved outputs whose length changed within the steps that were tried."""


Prober = Callable[[SimulationSpec, Members, int], Findings | str]
"""Runs `probe_member`, perhaps in a process that may die."""


def probe(spec: SimulationSpec, members: Members, retries: int, prober: Prober) -> Findings:
    """Try members from all over the table, since its corners are where models tend to fail."""
    spread = [0, 1, 0.5, *((np.arange(1, CANDIDATES - 2) * 0.618) % 1)]
    candidates = list(dict.fromkeys(round(share * (len(members) - 1)) for share in spread))
    errors, backoff = [], Backoff(*RETRY_PAUSES)
    for attempt, member in enumerate(candidates + candidates[:1] * retries):
        if attempt >= len(candidates):
            backoff.wait()
        outcome = prober(spec, members.take([member]), len(members))
        if isinstance(outcome, Findings):
            return outcome
        errors.append(outcome)
    tried = f"each of the {len(candidates)} members tried" if len(candidates) > 1 else "its member"
    error = ModelError(
        f"The model failed for {tried}, so the run stopped before it began. "
        f"With {members.describe(0)}:\n{errors[0]}"
    )
    error.tried = len(candidates)
    raise error


def probe_member(spec: SimulationSpec, member: Members, total: int) -> Findings | str:
    """The findings, or the error."""
    try:
        findings = _observe(Cohort(spec, member))
        if total > MANY_MEMBERS:
            copies = min(max(findings.piece, 1), total)
            warm = _observe(Cohort(spec, member.take([0] * copies)))
            findings.seconds_per_member = warm.seconds_per_member
    except (Exception, SystemExit) as error:
        return user_traceback(error)
    return findings


def _observe(cohort: Cohort) -> Findings:
    spec, count = cohort.spec, len(cohort.members)
    variables = spec.model.variables
    seen = {name: Seen() for name in spec.outputs.sources}
    no_snapshots = [lambda: None] * len(spec.snapshot_steps)

    def look(diagnostics: bool) -> None:
        for name in seen:
            if diagnostics or not variables[name].compute:
                value = simulation.reader(name)()
                _note(seen[name], name, variables[name], value, count * spec.vectorized)

    started = time.perf_counter()
    simulation = Simulation(cohort, range(count))
    try:
        begin(simulation)
        setup_seconds, step_seconds = time.perf_counter() - started, []
        indexes = {
            name: _labels(name, simulation.reader(name)())
            for name, variable in variables.items()
            if variable.kind == "index" and name not in seen
        }
        while simulation.step < min(STEPS, spec.clock.steps) and simulation.ctx._stop is None:
            look(diagnostics=False)
            started = time.perf_counter()
            simulation.advance(simulation.step + 1, no_snapshots)
            step_seconds.append(time.perf_counter() - started)
        look(diagnostics=True)
        saved_dims = {dim for each in seen.values() for dim in each.dims or ()}
        growing = [
            name
            for name, labels in indexes.items()
            if name in saved_dims and np.shape(simulation.reader(name)()) != labels.shape
        ]
        sizes = [
            value.nbytes // count
            for process in simulation.processes
            for value in vars(process).values()
            if isinstance(value, np.ndarray)
        ]
        simulation.finalize()
        look(diagnostics=False)
    finally:
        simulation.abandon()
    # The quickest step, as the first ones may include compiling.
    quickest = min(step_seconds, default=0)
    seconds = setup_seconds + max(quickest - _LOOP_SECONDS, quickest / 4) * spec.clock.steps
    piece = min(_CACHE_BYTES // max([8, *sizes]), _LARGEST_PIECE_BYTES // max(sum(sizes), 1))
    return Findings(
        seen,
        indexes,
        (seconds + _OVERHEAD_SECONDS) / count,
        sum(sizes) + 64,
        max(piece, 1) if spec.vectorized else 0,
        growing,
    )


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
