"""The rules by which a store is moved forward in time."""

import dataclasses

from prefect.context import FlowRunContext

from prefect_ensemble.errors import InputError
from prefect_ensemble.integration.schedules.dates import scheduled_time
from prefect_ensemble.integration.schedules.stops import require_dates, stop_after, stop_at
from prefect_ensemble.store.catalog import find_catalog
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import Place
from prefect_ensemble.study.clock import Clock, ClockSpec
from prefect_ensemble.study.section import under
from prefect_ensemble.study.store_date import has_date
from prefect_ensemble.study.study import Study

_STOP_LABEL = "prefect-ensemble.stop"


def take_turn(place: Place) -> Lease:
    """The stop depends on the store's clock, so runs must queue before they read it."""
    return Lease(dataclasses.replace(place, name=f"{place.name}.advance"), wait=True)


def advancing_clock(study: Study) -> ClockSpec:
    """Refuses a study that cannot be advanced."""
    with under(study.file):
        if study.clock is None or study.clock.step is None:
            raise InputError("clock: to be advanced, a study needs start, stop and step. Add them.")
        if has_date(study.store or ""):
            raise InputError("store: an advance moves one store forward. Take {date} out.")
    return study.clock


def choose_stop(spec: ClockSpec, place: Place, by: float | str | None) -> float | str:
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


def remember_stop(stop: float | str) -> None:
    """On the flow run, so that its retry finishes this period and does not add another."""
    context = FlowRunContext.get()
    if context and context.flow_run:
        context.client.update_flow_run_labels(context.flow_run.id, {_STOP_LABEL: str(stop)})


def check_advance(study: Study, by: float | str | None) -> None:
    """When a study is deployed, and not in the night when the first run is due."""
    clock = Clock(advancing_clock(study))
    if by is None:
        require_dates(clock)
    else:
        with under("by"):
            stop_after(clock, by)
