"""The flow that scores a store again, without simulating its members."""

from prefect_ensemble.analysis.scoring.scorecard import Scorecard
from prefect_ensemble.analysis.scoring.scores import store_to_score
from prefect_ensemble.integration.flow_defaults import ensemble_flow
from prefect_ensemble.integration.schedules.dates import dated
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.study.study import Study, as_study
from prefect_ensemble.tasks.scoring import score_members


@ensemble_flow("score")
def score(study: Study | str, wait: bool = False) -> Scorecard:
    """Score the finished members of a study's store against its validation sets.

    The members stay as they are, so use this after adding observations or metrics.

    Args:
        study: A study, or the path of its file.
        wait: If another run holds the store, wait for it.

    Returns:
        A scorecard. Its `best` lists the best members by the `objective`, each with its `member`,
        `parameters` and `scores`. Its `ensemble` has the scores of the whole ensemble.

    Example:
        >>> import xarray as xr
        >>> from prefect_ensemble import Study, simulate
        >>> from prefect_ensemble.flows import score
        >>> study = Study(
        ...     model="sir",
        ...     clock={"stop": 2, "step": 0.5},
        ...     parameters={"beta": 0, "infected0": 100},
        ...     sweep={"gamma": [0.5, 0.7, 0.9]},
        ...     store="ward.zarr",
        ... )
        >>> _ = simulate(study, study.store)
        >>> sick = xr.DataArray([50, 25], {"time": [1, 2]}, name="infected")
        >>> ward = {"name": "ward", "data": sick, "compare": "infected"}
        >>> score(study.replace(validation=ward)).best[0].parameters
        {'gamma': 0.7}
    """
    study = dated(as_study(study))
    with Lease(store_to_score(study), wait=wait) as writer:
        return score_members(writer, study)
