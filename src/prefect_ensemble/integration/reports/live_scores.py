"""Scores of the members so far, shown while a run goes on."""

import logging
import math
import time

from prefect_ensemble.analysis.scoring.live import LiveScores
from prefect_ensemble.analysis.scoring.tensorboard import Board
from prefect_ensemble.engine.run import Run
from prefect_ensemble.integration.reports.artifacts import publish
from prefect_ensemble.integration.reports.scores import live_report
from prefect_ensemble.io.backoff import Backoff

_READING_SECONDS = 2.0

logger = logging.getLogger(__name__)


class LiveScoreReport:
    """A listener for `run_batches`, which reports as checkpoints and batches complete."""

    def __init__(self, run: Run, subject: str) -> None:
        self._name = subject
        self._scores = LiveScores(run.place, run.catalog, run.study, run.plan.selection)
        self._board = Board(run.study, run.catalog.id)
        self._pauses = Backoff(1, 60, growth=1.05)
        self._due = time.monotonic() + self._pauses.advance()

    def __call__(self, done: float, total: int) -> None:
        if done >= total or (began := time.monotonic()) < self._due:
            return
        try:
            self._report()
        except Exception as error:
            # The final scoring meets the same fault if it lasts, once the members are safe.
            logger.warning("No more scores are shown while this runs. %s", error)
            self._due = math.inf
        else:
            # Less often as a run goes on, and never for more than a tenth of the time.
            now = time.monotonic()
            self._due = now + max(self._pauses.advance(), 10 * (now - began))

    def _report(self) -> None:
        if reading := self._scores.read(_READING_SECONDS):
            self._board.record(reading)
            firsts = {each.name[:2]: each for each in reversed(reading.standings)}
            logger.info("So far, %s", "; ".join(map(str, reversed(firsts.values()))))
            publish(live_report(reading), self._name, "scores", "Scores so far", replaces="scores")
