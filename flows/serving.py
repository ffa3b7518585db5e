"""Running the flows of some studies whenever the Prefect UI or a schedule asks."""

from typing import Any

from prefect_ensemble.blocks import EnsembleCluster, EnsembleStore
from prefect_ensemble.flows.deployable import study_flow
from prefect_ensemble.integration.forms.settings import load_block
from prefect_ensemble.integration.serving import (
    StudyServer,
    StudySource,
    cron_schedule,
    deployment_names,
)


def serve(
    *studies: StudySource,
    cron: str | None = None,
    timezone: str | None = None,
    limit: int | None = None,
    **options: Any,
) -> None:
    """Offer studies in the Prefect UI, and run them on request until you interrupt this.

    Each study becomes a deployment that is named after its file. A Prefect server must be running.

    Args:
        *studies: Studies, or the paths of their files.
        cron: Also run each on this schedule, such as `0 2 * * *`.
        timezone: The schedule's time zone, such as Europe/Oslo. By default it is UTC.
        limit: The most runs at once.
        **options: Those of `study_flow`, such as `advance=True`.

    Example:
        Each run imports your script, so it needs the guard.

        >>> from prefect_ensemble.flows import serve
        >>> if __name__ == "__main__":  # doctest: +SKIP
        ...     serve("nightly.yaml", cron="0 2 * * *", advance=True)
    """
    schedule = cron_schedule(cron, timezone)
    flows = [study_flow(study, **options) for study in studies]
    server = StudyServer(limit)
    for kind, key in ((EnsembleStore, "store_block"), (EnsembleCluster, "cluster_block")):
        if options.get(key):
            load_block(kind, options[key])  # type: ignore[type-var]
    for name, flow in zip(deployment_names(studies), flows, strict=True):
        server.add(name, flow, schedule=schedule)
    server.run()
