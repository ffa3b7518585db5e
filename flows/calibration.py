"""The flow that searches for the parameters that fit the observations best."""

from dataclasses import replace

from prefect import get_run_logger

from prefect_ensemble.analysis.search.calibration import CalibrationResult, Calibrator
from prefect_ensemble.integration.assets import materialized
from prefect_ensemble.integration.flow_defaults import ensemble_flow
from prefect_ensemble.integration.schedules.dates import dated
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.study.study import Study, as_study
from prefect_ensemble.tasks.scoring import score_members
from prefect_ensemble.tasks.stages import flow_runner


@ensemble_flow("calibrate")
def calibrate(
    study: Study | str, overwrite: bool = False, accept_change: bool = False
) -> CalibrationResult:
    """Find the parameters that fit a study's observations best.

    The study's `calibrate` section gives their ranges. Rounds that have been finished are replayed
    from the store. This needs the `calibrate` extra.

    Args:
        study: A study, or the path of its file.
        overwrite: Start again, whatever the calibration's store holds.
        accept_change: Go on after a change to the model or its inputs, and record it.

    Returns:
        A result with the best `parameters`, their `score`, and the `member` of the `store` that has
        them. It also says whether the search `converged`, and how many members `failed`.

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
    study = dated(as_study(study))
    calibrator = Calibrator(study, overwrite=overwrite, accept_change=accept_change)
    with flow_runner(study, calibrator.place) as runner:
        result = calibrator.run(runner)
    with Lease(calibrator.place, wait=True) as writer:
        result = replace(result, scores=score_members(writer, study, result.member))
    materialized(result.store, [], {"members": result.members, "computed": result.computed})
    get_run_logger().info("%s", result)
    return result
