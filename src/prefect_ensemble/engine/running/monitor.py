"""What a batch's members do that the probe did not: open files, draw numbers, change constants."""

import contextlib
import copy
import logging
from collections.abc import Iterator

from prefect_ensemble.changes.files import Observer
from prefect_ensemble.changes.reach import SharedState
from prefect_ensemble.changes.record import Watched
from prefect_ensemble.engine.running.messages import Batch, BatchResult, Plan
from prefect_ensemble.engine.simulation.global_generators import GlobalGenerators, UnseededDrawError
from prefect_ensemble.store.opened_notes import add_note

_COSTLY_SECONDS = 0.005
"""Beside a member of this cost, seeding is nothing, and repeating work would be much."""
logger = logging.getLogger(__name__)


class SideEffectMonitor:
    def __init__(self, batch: Batch, plan: Plan) -> None:
        catalog = self._catalog = plan.catalog
        self._writer, self._spec = batch.writer, plan.spec
        watched = self._watched = catalog.watched or Watched(folder="/")
        known = [str(watched.path_of(name)) for name in (*watched.files, *watched.written)]
        self.files = Observer(plan.spec.code, known)
        # In the user's own process, other threads may need the generators.
        is_costly = batch.plan_digest and catalog.seconds_per_member > _COSTLY_SECONDS
        draws = catalog.behaviour is None or catalog.behaviour.draws_globally
        self._generators = GlobalGenerators(seeds=bool(draws or is_costly))
        self._committed = BatchResult()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        constants = self._catalog.behaviour.constants if self._catalog.behaviour else {}
        shared = SharedState(self._spec.classes if constants else ())
        with self.files, self._generators:
            yield
        if changed := sorted(shared.changed() & constants.keys()):
            logger.warning(
                "Members share state: the model changes %s, so a member's numbers may depend on "
                "those that ran before it. Give each its own copy in initialize.",
                ", ".join(changed),
            )

    def before_commit(self, result: BatchResult) -> None:
        """If the work since the last commit has to be repeated, it is taken out of `result`."""
        try:
            self._generators.require_no_unseeded_draws()
        except UnseededDrawError:
            vars(result).update(vars(self._committed))
            raise
        self._committed = copy.copy(result)
        self._committed.failures = dict(result.failures)
        opened, watched = self.files.take(), self._watched
        written = opened.written - {str(watched.path_of(name)) for name in watched.written}
        if opened.read or written:
            news = Watched(folder=watched.folder).with_opened(opened.read, written)
            add_note(self._writer, self._catalog, news)
