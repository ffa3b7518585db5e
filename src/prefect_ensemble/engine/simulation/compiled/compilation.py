"""Compiling a model once, before any worker starts, and measuring what a member then costs."""

import time
from dataclasses import dataclass

from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.compiled.simulation import CompiledSimulation, kernel_for
from prefect_ensemble.engine.simulation.compiled.trial import STEPS, Trial
from prefect_ensemble.engine.simulation.records import Fields
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.model.failures import user_traceback
from prefect_ensemble.processes.child import call_in_child
from prefect_ensemble.study.members import Members

_LARGEST_PIECE, _PIECE_BYTES = 8192, 8_000_000
_COMPILING_SECONDS, _MEASURING_SECONDS = 120, 0.01
_STORING_SECONDS = 1e-6


@dataclass(frozen=True)
class Compilation:
    fields: Fields
    seconds_per_member: float
    state_bytes: int
    piece: int


def compile_model(
    spec: SimulationSpec, members: Members, candidates: list[int], timeout: float | None, here: bool
) -> Compilation:
    """By the first candidate that does not fail; in a child, unless members will run `here`."""
    errors = []
    for member in (members.take([row]) for row in candidates):
        try:
            if here:
                return _compile(spec, member)
            call = spec.code.as_call(_compile_or_explain, spec, member)
            outcome = call_in_child(call, timeout and timeout + _COMPILING_SECONDS)
        except InputError:
            raise
        except Exception as error:
            outcome = user_traceback(error)
        if isinstance(outcome, Compilation):
            return outcome
        errors.append(outcome)
    raise EnsembleError(f"The compiled model failed for each member that was tried.\n{errors[0]}")


def _compile_or_explain(spec: SimulationSpec, member: Members) -> Compilation | str:
    try:
        return _compile(spec, member)
    except InputError:
        raise
    except Exception as error:
        return user_traceback(error)


def _compile(spec: SimulationSpec, member: Members) -> Compilation:
    trial = Trial(Cohort(spec, member))
    spec.record_fields = trial.fields
    size = kernel_for(Cohort(spec, member)).loop.dtype.itemsize
    piece = min(max(_PIECE_BYTES // size, 1), _LARGEST_PIECE)
    seconds = _estimate_seconds(Cohort(spec, member))
    # Enough members to outweigh the cost of a call.
    copies = 1
    while copies < piece and seconds < _MEASURING_SECONDS * max(spec.clock.steps, 1):
        copies = min(16 * copies, piece)
        seconds = _estimate_seconds(Cohort(spec, member.take([0] * copies)))
    return Compilation(trial.fields, seconds / copies + _STORING_SECONDS, size, piece)


def _estimate_seconds(cohort: Cohort) -> float:
    """How long the whole clock would take, going by the quickest of its first steps."""
    simulation, steps = CompiledSimulation(cohort, range(len(cohort.members))), []
    started = time.perf_counter()
    simulation.initialize()
    seconds = time.perf_counter() - started
    while simulation.step < min(STEPS, cohort.spec.clock.steps) and simulation.ctx._stop is None:
        simulation.advance(simulation.step + 1, [])
        steps.append(simulation.call_seconds)
    return seconds + min(steps, default=0) * cohort.spec.clock.steps
