"""Saying at which step and model time a member failed."""

from prefect_ensemble.engine.simulation.casting import OutputError
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.model.failures import Moment
from prefect_ensemble.study.clock import Clock


def moment(clock: Clock, step: int, relation: str = "At") -> Moment:
    return Moment(f"{relation} step {step}, time {clock.describe(step)}.")


def present_step(simulation: Simulation) -> int:
    """Within a stretch of steps only the context counts them, and after it only the simulation."""
    return max(simulation.ctx.step, simulation.step)


def note_moment(error: BaseException, simulation: Simulation) -> None:
    """Add it to the error's notes, which Python's own traceback shows too."""
    clock = simulation.spec.clock
    # A model may raise one and the same object again.
    error.__notes__ = [n for n in getattr(error, "__notes__", []) if not isinstance(n, Moment)]
    if clock.steps:
        # Scalars are checked some steps after they were taken.
        relation = "At or before" if isinstance(error, OutputError) else "At"
        relation = "In initialize, before" if simulation.ctx._is_initializing else relation
        error.add_note(moment(clock, present_step(simulation), relation))
