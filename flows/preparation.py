"""All that may still refuse a run, before its store is touched."""

from prefect_ensemble.engine.planning.probe import ModelError
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.integration.reports.startup_failure import report_startup_failure
from prefect_ensemble.integration.task_defaults import relayed_logs
from prefect_ensemble.study.study import Study
from prefect_ensemble.tasks.crews import reach_cluster
from prefect_ensemble.tasks.store import set_up


def prepared(study: Study | Setup, overwrite: bool = False, accept_change: bool = False) -> Setup:
    """Check the study, probe its model and reach its cluster."""
    if isinstance(study, Study):
        with relayed_logs():
            study = Setup(study, overwrite=overwrite, accept_change=accept_change)
    try:
        set_up(study)
    except ModelError as error:
        report_startup_failure(study, error)
        raise
    reach_cluster(study)
    return study
