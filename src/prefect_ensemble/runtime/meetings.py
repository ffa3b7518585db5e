"""A large ensemble under a filter: its blocks and its updates go to the workers in turn."""

import functools
import itertools
from collections.abc import Iterator

from prefect_ensemble.engine.assimilation.exchange import Exchange, discard, pieces_for
from prefect_ensemble.engine.assimilation.filters import Filters
from prefect_ensemble.engine.assimilation.meetings import donors_by_block, meetings_left
from prefect_ensemble.engine.backlog import Backlog
from prefect_ensemble.engine.run import Run
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.runtime.executors.executor import Executor, Needs
from prefect_ensemble.runtime.parts import PartLostError, map_parts
from prefect_ensemble.store.place import Writer

_ATTEMPTS = 3


def legs(run: Run, executor: Executor) -> Iterator[tuple[Backlog, range]]:
    """The backlog from each meeting to the next, with its steps. Run each before asking again."""
    plan, writer, reached = run.plan, Writer(run.place, run.writer.grant), None
    filters, end = Filters(plan), plan.catalog.clock.steps
    for step in meetings_left(writer, plan):
        steps = range(reached or 0, step)
        yield (backlog := run.backlog_for(steps, until=step, is_checked=reached is not None)), steps
        if backlog.settled < backlog.total:
            return
        discard(writer, but=step)
        exchange, reached = Exchange(writer, step), step
        forecasts, shapes, errors = exchange.gather(plan.catalog.blocks)
        made = filters.at(step, forecasts, errors)
        update = functools.partial(exchange.update, made, plan.catalog.block)
        pieces = pieces_for(plan, shapes)
        try:
            have_gaps = list(map_parts(executor, update, pieces, _ATTEMPTS, Needs(writer)))
        except PartLostError as error:
            raise EnsembleError(
                f"Workers died {_ATTEMPTS} times in the update at {made.label}. {error} Give them "
                "more memory, and run the same command again."
            ) from None
        for piece in itertools.compress(pieces, have_gaps):
            filters.warn_of_gaps(piece.name, made.label)
        for block, donors in donors_by_block(writer, plan, made.donors):
            exchange.put_donors(block, shapes, donors)
        writer.sync()
    steps = range(reached or 0, end)
    yield (backlog := run.backlog_for(steps, until=None, is_checked=reached is not None)), steps
    if backlog.settled == backlog.total:
        discard(writer)
