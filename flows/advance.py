"""The flow that moves a store forward in time."""

from collections.abc import Sequence

from prefect import get_run_logger

from prefect_ensemble.engine.planning.setup import place_of
from prefect_ensemble.engine.summary import Summary, require_success
from prefect_ensemble.errors import InputError
from prefect_ensemble.flows.ensemble import prepared, run_to_completion
from prefect_ensemble.integration.flow_defaults import ensemble_flow, name_run
from prefect_ensemble.integration.schedules.advancing import (
    advancing_clock,
    choose_stop,
    remember_stop,
    take_turn,
)
from prefect_ensemble.study.study import Study, as_study


@ensemble_flow("advance-ensemble")
def advance_ensemble(
    study: Study | str, by: float | str | None = None, to: float | str | None = None
) -> Summary:
    """Move a study's store forward from its archived state: by default, to the scheduled time.

    Args:
        study: A study, or the path of its file.
        by: A period to add to the store's clock, such as 1d, or a number in the clock's unit.
        to: The label to stop at.

    Raises:
        InputError: The study was refused, and nothing was changed.
        MembersFailedError: Some members failed; the others are stored.
    """
    return advance(as_study(study), by, to)


def advance(
    study: Study, by: float | str | None, to: float | str | None, details: Sequence[str] = ()
) -> Summary:
    """The body of `advance_ensemble`. `details` go into the run's name."""
    spec, place = advancing_clock(study), place_of(study)
    if by is not None and to is not None:
        raise InputError("Give either by or to, not both.")
    with take_turn(place):
        stop = to if to is not None else choose_stop(spec, place, by)
        get_run_logger().info("Advancing %s to %s.", place.location, stop)
        setup = prepared(study.replace(clock={**dict(spec), "stop": stop}))
        name_run(setup, [f"to {stop}", *details])
        if by is not None:
            remember_stop(stop)
        return require_success(run_to_completion(setup, wait=True))
