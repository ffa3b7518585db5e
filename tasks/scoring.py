"""The task that scores members against a study's validation sets."""

from prefect import get_run_logger

from prefect_ensemble.analysis.plots.scores import update_picture
from prefect_ensemble.analysis.predictions import inherit_errors
from prefect_ensemble.analysis.scoring.scorecard import Scorecard, read_scorecard
from prefect_ensemble.analysis.scoring.scores import finish_scores
from prefect_ensemble.engine.run import Run
from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.integration.reports.artifacts import publish
from prefect_ensemble.integration.reports.scores import scores_report
from prefect_ensemble.integration.task_defaults import ensemble_task
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import Writer
from prefect_ensemble.study.study import Study
from prefect_ensemble.tasks.stages import flow_runner


@ensemble_task("{study.name}: score the members")
def score_members(
    writer: Writer, study: Study, best: int | None = None, *, publishes: bool = True
) -> Scorecard:
    """Bring the scores of a store that we hold up to date, and report them with their picture.

    `best` is the member that the picture marks, if a search has chosen one.
    """
    with flow_runner(study, writer.place) as runner:
        finish_scores(writer, study, runner)
        png = update_picture(writer, study, runner, best)
    card = read_scorecard(writer.place, study)
    if publishes:
        publish(scores_report(card, png), study.name, "scores", "Scores")
    get_run_logger().info("%s", card)
    return card


def score_if_asked(run: Run) -> None:
    """The run's own report shows the scores."""
    inherit_errors(run.writer, run.study)
    if not run.study.validation:
        return
    try:
        score_members(run.writer, run.study, publishes=False)
    except InputError as error:
        # That class promises that nothing was changed.
        raise EnsembleError(f"The members are stored, but were not scored. {error}") from None
    run.catalog = read_catalog(run.place)
