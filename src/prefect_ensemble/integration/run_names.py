"""Naming a flow run after what it computes, unless a person has named it."""

import contextlib
import datetime
import functools
import hashlib
import re
import time
from typing import Any
from uuid import UUID

from coolname.data import config as word_lists
from prefect import get_client, get_run_logger
from prefect.context import FlowRunContext

from prefect_ensemble._compat.prefect import is_suggested_name
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.integration.run_context import RunContext
from prefect_ensemble.integration.server.outage import ServerLostError
from prefect_ensemble.io.backoff import Backoff
from prefect_ensemble.io.wording import counted
from prefect_ensemble.processes.threads import in_thread

_LONGEST = 100
_PATIENCE_SECONDS = 20.0


def first_name(study_name: str, date: datetime.datetime | None = None) -> str:
    """Return a flow run's name for as long as only its study is known."""
    return _typed_name(study_name) or ", ".join([study_name, *_day(date)])


def name_run(setup: Setup, run_context: RunContext) -> None:
    """Give the flow run its full name, once its members are known."""
    context, study, count = FlowRunContext.get(), setup.study.name, len(setup.experiment.members)
    if context is None or context.flow_run is None:
        return
    members = "what-if, " * run_context.is_what_if + counted(count, "member")
    name = ", ".join([f"{study}: {members}", *_day(setup.study.run_date), *run_context.details])
    get_run_logger().info("Running %.1000s.", name)
    if _typed_name(study):
        return
    if len(name) > _LONGEST:
        name = f"{name[: _LONGEST - 10]}... {hashlib.sha256(name.encode()).hexdigest()[:6]}"
    context.flow_run.name = name
    in_thread(_rename, context.flow_run.id, name)


def _day(date: datetime.datetime | None) -> list[str]:
    return [f"{date:%Y-%m-%d}"] if date else []


def _rename(run: UUID, name: str) -> None:
    """Beside the work, which a slow server must not hold up. A busy one is asked again."""
    backoff, deadline = Backoff(0.2, 2), time.monotonic() + _PATIENCE_SECONDS
    while True:
        with contextlib.suppress(ServerLostError):
            get_client(sync_client=True).set_flow_run_name(run, name)
            return
        if not backoff.wait(deadline):
            return


def _typed_name(study_name: str) -> str | None:
    """Return the run's name if a person typed it.

    Prefect does not record who chose a name, so we recognize those that it or we made up.
    """
    context = FlowRunContext.get()
    name = context.flow_run.name if context and context.flow_run else study_name
    adjective, _, animal = name.partition("-")
    is_ours = name == study_name or re.match(
        rf"{re.escape(study_name)}: (what-if, )?[\d,]+ member", name
    )
    is_prefects = adjective in _words("adj_any") and animal in _words("subj")
    return None if is_ours or is_prefects or is_suggested_name(name) else name


@functools.cache
def _words(kind: str) -> frozenset[str]:
    """Return the words from which Prefect's server makes up the names of runs."""
    entry: Any = word_lists[kind]
    return frozenset(entry.get("words", ())).union(*map(_words, entry.get("lists", ())))
