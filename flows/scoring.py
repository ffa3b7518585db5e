"""The flow that scores a store again, without simulating its members."""

from prefect_ensemble.analysis.scoring.scorecard import Scorecard
from prefect_ensemble.analysis.scoring.scores import store_to_score
from prefect_ensemble.integration.flow_defaults import ensemble_flow
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.study.study import Study, as_study
from prefect_ensemble.tasks.scoring import score_members


@ensemble_flow("score")
def score(study: Study | str, wait: bool = False) -> Scorecard:
    """Score the finished members of a study's store against its validation sets.

    Args:
        study: A study, or the path of its file.
        wait: If another run holds the store, wait for it.
    """
    study = as_study(study)
    with Lease(store_to_score(study), wait=wait) as writer:
        return score_members(writer, study)
