"""The flow that moves a store forward in time."""

import functools
from dataclasses import replace

from prefect_ensemble.engine.planning.comparison import check_store
from prefect_ensemble.engine.planning.destination import place_of
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.summary import Summary
from prefect_ensemble.errors import InputError
from prefect_ensemble.flows.ensemble import run_in_flow
from prefect_ensemble.integration.flow_defaults import ensemble_flow
from prefect_ensemble.integration.forms.variant_stores import first_fitting
from prefect_ensemble.integration.run_context import AS_WRITTEN, RunContext
from prefect_ensemble.integration.schedules.advancing import (
    advancing_clock,
    choose_stop,
    clock_until,
    ends_early,
    refuse_future,
    remember_stop,
    take_turn,
    tell_move,
)
from prefect_ensemble.integration.schedules.dates import scheduled
from prefect_ensemble.store.place import Place
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study, as_study


@ensemble_flow("advance-ensemble")
def advance_ensemble(
    study: Study | str, by: float | str | None = None, to: float | str | None = None
) -> Summary:
    """Move a study's store forward in time: by default, to the time that the run was scheduled for.

    Every member continues from its last state. Any number of advances gives the same numbers as one
    straight run, and a store never moves back.

    Args:
        study: A study, or the path of its file.
        by: A period to add to the store's clock, such as 1d, or a number in the clock's unit.
        to: The label to stop at, in place of `by`.

    Returns:
        A `Summary`, with the store and the counts of its members.

    Raises:
        InputError: The study was refused, and nothing was changed.
        MembersFailedError: Some members failed. The others are stored.

    Example:
        >>> from prefect_ensemble import Study, open_results, simulate
        >>> from prefect_ensemble.flows import advance_ensemble
        >>> clock = {"start": "2025-02-01", "stop": "2025-02-10", "step": "1d"}
        >>> study = Study(model="sir", clock=clock, store="nightly.zarr")
        >>> _ = simulate(study, study.store)
        >>> summary = advance_ensemble(study, by="2d")
        >>> open_results(summary.store).time[-1].dt.day.item()
        12
    """
    return advance(scheduled(as_study(study)), by, to)


def advance(
    study: Study,
    by: float | str | None,
    to: float | str | None,
    run_context: RunContext = AS_WRITTEN,
    *,
    beside: Place | None = None,
    follows_calendar: bool = False,
) -> Summary:
    """The body of `advance_ensemble`. A what-if stops where the store `beside` it would."""
    spec, place = advancing_clock(study), place_of(study)
    if by is not None and to is not None:
        raise InputError("Give either by or to, not both.")
    with take_turn(place):
        stop = to if to is not None else choose_stop(spec, beside or place, by)
        with under("to" if to is not None else "by" if by is not None else None):
            clock = clock_until(spec, stop)
            if follows_calendar:
                refuse_future(clock)
                run_context = replace(run_context, is_behind=ends_early(clock))
        study = study.replace(clock=clock.spec)
        setup = first_fitting(study) if run_context.is_what_if else Setup(study)
        check_store(setup, wait=True)
        run_context = tell_move(setup, run_context)
        remember = (lambda: None) if by is None else functools.partial(remember_stop, stop)
        return run_in_flow(setup, run_context, wait=True, on_accepted=remember)
