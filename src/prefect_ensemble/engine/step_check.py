"""Checking that a stepped program's restart files hold all of its state."""

from typing import Any

import numpy as np

from prefect_ensemble.engine.running.trial import trial
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.plain import PlainSimulation
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.model.adapters.program.stepped import SteppedProgram
from prefect_ensemble.model.failures import user_traceback
from prefect_ensemble.study.members import Members


def is_stepped_program(spec: SimulationSpec) -> bool:
    return issubclass(spec.classes[0], SteppedProgram)


def compare_steps(spec: SimulationSpec, member: Members, tolerance: float) -> tuple[bool, str]:
    """Hold two steps against one run of their length. Inputs keep their first values in both."""
    if spec.clock.steps < 2:
        return True, "The clock has only one step, so there are no two to compare with one run."
    try:
        (two, is_random), (one, _) = (_run(spec, member, ends) for ends in ([1, 2], [2]))
    except Exception as error:
        return False, f"One run of the length of two steps fails. {user_traceback(error)}"
    if is_random:
        return True, "Each step has its own member_seed, so two cannot be compared with one run."
    is_exact = True
    for name, expected in one.items():
        found = two[name]
        if found.shape != expected.shape or expected.dtype.kind not in "fc":
            differs = np.array(not np.array_equal(found, expected))
        else:
            floor = tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
            differs = ~np.isclose(found, expected, tolerance, floor, equal_nan=True)
            is_exact &= np.array_equal(found, expected, equal_nan=True)
        if differs.any():
            at = np.unravel_index(differs.argmax(), differs.shape)
            return False, (
                f"Two steps give '{name}' = {found[at]}, but one run of twice the length gives "
                f"{expected[at]}. Look for state or digits that the restart files lack, for a "
                "result that sums over the run, or for inner steps that follow the clock's."
            )
    how = "bit for bit" if is_exact else f"within {tolerance:g}"
    return True, f"Two steps give the same as one run of twice the length, {how}."


def _run(spec: SimulationSpec, member: Members, ends: list[int]) -> tuple[dict[str, Any], bool]:
    """The results after runs that end at these steps, and whether those used a seed."""
    with trial(Cohort(spec, member)) as simulation:
        assert isinstance(simulation, PlainSimulation)
        (program,), ctx = simulation.processes, simulation.ctx
        assert isinstance(program, SteppedProgram)
        for start, end in zip([0, *ends], ends, strict=False):
            ctx.step, ctx.time, _ = spec.moment(start)
            ctx.dt = float(spec.clock.lengths(start, end).sum())
            program._step_to(ctx, end)
        results = {name: np.asarray(simulation.reader(name)()) for name in spec.outputs.sources}
        return results, program._uses_seed
