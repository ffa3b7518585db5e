"""Offering studies in the Prefect UI from this process, without a work pool."""

import asyncio
import contextlib
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zoneinfo import available_timezones

import httpx
from prefect import Flow, get_client
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import TerminationSignal
from prefect.runner import Runner
from prefect.schedules import Cron, Schedule
from prefect.settings import PREFECT_API_URL, PREFECT_UI_URL
from prefect.types.entrypoint import EntrypointType

from prefect_ensemble.blocks import EnsembleCluster, EnsembleStore
from prefect_ensemble.errors import InputError
from prefect_ensemble.integration.flow_defaults import EnsembleFlow
from prefect_ensemble.study.study import Study

StudySource = Study | str | os.PathLike[str]
_POLL_SECONDS = 2


class StudyServer:
    """Prefect's runner, which starts each run in a process of its own."""

    def __init__(self, limit: int | None = None) -> None:
        if limit is not None and limit < 1:
            raise InputError(f"The limit cannot be {limit}. Allow at least 1 run.")
        _require_server()
        self._runner = Runner("prefect-ensemble", query_seconds=_POLL_SECONDS, limit=limit)
        for block in (EnsembleStore, EnsembleCluster):
            block.register_type_and_schema()

    def add(self, name: str, flow: Flow[..., Any], **options: Any) -> None:
        """Add a deployment.

        `options` are those of `Flow.serve`, such as `schedule` and `triggers`.
        """
        if isinstance(flow, EnsembleFlow):
            flow.is_served = True
        added = self._runner.add_flow(
            flow, name, entrypoint_type=EntrypointType.MODULE_PATH, **options
        )
        page = f"{PREFECT_UI_URL.value()}/deployments/deployment/{added}"
        print(f"{flow.name}/{name}: {page}", flush=True)

    def run(self) -> None:
        """Schedules are paused when this ends."""
        print("Waiting for runs. Press Ctrl-C to stop.", flush=True)
        with contextlib.suppress(KeyboardInterrupt, TerminationSignal):
            asyncio.run(self._runner.start())


def deployment_names(studies: Sequence[StudySource]) -> list[str]:
    """Name each study after its file's stem, with its folder's name where two share one."""
    if not studies:
        raise InputError("There is nothing to serve. Give at least one study file.")
    paths = [
        Path(each.file or each.folder / f"{each.name}.yaml")
        if isinstance(each, Study)
        else Path(each)
        for each in studies
    ]
    stems: Mapping[str, int] = Counter(path.stem for path in paths)
    names = [
        path.stem if stems[path.stem] == 1 else f"{path.resolve().parent.name}-{path.stem}"
        for path in paths
    ]
    names = [re.sub("[/%&<>]", "-", name) for name in names]  # Prefect forbids these
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"Two studies would both be served as '{name}'. Rename one file.")
    return names


def cron_schedule(cron: str | None, timezone: str | None) -> Schedule | None:
    if cron is None:
        if timezone:
            raise InputError("A time zone belongs to a schedule. Give a cron expression too.")
        return None
    try:
        CronSchedule(cron=cron)
    except ValueError:
        raise InputError(
            f"'{cron}' is not a cron expression. Give minute, hour, day, month and weekday, in "
            "quotes: '0 2 * * *' is 02:00 every day."
        ) from None
    if timezone and timezone not in available_timezones():
        raise InputError(f"There is no time zone '{timezone}'. Give one such as Europe/Oslo.")
    return Cron(cron, timezone=timezone)


def _require_server() -> None:
    remedy = (
        "Keep `prefect server start` running, and set PREFECT_API_URL=http://127.0.0.1:4200/api."
    )
    if not PREFECT_API_URL.value():
        raise InputError(f"Serving needs a Prefect server, and none is configured. {remedy}")
    try:
        get_client(sync_client=True).hello()
    except httpx.HTTPError:
        raise InputError(
            f"No Prefect server answers at {PREFECT_API_URL.value()}. {remedy}"
        ) from None
