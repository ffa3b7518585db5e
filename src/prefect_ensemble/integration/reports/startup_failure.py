"""The report and the event of a run whose model fails before any member has begun."""

from prefect_ensemble.engine.planning.probe import ModelError
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.summary import Failure, Summary
from prefect_ensemble.integration.events import announce
from prefect_ensemble.integration.reports.artifacts import publish
from prefect_ensemble.integration.reports.markdown import code_block, escape
from prefect_ensemble.integration.run_context import RunContext


def report_startup_failure(setup: Setup, error: ModelError, run_context: RunContext) -> None:
    """Whoever watches for failed members must hear of this too."""
    name, members = setup.study.name, setup.experiment.members
    tried = f"each of the {error.tried} members tried" if error.tried > 1 else "its member"
    story = f"The model failed for {tried}, so the run stopped before it began. "
    story += f"With {members.describe(0)}:"
    summary = Summary(
        store=setup.place.location,
        members=len(members),
        computed=0,
        cached=0,
        failed=error.tried,
        pending=len(members) - error.tried,
        seconds=0,
        failures=(Failure(0, members.describe(0), error.reason),),
    )
    if run_context.starts_others(summary):
        announce(name, summary, is_what_if=run_context.is_what_if)
    parts = [f"# {escape(name)}", escape(story), code_block(error.reason), "Nothing was stored."]
    publish(
        "\n\n".join(parts), run_context.subject(name), "report", "Report. The model failed at once."
    )
