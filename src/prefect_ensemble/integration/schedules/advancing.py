"""The rules by which a store is moved forward in time."""

import dataclasses
import datetime

from prefect import get_run_logger
from prefect.context import FlowRunContext

from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.errors import InputError
from prefect_ensemble.integration.cancellation import wait_for
from prefect_ensemble.integration.run_context import RunContext
from prefect_ensemble.integration.run_names import name_run
from prefect_ensemble.integration.schedules.dates import scheduled_time
from prefect_ensemble.integration.schedules.stops import require_dates, stop_after, stop_at
from prefect_ensemble.store.catalog import find_catalog
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import Place
from prefect_ensemble.study.clock import Clock, ClockSpec
from prefect_ensemble.study.date_placeholder import has_date
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study

_STOP_LABEL = "prefect-ensemble.stop"


def take_turn(place: Place) -> Lease:
    """The stop depends on the store's clock, so runs must queue before they read it."""
    turn = dataclasses.replace(place, name=f"{place.name}.advance")
    wait_for(turn)
    return Lease(turn, wait=True)


def advancing_clock(study: Study) -> ClockSpec:
    """Refuses a study that cannot be advanced."""
    with under(study.file):
        if study.clock is None or study.clock.step is None:
            raise InputError("clock: to be advanced, a study needs start, stop and step. Add them.")
        if has_date(study.store or ""):
            raise InputError("store: an advance moves one store forward. Take {date} out.")
        if has_date(str(study.clock.start)):
            raise InputError("clock.start: an advance keeps one start. Put a date for {date}.")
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
        clock = clock_until(spec, catalog.clock.describe(catalog.clock.steps))
    with under("by"):
        return stop_after(clock, by)


def clock_until(spec: ClockSpec, stop: float | str) -> Clock:
    return Clock(ClockSpec(**{**dict(spec), "stop": stop}))


def refuse_future(clock: Clock) -> None:
    """For a deployment that follows the calendar, as its store could never come back."""
    assert clock.spec is not None
    latest = stop_at(clock, max(scheduled_time(), datetime.datetime.now(datetime.UTC)))
    if clock.steps > clock_until(clock.spec, latest).steps:
        raise InputError(
            f"that would move the store to {clock.describe(clock.steps)}, which is yet to come, "
            "and a store never moves back. This deployment follows the calendar, so it can go as "
            f"far as {latest}. To go there, leave the fields 'by' and 'to' empty."
        )


def ends_early(clock: Clock) -> bool:
    """Tell whether a clock ends before the time that the run was scheduled for."""
    assert clock.spec is not None
    return clock.steps < clock_until(clock.spec, stop_at(clock, scheduled_time())).steps


def _stored_clock(place: Place, clock: Clock) -> Clock | None:
    """The store's clock, if it reaches at least as far as this one."""
    catalog = find_catalog(place)
    if catalog and catalog.clock.agrees_with(clock) and catalog.clock.steps >= clock.steps:
        return catalog.clock
    return None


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


def tell_move(setup: Setup, run_context: RunContext) -> RunContext:
    """In the log and in the run's name."""
    clock, store = setup.experiment.clock, setup.place.location
    stored = _stored_clock(setup.place, clock)
    end = stored.describe(stored.steps) if stored else clock.describe(clock.steps)
    message = "%s is already at %s, so it does not move." if stored else "Advancing %s to %s."
    get_run_logger().info(message, store, end)
    move = f"already at {end}" if stored else f"to {end}"
    name_run(setup, dataclasses.replace(run_context, details=(move, *run_context.details)))
    return dataclasses.replace(
        run_context, is_overtaken=bool(stored and stored.steps > clock.steps)
    )
