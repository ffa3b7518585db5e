"""The time that a run was scheduled for, which a late start or a retry does not change."""

import datetime
from uuid import UUID
from zoneinfo import ZoneInfo

from prefect import get_client
from prefect.context import FlowRunContext
from prefect.runtime import flow_run

from prefect_ensemble.study.store_date import fill_date, has_date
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


def dated(study: Study) -> Study:
    """The study, with the scheduled date in its store's path."""
    if study.store is None or not has_date(study.store):
        return study
    return study.replace(store=fill_date(study.store, scheduled_time()))
