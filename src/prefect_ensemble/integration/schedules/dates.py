"""The time that a run was scheduled for, which a late start or a retry does not change."""

import datetime
from uuid import UUID
from zoneinfo import ZoneInfo

from prefect import get_client
from prefect.context import FlowRunContext
from prefect.runtime import flow_run

from prefect_ensemble.errors import InputError
from prefect_ensemble.store.catalog import find_catalog
from prefect_ensemble.store.place import locate
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.date_placeholder import has_date
from prefect_ensemble.study.dating import date_of, filled
from prefect_ensemble.study.study import Study


def scheduled_time() -> datetime.datetime:
    """That of the outermost flow run, in the time zone of its deployment's schedule, or UTC."""
    context = FlowRunContext.get()
    if context is None or context.flow_run is None:
        return datetime.datetime.now(datetime.UTC)
    run, zones, client = context.flow_run, [], get_client(sync_client=True)
    if run.parent_task_run_id:
        run = client.read_flow_run(UUID(str(flow_run.root_flow_run_id)))
    if run.deployment_id:
        schedules = client.read_deployment(run.deployment_id).schedules
        # A run made by hand has no schedule of its own, and takes the first.
        schedules.sort(key=lambda each: run.created_by is None or each.id != run.created_by.id)
        zones = [getattr(each.schedule, "timezone", None) for each in schedules]
    when = run.expected_start_time or datetime.datetime.now(datetime.UTC)
    zone = ZoneInfo(zones[0]) if zones and zones[0] else datetime.UTC
    return datetime.datetime.fromtimestamp(when.timestamp(), zone)


def scheduled(study: Study) -> Study:
    """The study, which from here on takes the scheduled time for `{date}`, if it names none."""
    if study.run_date or filled(study) is study:
        return study
    return study.replace(run_date=scheduled_time())


def dated(study: Study) -> Study:
    """The study with the scheduled date filled in, if the state that it starts from fits that."""
    follows_date = has_date(study.store or "") or (study.clock and has_date(str(study.clock.start)))
    study = filled(scheduled(study))
    if follows_date and study.start_from and not study.start_from.spin_up:
        origin = find_catalog(locate(study.locate(study.start_from.store)))
        if origin and origin.clock.origin is not None and origin.was_extended:
            _refuse_later_origin(origin.clock, date_of(study))
    return study


def _refuse_later_origin(origin: Clock, when: datetime.datetime) -> None:
    """An advancing store keeps only its latest state, which is not that of a date gone by."""
    (end,) = origin.labels(range(origin.steps, origin.steps + 1))
    if end.timetuple()[:6] > when.astimezone(datetime.UTC).timetuple()[:6]:
        raise InputError(
            f"start_from: this run is for {when:%Y-%m-%d %H:%M}, but that store has since been "
            f"advanced to {origin.describe(origin.steps)}. To make up for the date, advance "
            "another store to it, and start from that."
        )
