"""Leaving a report in the Prefect UI."""

import contextlib
import logging
from collections.abc import Callable
from typing import cast
from uuid import UUID

from prefect import get_client
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.filters import ArtifactFilter
from prefect.context import FlowRunContext

from prefect_ensemble.integration.reports.markdown import artifact_key, escape
from prefect_ensemble.integration.server.outage import ServerLostError

logger = logging.getLogger(__name__)


def publish(
    markdown: str, study_name: str, kind: str, description: str, *, replaces: str | None = None
) -> None:
    """Leave an artifact. The store has the results, so no fault here may fail a run.

    It takes the place of an earlier try's, and of this run's of the kind that it `replaces`. Those
    go only once it is there, so that neither a reader nor a kill ever finds none.
    """
    try:
        new = create_markdown_artifact(markdown, artifact_key(study_name, kind), description)
    except ServerLostError:
        return  # which the run says once
    except Exception as error:
        logger.warning("The %s could not be published: %s", kind, error)
        return
    if is_retry():
        withdraw(study_name, kind, cast(UUID, new))
    if replaces:
        withdraw(study_name, replaces, cast(UUID, new))


def is_retry() -> bool:
    """Tell whether this flow run has had an earlier try, whose artifacts it still shows."""
    context = FlowRunContext.get()
    return bool(context and context.flow_run and context.flow_run.run_count > 1)


def withdraw(study_name: str, kind: str, successor: UUID) -> None:
    """Delete what this flow run has published of a kind, but for the artifact that replaces it."""
    context = FlowRunContext.get()
    if context and context.flow_run:
        ours = {"key": [artifact_key(study_name, kind)], "flow_run_id": [context.flow_run.id]}
        wanted = ArtifactFilter.model_validate({key: {"any_": ours[key]} for key in ours})
        with contextlib.suppress(Exception):  # as above
            client = get_client(sync_client=True)
            for artifact in client.read_artifacts(artifact_filter=wanted):
                if artifact.id != successor:
                    client.delete_artifact(artifact.id)


def safely(what: str, write: Callable[[], str]) -> str:
    """Write a part of a report. The results are safe by now, so no fault may fail the run."""
    try:
        return write()
    except Exception as error:
        return f"The {what} could not be shown: {escape(error)}"
