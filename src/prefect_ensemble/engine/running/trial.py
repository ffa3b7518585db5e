"""The one way to run a member outside a run: for set-up, the audit, `check` and `debug`."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.global_generators import GlobalGenerators
from prefect_ensemble.engine.simulation.kinds import kind_of
from prefect_ensemble.engine.simulation.moments import note_moment
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.store.checkpoints import Saved


@contextlib.contextmanager
def trial(
    cohort: Cohort,
    rows: Sequence[int] | None = None,
    *,
    saved: Saved | None = None,
    as_in_a_run: bool = False,
    adjust: Callable[[Simulation], None] | None = None,
    seeds: bool = True,
) -> Iterator[Simulation]:
    """Give a simulation that has begun, or has resumed from `saved`, and end it afterwards.

    `saved` counts its members as rows of the cohort.

    It steps in the interpreter unless `as_in_a_run`. `adjust` may change its parameters first. The
    global generators are seeded as in a run and given back, if it `seeds`, and an error is told its
    moment.
    """
    kind = kind_of(cohort.spec.model)
    make = kind.runs if as_in_a_run else kind.interprets
    simulation = make(cohort, range(len(cohort.members)) if rows is None else rows)
    with GlobalGenerators(seeds=seeds):
        try:
            if adjust:
                adjust(simulation)
            if saved:
                simulation.resume(saved, 0)
            else:
                simulation.begin()
            yield simulation
        except Exception as error:
            note_moment(error, simulation)
            raise
        finally:
            simulation.abandon()
