"""The flow that finds which parameters are plausible, given the observations."""

import os
from pathlib import Path

from prefect import Flow, get_run_logger

from prefect_ensemble.analysis.plots.posterior import add_pictures
from prefect_ensemble.analysis.search.posterior.inference import Inference, posterior_section
from prefect_ensemble.analysis.search.posterior.result import PosteriorResult
from prefect_ensemble.integration.assets import materialized
from prefect_ensemble.integration.flow_defaults import ensemble_flow
from prefect_ensemble.integration.reports.artifacts import publish
from prefect_ensemble.integration.reports.markdown import escape
from prefect_ensemble.integration.reports.scores import posterior_report
from prefect_ensemble.integration.run_names import first_name
from prefect_ensemble.integration.schedules.dates import dated
from prefect_ensemble.study.study import Study, as_study
from prefect_ensemble.tasks.stages import flow_runner


@ensemble_flow("posterior")
def posterior(
    study: Study | str, overwrite: bool = False, accept_change: bool = False
) -> PosteriorResult:
    """Find the parameters that a study's observations allow, on the study's cluster.

    The study's `posterior` section gives the priors. Rounds that have been finished are replayed.
    Failed members and doubts about the sample are reported, and do not fail the flow.

    Args:
        study: A study, or the path of its file.
        overwrite: Start again, whatever the posterior's store and rounds hold.
        accept_change: Go on after a change to the model or its inputs, and record it.

    Returns:
        The same result as the function `prefect_ensemble.posterior`.

    Example:
        >>> import xarray as xr
        >>> from prefect_ensemble import Study
        >>> from prefect_ensemble.flows import posterior
        >>> sick = xr.DataArray([2, 3], {"time": [2, 4]}, name="infected")
        >>> study = Study(
        ...     model="sir",
        ...     clock={"stop": 4, "step": 1},
        ...     validation=dict(name="ward", data=sick, compare="infected", error="poisson"),
        ...     posterior={"ranges": {"beta": [0, 1]}, "members": 100},
        ...     store="ward.zarr",
        ... )
        >>> beta = posterior(study).parameters["beta"]
        >>> beta.q05 < 0.5 < beta.q95
        True
    """
    return _run(Inference(dated(as_study(study)), overwrite=overwrite, accept_change=accept_change))


def posterior_flow(study: Study | str | os.PathLike[str]) -> Flow[[], PosteriorResult]:
    """Make a flow to deploy, which samples the posterior of one study and has no parameters.

    Args:
        study: A study, or the path of its file, which each run reads afresh.

    Example:
        >>> from pathlib import Path
        >>> from prefect_ensemble.flows import posterior_flow
        >>> _ = Path("flu.yaml").write_text('''
        ... model: sir
        ... clock: {stop: 14, step: 0.1}
        ... validation: {name: school, file: sick.csv, compare: infected, error: poisson}
        ... posterior: {ranges: {beta: [0, 3]}}
        ... ''')
        >>> flu = posterior_flow("flu.yaml")
        >>> flu.name
        'posterior'
    """
    source = study if isinstance(study, Study) else Path(study).expanduser().absolute()
    posterior_section(loaded := as_study(source))
    name = loaded.name

    def run_posterior() -> PosteriorResult:
        return _run(Inference(dated(as_study(source))))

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
