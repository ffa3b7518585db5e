"""A large ensemble under a filter: its blocks and its updates go to the workers in turn."""

import functools
from collections.abc import Iterator

from prefect_ensemble.engine.assimilation.distributed import analysis_steps_left, saved_states
from prefect_ensemble.engine.assimilation.exchange import Exchange, InStore, discard
from prefect_ensemble.engine.assimilation.filters import Filters
from prefect_ensemble.engine.backlog import Backlog
from prefect_ensemble.engine.run import Run
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.runtime.executors.executor import Executor, Needs
from prefect_ensemble.runtime.parts import PartLostError, map_parts
from prefect_ensemble.store.checkpoints import CheckpointIndex
from prefect_ensemble.store.place import Writer

_ATTEMPTS = 3


def legs(run: Run, executor: Executor) -> Iterator[tuple[Backlog, range]]:
    """Yield the backlog and the steps up to each analysis step. Run each before asking again."""
    plan, writer, reached = run.plan, Writer(run.place, run.writer.grant), None
    filters, end = Filters(plan), plan.catalog.clock.steps
    for step in analysis_steps_left(writer, plan):
        steps = range(reached or 0, step)
        yield (backlog := run.backlog_for(steps, until=step, is_checked=reached is not None)), steps
        if backlog.settled < backlog.total:
            return
        discard(writer, but=step)
        if plan.spec.has_folders:
            CheckpointIndex(writer.place, plan.catalog).sweep(writer)
        spread = functools.partial(map_parts, executor, attempts=_ATTEMPTS, needs=Needs(writer))
        exchange, reached = Exchange.of(plan, step, InStore(writer, step)), step
        try:
            exchange.analyse(filters, saved_states(writer, plan), spread)
        except PartLostError as error:
            label = plan.spec.clock.describe(step)
            raise EnsembleError(
                f"Workers died {_ATTEMPTS} times in the update at {label}. {error} Give them "
                "more memory, and run the same command again."
            ) from None
    steps = range(reached or 0, end)
    yield (backlog := run.backlog_for(steps, until=None, is_checked=reached is not None)), steps
    if backlog.settled == backlog.total:
        discard(writer)
