"""The flows that calibrate a study, sample its posterior, and find which parameters matter."""

import os
from collections.abc import Sequence
from typing import Any

from prefect import Flow, get_run_logger
from prefect.runtime import flow_run

from prefect_ensemble.analysis.search.calibration import CalibrationResult
from prefect_ensemble.analysis.search.posterior.result import PosteriorResult
from prefect_ensemble.analysis.search.sensitivity import SensitivityResult
from prefect_ensemble.analysis.searches import SEARCHES, check_search, run_search
from prefect_ensemble.integration.assets import materialized
from prefect_ensemble.integration.deployed_file import source_of
from prefect_ensemble.integration.flow_defaults import ensemble_flow
from prefect_ensemble.integration.forms.searches import departures, search_signature, with_entered
from prefect_ensemble.integration.reports.artifacts import publish
from prefect_ensemble.integration.reports.markdown import escape
from prefect_ensemble.integration.reports.progress import progress_artifact
from prefect_ensemble.integration.reports.results import publish_store_results
from prefect_ensemble.integration.reports.searches import search_report
from prefect_ensemble.integration.run_names import first_name
from prefect_ensemble.integration.schedules.dates import dated
from prefect_ensemble.study.study import Study, as_study
from prefect_ensemble.tasks.stages import flow_runner

_Source = Study | str | os.PathLike[str]
_COUNTS = ("members", "runs", "computed", "failed")


@ensemble_flow("calibrate")
def calibrate(
    study: Study | str, overwrite: bool = False, accept_change: bool = False
) -> CalibrationResult:
    """Find a study's best parameters, on the study's cluster.

    The study's `calibrate` section gives their ranges. Rounds that have been finished are not run
    again.

    Args:
        study: A study, or the path of its file.
        overwrite: Start again, whatever the calibration's store holds.
        accept_change: Go on after a change to the model or its inputs, and record it.

    Returns:
        The same result as the function `prefect_ensemble.calibrate`.

    Example:
        The number of the sick halves each day, so they recover at the rate log(2).

        >>> import xarray as xr
        >>> from prefect_ensemble import Study
        >>> from prefect_ensemble.flows import calibrate
        >>> sick = xr.DataArray([50, 25], {"time": [1, 2]}, name="infected")
        >>> study = Study(
        ...     model="sir",
        ...     clock={"stop": 2, "step": 0.5},
        ...     parameters={"beta": 0, "infected0": 100},
        ...     validation={"name": "ward", "data": sick, "compare": "infected"},
        ...     calibrate={"ranges": {"gamma": [0, 2]}, "budget": 48},
        ...     store="ward.zarr",
        ... )
        >>> round(calibrate(study).parameters["gamma"], 1)
        0.7
    """
    result: CalibrationResult = _run(
        "calibrate", study, overwrite=overwrite, accept_change=accept_change
    )
    return result


@ensemble_flow("sensitivity")
def sensitivity(
    study: Study | str, overwrite: bool = False, accept_change: bool = False
) -> SensitivityResult:
    """Find which parameters matter, by Sobol indices or Morris screening.

    The study's `sensitivity` section gives the ranges and the design. Failed members are reported
    and counted, and do not fail the flow. This needs the `sensitivity` extra.

    Args:
        study: A study, or the path of its file.
        overwrite: Start again, whatever the design's store holds.
        accept_change: Go on after a change to the model or its inputs, and record it.

    Returns:
        The same result as the function `prefect_ensemble.sensitivity`.

    Example:
        How many are infected at the start does not depend on `beta`.

        >>> from prefect_ensemble import Study
        >>> from prefect_ensemble.flows import sensitivity
        >>> study = Study(
        ...     model="sir",
        ...     clock={"stop": 1, "step": 1},
        ...     outputs={"variables": "infected", "at": 0},
        ...     sensitivity={"ranges": {"beta": [0, 1], "infected0": [1, 9]}, "n": 64},
        ...     store="sir.zarr",
        ... )
        >>> [indices] = sensitivity(study).indices
        >>> {name: round(total.value) for name, total in indices.total.items()}
        {'beta': 0, 'infected0': 1}
    """
    result: SensitivityResult = _run(
        "sensitivity", study, overwrite=overwrite, accept_change=accept_change
    )
    return result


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
    result: PosteriorResult = _run(
        "posterior", study, overwrite=overwrite, accept_change=accept_change
    )
    return result


def calibration_flow(study: _Source) -> Flow[..., CalibrationResult]:
    """Make a flow to deploy, which calibrates one study.

    Its Run form has the budget and the seed. Another seed gets a store of its own.

    Args:
        study: A study, or the path of its file, which each run reads afresh.

    Example:
        >>> from pathlib import Path
        >>> from prefect_ensemble.flows import calibration_flow
        >>> _ = Path("flu.yaml").write_text('''
        ... model: sir
        ... clock: {stop: 14, step: 0.1}
        ... validation: {name: school, file: sick.csv, compare: infected}
        ... calibrate: {ranges: {beta: [0, 3]}}
        ... ''')
        >>> list(calibration_flow("flu.yaml").parameters.properties)
        ['budget', 'seed']
    """
    return _deployable("calibrate", study)


def sensitivity_flow(study: _Source) -> Flow[..., SensitivityResult]:
    """Make a flow to deploy, which finds which parameters of one study matter.

    Its Run form has the size of the design and the seed. Another seed gets a store of its own.

    Args:
        study: A study, or the path of its file, which each run reads afresh.

    Example:
        >>> from pathlib import Path
        >>> from prefect_ensemble.flows import sensitivity_flow
        >>> _ = Path("flu.yaml").write_text('''
        ... model: sir
        ... clock: {stop: 14, step: 0.1}
        ... sensitivity: {ranges: {beta: [0, 3], gamma: [0, 1]}}
        ... ''')
        >>> list(sensitivity_flow("flu.yaml").parameters.properties)
        ['n', 'seed']
    """
    return _deployable("sensitivity", study)


def posterior_flow(study: _Source) -> Flow[..., PosteriorResult]:
    """Make a flow to deploy, which samples the posterior of one study.

    Its Run form has the budget and the seed. Another seed gets a store of its own.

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
        >>> list(posterior_flow("flu.yaml").parameters.properties)
        ['budget', 'seed']
    """
    return _deployable("posterior", study)


def _deployable(section: str, study: _Source) -> Flow[..., Any]:
    source = source_of(study)
    loaded = as_study(source)
    signature = search_signature(loaded, section)

    def run(**entered: Any) -> Any:
        usual = as_study(source)
        varied = with_entered(usual, section, entered)
        return _run(section, varied, departures(usual, varied, section))

    run.__signature__ = signature  # type: ignore[attr-defined]
    run.__doc__ = (
        f"Runs `{section}` for the study {escape(loaded.name)}. Choose **Custom run** to change "
        "its values. The report is under each run's **Artifacts**."
    )

    def name() -> str:
        usual = {key: each.default for key, each in signature.parameters.items()}
        given = flow_run.parameters.items()
        entered = [f"{key}={value}" for key, value in given if value not in (usual.get(key), None)]
        subject = f"{loaded.name}: {SEARCHES[section][0].ending}"
        return first_name(", ".join([subject, *["what-if"] * bool(entered), *entered]))

    flow = ensemble_flow(section)(run)
    flow.flow_run_name = name
    return flow


def _run(section: str, study: Study | str, what_if: Sequence[str] = (), **options: bool) -> Any:
    """Run a search and report on it. `what_if` says how it departs from the deployed study."""
    search = check_search(section, dated(as_study(study)), None, **options)
    name, logger = search.study.name + " what-if" * bool(what_if), get_run_logger()
    subject = f"{name} {search.ending}"
    with flow_runner(search.study, search.place) as runner, progress_artifact(subject):
        result, pictures = run_search(search, runner)
    publish_store_results(subject, search.place, search.study)
    report = search_report(search, result, pictures, subject, what_if)
    description = search.ending.capitalize() + f": what-if, {', '.join(what_if)}" * bool(what_if)
    publish(report, name, search.ending, description)
    materialized(result.store, [], {key: getattr(result, key) for key in _COUNTS})
    logger.info("%s", result)
    for warning in result.warnings:
        logger.warning("%s", warning)
    return result
