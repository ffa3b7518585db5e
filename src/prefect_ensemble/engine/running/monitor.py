"""What a batch's members do besides computing: use files, draw numbers, change shared objects."""

import contextlib
import copy
import functools
from collections.abc import Iterator

from prefect_ensemble.changes.guard import Guard
from prefect_ensemble.changes.record import Watched
from prefect_ensemble.engine.running.messages import Batch, BatchResult, Plan
from prefect_ensemble.engine.simulation.global_generators import GlobalGenerators, UnseededDrawError
from prefect_ensemble.store.opened_notes import add_note

_COSTLY_SECONDS = 0.005
"""Beside a member of this cost, seeding is nothing, and repeating work would be much."""


class SideEffectMonitor:
    def __init__(self, batch: Batch, plan: Plan) -> None:
        catalog, spec = plan.catalog, plan.spec
        note = functools.partial(add_note, batch.writer, catalog)
        self.files = Guard(spec.code, spec.classes, catalog.watched or Watched(), plan.scope, note)
        if batch.plan_digest:
            self.files.require_same_constants()
        # In the user's own process, other threads may need the generators.
        is_costly = batch.plan_digest and catalog.seconds_per_member > _COSTLY_SECONDS
        draws = catalog.draws_globally is not False
        self._generators = GlobalGenerators(seeds=bool(draws or is_costly))
        self._committed = BatchResult()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with self.files.watching(), self._generators:
            yield

    def before_commit(self, result: BatchResult) -> None:
        """If the work since the last commit has to be repeated, it is taken out of `result`."""
        try:
            self._generators.require_no_unseeded_draws()
        except UnseededDrawError:
            vars(result).update(vars(self._committed))
            raise
        self._committed = copy.copy(result)
        self._committed.failures = dict(result.failures)
        self.files.before_commit()
