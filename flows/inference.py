"""The flow that finds which parameters are plausible, given the observations."""

import os
from pathlib import Path

from prefect import Flow, get_run_logger

from prefect_ensemble.analysis.plots.posterior import add_pictures
from prefect_ensemble.analysis.search.posterior.inference import Inference
from prefect_ensemble.analysis.search.posterior.result import PosteriorResult
from prefect_ensemble.integration.assets import materialized
from prefect_ensemble.integration.flow_defaults import ensemble_flow
from prefect_ensemble.integration.reports.artifacts import publish
from prefect_ensemble.integration.reports.markdown import escape
from prefect_ensemble.integration.reports.scores import posterior_report
from prefect_ensemble.integration.run_names import first_name
from prefect_ensemble.integration.task_runner import flow_runner
from prefect_ensemble.study.study import Study, as_study


@ensemble_flow("posterior")
def posterior(
    study: Study | str, overwrite: bool = False, accept_change: bool = False
) -> PosteriorResult:
    """Sample the posterior of the study's `posterior` section. Finished rounds are replayed.

    Failed members and doubts about the sample are logged and reported; they are not raised.

    Args:
        study: A study, or the path of its file.
        overwrite: Start again, whatever the posterior's store and rounds hold.
        accept_change: Go on after a change to the model or its inputs, and record it.
    """
    return _run(Inference(as_study(study), overwrite=overwrite, accept_change=accept_change))


def posterior_flow(study: Study | str | os.PathLike[str]) -> Flow[[], PosteriorResult]:
    """A flow to deploy, which samples this study's posterior. Each run reads its file afresh."""
    source = study if isinstance(study, Study) else Path(study).expanduser().absolute()
    name = as_study(source).name

    def run_posterior() -> PosteriorResult:
        return _run(Inference(as_study(source)))

    run_posterior.__doc__ = (
        f"Samples the posterior of {escape(name)}. The report is under each run's **Artifacts**."
    )
    flow = ensemble_flow("posterior")(run_posterior)
    flow.flow_run_name = lambda: first_name(name)
    return flow


def _run(inference: Inference) -> PosteriorResult:
    with flow_runner(inference.study, inference.place) as runner:
        result, pictures = add_pictures(inference, inference.run(runner))
    publish(posterior_report(result, pictures), inference.study.name, "posterior", "Posterior")
    materialized(result.store, [], {"runs": result.runs, "computed": result.computed})
    get_run_logger().info("%s", result)
    for warning in result.warnings:
        get_run_logger().warning("%s", warning)
    return result
