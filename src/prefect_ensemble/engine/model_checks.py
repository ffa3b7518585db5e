"""Checks of a model: does it continue from a checkpoint, and does it keep its members apart?"""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.changes.objects import ObjectWalk
from prefect_ensemble.engine.debugging import one_member
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.planning.watching import SHARED_REMEDY, UNSEEDED_REMEDY
from prefect_ensemble.engine.running.trial import trial
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.compiled.compilation import compile_model
from prefect_ensemble.engine.simulation.pickling import UnsavableError
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.engine.step_check import compare_steps, is_stepped_program
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.model.failures import user_traceback
from prefect_ensemble.model.site import ScratchShelf
from prefect_ensemble.processes.child import WorkerDiedError, call_in_child
from prefect_ensemble.processes.scratch import scratch_folder
from prefect_ensemble.store.checkpoints import Saved
from prefect_ensemble.store.place import in_memory
from prefect_ensemble.study.members import Members
from prefect_ensemble.study.study import Study, as_study

COMPANIONS = 5
TOLERANCE = 1e-9
_EVERY_STEP = 20
_ONLY_UNSAVED = (
    " The saved outputs are the same, bit for bit, so this is harmless if it is the unused part of "
    "an array, which compiled code often leaves unset."
)


@dataclass(frozen=True)
class Request:
    members: Members
    until: int
    first: int = 0
    """The step from which values are wanted, and at which `state` was saved."""
    state: bytes = b""
    saves: bool = False
    keeps_values: bool = False
    after: Members | None = None
    """Members to run to the end first, in the same process."""
    is_interpreted: bool = False
    """Whether to run a compiled model as if it were plain."""


@dataclass
class Trace:
    values: dict[int, dict[str, Any]] = field(default_factory=dict)
    """By step and variable: digests, unless the request keeps values."""
    step: int = 0
    state: bytes = b""
    stops: dict[int, int] = field(default_factory=dict)
    """The step after which the model stopped each of these rows."""
    finalized: dict[str, Any] = field(default_factory=dict)
    """The outputs that are saved at the end, if the request keeps values."""


@dataclass(frozen=True)
class Verdict:
    passed: bool
    text: str


Runner = Callable[[Request], Trace]
"""Runs `run_request` in a new process."""


def check(
    study: Study | str | os.PathLike[str], member: int | None = None, tolerance: float = TOLERANCE
) -> str:
    """Test that a model continues from a checkpoint, and that its members do not affect each other.

    One member runs several times, in new processes, and nothing is stored. A vectorized or compiled
    model is also compared with plain runs.

    Args:
        study: A study, or the path of its file.
        member: The member's number in the study. By default it is the middle one.
        tolerance: How far a vectorized or compiled run may differ, as a share of the value.

    Returns:
        The member, and a line for each test.

    Raises:
        EnsembleError: A test failed. The message names the first variable that differs.

    Example:
        >>> from prefect_ensemble import Study, check
        >>> study = Study(model="sir", clock={"stop": 8, "step": 1}, sweep={"beta": [0.3, 0.5]})
        >>> print(check(study))
        Member 1 (beta=0.5)
        Restored at step 4 in a new process, the run is the same, bit for bit.
        After another member in the same process, the run is the same.
        2 members give the same together as alone, within 1e-09.
    """
    verdict = check_model(as_study(study), member, tolerance)
    if not verdict.passed:
        raise EnsembleError(verdict.text)
    return verdict.text


def check_model(study: Study, member: int | None, tolerance: float) -> Verdict:
    setup = Setup(study, in_memory())
    spec = setup.spec()
    # Large restart files pass from one process to the next through this folder.
    with scratch_folder("ensemble-check-") as folder:
        spec.site = replace(spec.site, shelf=ScratchShelf(folder))
        return _check_members(spec, setup.experiment.members, member, tolerance)


def _check_members(
    spec: SimulationSpec, members: Members, member: int | None, tolerance: float
) -> Verdict:
    member = len(members) // 2 if member is None else member
    one = one_member(members, member)

    def run(request: Request) -> Trace:
        try:
            trace = call_in_child(spec.code.as_call(run_request, spec, request))
        except WorkerDiedError as death:
            trace = str(death)
        if isinstance(trace, str):
            stage = "continuing from a checkpoint" if request.state else "running"
            raise EnsembleError(f"The model failed while {stage}. {trace}")
        return trace

    if spec.compiled:
        spec.record_fields = compile_model(spec, members, [member], None, here=False).fields
    verdicts = [check_restart(run, spec, one), check_independence(run, spec, members, member)]
    if spec.vectorized:
        verdicts.append(check_vectorization(run, spec, members, tolerance))
    if spec.compiled:
        verdicts.append(check_compilation(run, spec, one, tolerance))
    if is_stepped_program(spec):
        verdicts.append(Verdict(*compare_steps(spec, one, tolerance)))
    lines = [f"Member {member} ({members.describe(member)})", *(each.text for each in verdicts)]
    return Verdict(all(each.passed for each in verdicts), "\n".join(lines))


def check_restart(run: Runner, spec: SimulationSpec, member: Members) -> Verdict:
    if not spec.checkpointable:
        return Verdict(
            True, "The model takes no checkpoints, so an interrupted member starts again."
        )
    end, middle = spec.clock.steps, spec.clock.steps // 2
    straight = run(Request(member, end, middle))
    if straight.step < end:
        middle = straight.step // 2
        straight = run(Request(member, end, middle))
    first_half = run(Request(member, middle, middle, saves=True))
    resumed = run(Request(member, end, middle, first_half.state))
    saved = spec.outputs.sources
    outputs = {
        n: {k: v for k, v in each.items() if k in saved} for n, each in straight.values.items()
    }
    # Still a failure: state that is lost may reach the outputs of another member or a later stop.
    comfort = "" if _first_difference(Trace(outputs), resumed, str.__eq__) else _ONLY_UNSAVED
    if difference := _first_difference(straight, first_half, str.__eq__):
        return Verdict(
            False,
            f"Two runs from the start differ in '{difference[0]}' at step {difference[1]}. Draw "
            f"random numbers from ctx.rng, and let nothing depend on the time of day.{comfort}",
        )
    if difference := _first_difference(straight, resumed, str.__eq__):
        return Verdict(
            False,
            f"Restored at step {middle}, the run differs in '{difference[0]}' at step "
            f"{difference[1]}. Some state is not in the checkpoint: keep it in attributes of the "
            f"process, or define save_state and load_state.{comfort}",
        )
    return Verdict(
        True, f"Restored at step {middle} in a new process, the run is the same, bit for bit."
    )


def check_independence(run: Runner, spec: SimulationSpec, members: Members, row: int) -> Verdict:
    member, end = members.take([row]), spec.clock.steps
    alone = run(Request(member, end))
    other = members.take([row - 1])
    later = run(Request(member, end, after=other))
    difference = _first_difference(alone, later, str.__eq__)
    if difference is None:
        return Verdict(True, "After another member in the same process, the run is the same.")
    where = f"'{difference[0]}' at step {difference[1]}"
    if _first_difference(alone, run(Request(member, end)), str.__eq__):
        return Verdict(False, f"The model draws unseeded numbers, as in {where}. {UNSEEDED_REMEDY}")
    return Verdict(
        False, f"Members share state: after another, the run differs in {where}. {SHARED_REMEDY}"
    )


def check_vectorization(
    run: Runner, spec: SimulationSpec, members: Members, tolerance: float
) -> Verdict:
    spread = np.unique(np.linspace(0, len(members) - 1, COMPANIONS).astype(int))
    pieces = Cohort(spec, members.take(spread)).pieces(list(range(len(spread))), COMPANIONS)
    chosen = spread[max(pieces, key=len)]
    if len(chosen) < 2:
        return Verdict(True, "No two members would share an instance, so none can affect another.")
    together = run(Request(members.take(chosen), spec.clock.steps, keeps_values=True))
    for row, member in enumerate(chosen.tolist()):

        def agrees(many: Any, one: Any, row: int = row) -> bool:
            many, one = np.asarray(many), np.asarray(one)
            if one.shape[:1] == (1,) and many.shape == (len(chosen), *one.shape[1:]):
                many, one = many[row], one[0]
            return _is_close(many, one, tolerance)

        alone = run(Request(members.take([member]), spec.clock.steps, keeps_values=True))
        if difference := _difference_in_company(together, row, alone, agrees):
            return Verdict(
                False,
                f"Among other members, member {member} differs from a run on its own in "
                f"{difference}. Look for a sum, mean or maximum that crosses the member axis.",
            )
    return Verdict(
        True, f"{len(chosen)} members give the same together as alone, within {tolerance:g}."
    )


def check_compilation(
    run: Runner, spec: SimulationSpec, member: Members, tolerance: float
) -> Verdict:
    compiled = run(Request(member, spec.clock.steps, keeps_values=True))
    plain = run(Request(member, spec.clock.steps, keeps_values=True, is_interpreted=True))

    def difference(within: float) -> str | None:
        def agrees(many: Any, one: Any) -> bool:
            return one is None or _is_close(np.asarray(many)[0], np.asarray(one), within)

        return _difference_in_company(compiled, 0, plain, agrees)

    if where := difference(tolerance):
        return Verdict(
            False,
            f"The compiled run differs from the interpreted one in {where}. Look for two "
            "attributes that share an array. If the model magnifies "
            "rounding errors, raise the tolerance.",
        )
    how = f"within {tolerance:g}" if difference(0) else "bit for bit"
    return Verdict(True, f"The compiled run is the same as the interpreted one, {how}.")


def _is_close(found: NDArray[Any], expected: NDArray[Any], tolerance: float) -> bool:
    if found.shape != expected.shape or expected.dtype.kind not in "fc":
        return np.array_equal(found, expected)
    floor = tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(found, expected, tolerance, floor, equal_nan=True)


def _difference_in_company(
    together: Trace, row: int, alone: Trace, agrees: Callable[[Any, Any], bool]
) -> str | None:
    if difference := _first_difference(together, alone, agrees):
        return f"'{difference[0]}' at step {difference[1]}"
    if together.stops.get(row) != alone.stops.get(0):
        return "the step at which it stops"
    # The results of a member that stops are taken then, and not after `finalize`.
    for name, value in () if alone.stops else alone.finalized.items():
        if not agrees(together.finalized[name], value):
            return f"'{name}' after finalize"
    return None


def run_request(spec: SimulationSpec, request: Request) -> Trace | str:
    """The trace, or the error."""
    if request.after:
        _attempt(spec, Request(request.after, request.until, request.until))
    return _attempt(spec, request)


def _attempt(spec: SimulationSpec, request: Request) -> Trace | str:
    saved = Saved((0,), request.first, request.state, False) if request.state else None
    cohort = Cohort(spec, request.members)
    try:
        with trial(cohort, saved=saved, as_in_a_run=not request.is_interpreted) as simulation:
            return _trace(simulation, request)
    except UnsavableError as error:
        return f"It cannot be checkpointed: {error}. Define save_state and load_state."
    except Exception as error:
        return user_traceback(error)


def _trace(simulation: Simulation, request: Request) -> Trace:
    spec, trace = simulation.spec, Trace()
    names = [
        name
        for name, variable in spec.model.variables.items()
        if variable.kind in ("state", "index") or name in spec.outputs.sources
    ]
    keep = copy.deepcopy if request.keeps_values else ObjectWalk().visit
    while True:
        passed = simulation.step - request.first
        if passed >= 0:
            trace.values[simulation.step] = {name: keep(_value(simulation, name)) for name in names}
        if simulation.has_reached(request.until):
            break
        # Every step at first, where a difference shows its origin; then ever more rarely.
        ahead = -passed if passed < 0 else max(passed - _EVERY_STEP, 1)
        simulation.run_to(min(simulation.step + ahead, request.until))
    trace.stops = simulation.stops
    trace.step, trace.state = simulation.step, simulation.save() if request.saves else b""
    if request.keeps_values:
        simulation.finalize()
        variables, clock_of = spec.outputs.variables, spec.outputs.clock_of
        ends = [n for n, dim in clock_of.items() if not dim and variables[n].kind != "diagnostic"]
        trace.finalized = {name: keep(_value(simulation, name)) for name in ends}
    return trace


def _value(simulation: Simulation, name: str) -> Any:
    try:
        return simulation.reader(name)()
    except AttributeError:
        return None  # a diagnostic of something that no step has set yet


def _first_difference(
    expected: Trace, found: Trace, agrees: Callable[[Any, Any], bool]
) -> tuple[str, int] | None:
    for step in sorted(expected.values.keys() & found.values.keys()):
        for name, value in expected.values[step].items():
            if not agrees(value, found.values[step][name]):
                return name, step
    return None
