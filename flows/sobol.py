"""The flow that finds which parameters matter."""

from dataclasses import replace

from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact

from prefect_ensemble.analysis.designs import beside
from prefect_ensemble.analysis.plots.sensitivity import draw_indices
from prefect_ensemble.analysis.search.sensitivity import SensitivityResult, SobolAnalysis
from prefect_ensemble.integration.flow_defaults import ensemble_flow
from prefect_ensemble.integration.reports.markdown import artifact_key
from prefect_ensemble.integration.reports.scores import sensitivity_report
from prefect_ensemble.integration.task_defaults import relayed_logs
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.study.study import Study, as_study
from prefect_ensemble.tasks.executor import ClusterExecutor


@ensemble_flow("sensitivity")
def sensitivity(
    study: Study | str, overwrite: bool = False, accept_change: bool = False
) -> SensitivityResult:
    """Run the Sobol design of the study's `sensitivity` section, and estimate its indices.

    Failed members are logged, reported and counted in the result; they are not raised.

    Args:
        study: A study, or the path of its file.
        overwrite: Start again, whatever the design's store holds.
        accept_change: Go on after a change to the model or its inputs, and record it.
    """
    study = as_study(study)
    analysis = SobolAnalysis(study, overwrite=overwrite, accept_change=accept_change)
    with relayed_logs():
        result = analysis.run(ClusterExecutor(study, analysis.place))
    png, picture = draw_indices(result), beside(analysis.place, "indices.png")
    with Lease(analysis.place, wait=True) as writer:
        picture.volume.put(picture.name, png, writer.grant)
    result = replace(result, picture=picture.location)
    report = sensitivity_report(result, png)
    create_markdown_artifact(report, artifact_key(study.name, "sensitivity"), "Sobol indices")
    for caveat in result.caveats:
        get_run_logger().warning("%s", caveat)
    return result
