"""Running a study in this process, with the same engine and the same numbers as the flow."""

from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.stepping.batch import execute
from prefect_ensemble.engine.summary import Summary


def run_here(setup: Setup, *, keeps_state: bool = True, wait: bool = False) -> Summary:
    setup.decide()  # a refusal must leave no folder behind
    with Run(setup, wait=wait, keeps_state=keeps_state) as run:
        while batch := run.next_batch(workers=1):
            result = execute(batch, run.plan, may_die=False)
            run.write_results([result])
            run.returned(batch, result)
            if result.unfinished and not result.gave_up:
                break
        run.archive()
        return run.summary()
