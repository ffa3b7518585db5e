"""Leaving a report in the Prefect UI."""

import contextlib
import logging
from collections.abc import Callable

from prefect import get_client
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.filters import ArtifactFilter
from prefect.context import FlowRunContext

from prefect_ensemble.integration.reports.markdown import artifact_key, escape
from prefect_ensemble.integration.server.outage import ServerLostError

logger = logging.getLogger(__name__)


def publish(markdown: str, study_name: str, kind: str, description: str) -> None:
    """Leave an artifact. The store has the results, so no fault here may fail a run."""
    withdraw_earlier_tries(study_name, kind)
    try:
        create_markdown_artifact(markdown, artifact_key(study_name, kind), description)
    except ServerLostError:
        pass  # which the run says once
    except Exception as error:
        logger.warning("The %s could not be published: %s", kind, error)


def withdraw_earlier_tries(study_name: str, kind: str) -> None:
    """If this flow run is a retry, delete what it has published of a kind."""
    context = FlowRunContext.get()
    if context and context.flow_run and context.flow_run.run_count > 1:
        withdraw(study_name, kind)


def withdraw(study_name: str, kind: str) -> None:
    """Delete what this flow run has published of a kind, since it is out of date."""
    context = FlowRunContext.get()
    if context and context.flow_run:
        ours = {"key": [artifact_key(study_name, kind)], "flow_run_id": [context.flow_run.id]}
        wanted = ArtifactFilter.model_validate({key: {"any_": ours[key]} for key in ours})
        with contextlib.suppress(Exception):  # as above
            client = get_client(sync_client=True)
            for artifact in client.read_artifacts(artifact_filter=wanted):
                client.delete_artifact(artifact.id)


def safely(what: str, write: Callable[[], str]) -> str:
    """Write a part of a report. The results are safe by now, so no fault may fail the run."""
    try:
        return write()
    except Exception as error:
        return f"The {what} could not be shown: {escape(error)}"
