"""Leaving a report in the Prefect UI."""

import logging

from prefect.artifacts import create_markdown_artifact

from prefect_ensemble.integration.reports.markdown import artifact_key
from prefect_ensemble.integration.server.outage import ServerLostError

logger = logging.getLogger(__name__)


def publish(markdown: str, study_name: str, kind: str, description: str) -> None:
    """The store has the results, so no fault here may fail a run."""
    try:
        create_markdown_artifact(markdown, artifact_key(study_name, kind), description)
    except ServerLostError:
        pass  # which the run says once
    except Exception as error:
        logger.warning("The %s could not be published: %s", kind, error)
