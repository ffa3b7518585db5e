"""Scoring members against a study's validation sets."""

import contextlib
from collections.abc import Iterator

from prefect_ensemble.engine.run import Run
from prefect_ensemble.tasks.progress import Listener


@contextlib.contextmanager
def live_scores(run: Run) -> Iterator[list[Listener]]:
    yield []


def score_if_asked(run: Run) -> None:
    return None
