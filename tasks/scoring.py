"""Scoring members against a study's validation sets, while they run and once they have."""

import contextlib
import logging
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact

from prefect_ensemble.analysis.plots.scores import update_picture
from prefect_ensemble.analysis.scoring.live import LiveScores, Reading, final_reading
from prefect_ensemble.analysis.scoring.scorecard import Scorecard, read_scorecard
from prefect_ensemble.analysis.scoring.scores import update_scores
from prefect_ensemble.analysis.scoring.tensorboard import Board
from prefect_ensemble.engine.run import Run
from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.integration.progress import Listener
from prefect_ensemble.integration.reports.markdown import artifact_key
from prefect_ensemble.integration.reports.scores import live_report, scores_report
from prefect_ensemble.integration.task_defaults import ensemble_task, relayed_logs
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import Writer
from prefect_ensemble.study.study import Study
from prefect_ensemble.tasks.executor import ClusterExecutor

_READING_SECONDS = 2.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
logger = logging.getLogger(__name__)


@ensemble_task("{study.name}: score the members")
def score_members(writer: Writer, study: Study, best: int | None = None) -> Scorecard:
    """Bring the scores of a store that we hold up to date, and report them with their picture.

    `best` is the member that the picture marks, if a search has chosen one.
    """
    place, executor = writer.place, ClusterExecutor(study, writer.place)
    with relayed_logs():
        catalog = update_scores(writer, study, executor)
        png = update_picture(writer, study, executor, best)
    Board(study, catalog.id).record(final_reading(place, study), is_final=True)
    card = read_scorecard(place, study)
    _publish(study, scores_report(card, png), "Scores")
    get_run_logger().info("%s", card)
    return card


def score_if_asked(run: Run) -> None:
    if not run.study.validation:
        return
    try:
        score_members(run.writer, run.study)
    except InputError as error:
        # That class promises that nothing was changed.
        raise EnsembleError(f"The members are stored, but were not scored. {error}") from None
    run.catalog = read_catalog(run.place)


@contextlib.contextmanager
def live_scores(run: Run) -> Iterator[list[Listener]]:
    """Listeners for `run_batches`, which report scores as checkpoints and batches complete."""
    if not (run.study.validation and run.to_run):
        yield []
        return
    # Every worker is busy with a batch, and the flow's own thread must stay free to supply them.
    with ThreadPoolExecutor(1, "live-scores") as thread:
        yield [_LiveReporter(run, thread)]


class _LiveReporter:
    def __init__(self, run: Run, thread: ThreadPoolExecutor) -> None:
        self._study, self._thread = run.study, thread
        self._scores = LiveScores(run.place, run.catalog, run.study)
        self._board = Board(run.study, run.catalog.id)
        self._reading: Future[Reading | None] | None = None
        self._started = time.monotonic()
        self._due = self._started + _SHORTEST_PAUSE

    def __call__(self, done: float, total: int) -> None:
        if self._reading is None and done < total and time.monotonic() >= self._due:
            self._reading = self._thread.submit(self._read)
        elif self._reading and self._reading.done():
            finished, self._reading = self._reading, None
            try:
                self._report(finished.result())
            except Exception as error:
                # The final scoring meets the same fault if it lasts, once the members are safe.
                logger.warning("No more scores are shown while this runs. %s", error)
                self._due = float("inf")

    def _read(self) -> Reading | None:
        started = time.monotonic()
        reading = self._scores.read(_READING_SECONDS)
        now = time.monotonic()
        # Less often as a run goes on, and never for more than a tenth of the time.
        pause = min(max((now - self._started) / 20, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        self._due = now + max(pause, 10 * (now - started))
        return reading

    def _report(self, reading: Reading | None) -> None:
        if reading:
            self._board.record(reading)
            firsts = {each.name[:2]: each for each in reversed(reading.standings)}
            logger.info("So far, %s", "; ".join(map(str, reversed(firsts.values()))))
            _publish(self._study, live_report(reading), "Scores so far")


def _publish(study: Study, markdown: str, description: str) -> None:
    create_markdown_artifact(markdown, artifact_key(study.name, "scores"), description)
