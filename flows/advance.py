"""The flow that moves a store forward in time."""

import dataclasses
from collections.abc import Sequence

from prefect import get_run_logger
from prefect.context import FlowRunContext

from prefect_ensemble.engine.planning.setup import place_of
from prefect_ensemble.engine.summary import Summary
from prefect_ensemble.errors import InputError
from prefect_ensemble.flows.ensemble import require_success, run_to_completion
from prefect_ensemble.flows.preparation import prepared
from prefect_ensemble.integration.flow_defaults import ensemble_flow, name_run
from prefect_ensemble.integration.schedules.dates import scheduled_time
from prefect_ensemble.integration.schedules.stops import stop_after, stop_at
from prefect_ensemble.integration.task_defaults import relayed_logs
from prefect_ensemble.store.catalog import find_catalog
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import Place
from prefect_ensemble.study.clock import Clock, ClockSpec
from prefect_ensemble.study.section import under
from prefect_ensemble.study.store_date import has_date
from prefect_ensemble.study.study import Study, as_study

_STOP_LABEL = "prefect-ensemble.stop"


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
    # The stop depends on the store's clock, so runs must queue before they read it.
    with relayed_logs():
        turn = Lease(dataclasses.replace(place, name=f"{place.name}.advance"), wait=True)
    with turn:
        stop = to if to is not None else _choose_stop(spec, place, by)
        get_run_logger().info("Advancing %s to %s.", place.location, stop)
        setup = prepared(study.replace(clock={**dict(spec), "stop": stop}))
        name_run(setup, [f"to {stop}", *details])
        if by is not None:
            _remember(stop)
        return require_success(run_to_completion(setup, wait=True))


def advancing_clock(study: Study) -> ClockSpec:
    """Refuses a study that cannot be advanced."""
    with under(study.file):
        if study.clock is None or study.clock.step is None:
            raise InputError("clock: to be advanced, a study needs start, stop and step. Add them.")
        if has_date(study.store or ""):
            raise InputError("store: an advance moves one store forward. Take {date} out.")
    return study.clock


def _choose_stop(spec: ClockSpec, place: Place, by: float | str | None) -> float | str:
    if by is None:
        return stop_at(Clock(spec), scheduled_time())
    context = FlowRunContext.get()
    if context and context.flow_run and _STOP_LABEL in context.flow_run.labels:
        return str(context.flow_run.labels[_STOP_LABEL])
    clock, catalog = Clock(spec), find_catalog(place)
    # A store with another clock is left for set-up to refuse.
    if catalog and catalog.clock.agrees_with(clock):
        end = catalog.clock.describe(catalog.clock.steps)
        clock = Clock(ClockSpec(**{**dict(spec), "stop": end}))
    with under("by"):
        return stop_after(clock, by)


def _remember(stop: float | str) -> None:
    """On the flow run, so that its retry finishes this period and does not add another."""
    context = FlowRunContext.get()
    if context and context.flow_run:
        context.client.update_flow_run_labels(context.flow_run.id, {_STOP_LABEL: str(stop)})
