"""The flow that searches for the parameters that fit the observations best."""

from dataclasses import replace

from prefect import get_run_logger

from prefect_ensemble.analysis.search.calibration import CalibrationResult, Calibrator
from prefect_ensemble.integration.assets import materialized
from prefect_ensemble.integration.flow_defaults import ensemble_flow
from prefect_ensemble.integration.task_runner import flow_runner
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.study.study import Study, as_study
from prefect_ensemble.tasks.scoring import score_members


@ensemble_flow("calibrate")
def calibrate(
    study: Study | str, overwrite: bool = False, accept_change: bool = False
) -> CalibrationResult:
    """Run rounds of members from the study's `calibrate` section. Finished rounds are replayed.

    Args:
        study: A study, or the path of its file.
        overwrite: Start again, whatever the calibration's store holds.
        accept_change: Go on after a change to the model or its inputs, and record it.
    """
    study = as_study(study)
    calibrator = Calibrator(study, overwrite=overwrite, accept_change=accept_change)
    with flow_runner(study, calibrator.place) as runner:
        result = calibrator.run(runner)
    with Lease(calibrator.place, wait=True) as writer:
        result = replace(result, scores=score_members(writer, study, result.member))
    materialized(result.store, [], {"members": result.members, "computed": result.computed})
    get_run_logger().info("%s", result)
    return result
