"""The main flow."""

import datetime
from collections.abc import Callable

from prefect import get_run_logger
from prefect.context import FlowRunContext
from prefect.runtime import deployment, flow_run

from prefect_ensemble.engine.planning.probe import ModelError, Trials
from prefect_ensemble.engine.planning.revision import Revision
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.summary import MembersFailedError, Summary, require_success
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.integration.drawing import prepare_to_draw
from prefect_ensemble.integration.events import announce
from prefect_ensemble.integration.exports import RunExport
from prefect_ensemble.integration.flow_defaults import ensemble_flow
from prefect_ensemble.integration.forms.variant_stores import place_for_stop
from prefect_ensemble.integration.reports.live_scores import LiveScoreReport
from prefect_ensemble.integration.reports.markdown import artifact_key
from prefect_ensemble.integration.reports.progress import progress_artifact
from prefect_ensemble.integration.reports.run import export_notice, publish_report
from prefect_ensemble.integration.reports.startup_failure import report_startup_failure
from prefect_ensemble.integration.reports.story import ignored_stop, own_members, under_way
from prefect_ensemble.integration.run_context import AS_WRITTEN, RunContext
from prefect_ensemble.integration.schedules.dates import dated
from prefect_ensemble.integration.task_runner import flow_executor
from prefect_ensemble.runtime.events import on_progress
from prefect_ensemble.runtime.executors.executor import Executor
from prefect_ensemble.study.study import Study, as_study
from prefect_ensemble.tasks.export import export_run
from prefect_ensemble.tasks.scoring import score_if_asked
from prefect_ensemble.tasks.stages import TaskStages

__all__ = ["MembersFailedError", "Summary", "run_ensemble", "run_in_flow"]


@ensemble_flow("run-ensemble")
def run_ensemble(
    study: Study | str,
    overwrite: bool = False,
    accept_change: bool = False,
    wait: bool = False,
    redo: str | int | list[int | str] | None = None,
) -> Summary:
    """Run whatever a study's store still lacks, on the study's cluster.

    A run never goes beyond the study's stop. If the store does, the run uses one beside it, such as
    `sir-stop-20.zarr`, which the summary names.

    Args:
        study: A study, or the path of its file.
        overwrite: Start again, whatever the store holds.
        accept_change: Go on after a change to the model or its inputs, and record it.
        wait: If another run holds the store, wait for it. A deployment's run always does.
        redo: The members that start again: their numbers, "failed" or "nonfinite".

    Returns:
        A `Summary`, with the store and the counts of its members.

    Raises:
        InputError: The study was refused, and nothing was changed.
        MembersFailedError: Some members failed. The others are stored.

    Example:
        >>> from prefect_ensemble import Study
        >>> from prefect_ensemble.flows import run_ensemble
        >>> study = Study(model="sir", clock={"stop": 50, "step": 1}, store="sir.zarr")
        >>> print(run_ensemble(study.replace(sweep={"beta": [0.3, 0.5]})))
        2 members: 2 computed, 0 cached, 0 failed
        >>> print(run_ensemble(study.replace(sweep={"beta": [0.3, 0.4, 0.5]})))
        3 members: 1 computed, 2 cached, 0 failed
    """
    # The command line checks a study before it loads Prefect, and passes the result.
    if isinstance(study, Setup):
        return run_in_flow(study, wait=wait or _is_deployed())
    study = dated(as_study(study))
    trials = Trials.on(study.cluster)
    setup = Setup(
        study,
        place_for_stop(study, overwrite=overwrite),
        overwrite=overwrite,
        accept_change=accept_change,
        redo=redo,
        is_for_a_run=True,
        trials=trials,
    )
    return run_in_flow(setup, wait=wait or _is_deployed())


def run_in_flow(
    setup: Setup,
    run_context: RunContext = AS_WRITTEN,
    *,
    wait: bool,
    on_accepted: Callable[[], object] = lambda: None,
) -> Summary:
    """Bring a store up to its study, inside any flow, and report on that.

    `on_accepted` is called once nothing can refuse the study, before its store is changed.
    """
    with flow_executor(setup.study.located_cluster) as executor:
        return require_success(
            _FlowStages(executor, run_context, on_accepted).run(setup, wait=wait)
        )


class _FlowStages(TaskStages):
    """The tasks of a run, with its progress, scores, reports and event."""

    def __init__(
        self, executor: Executor, run_context: RunContext, on_accepted: Callable[[], object]
    ) -> None:
        super().__init__(executor, [on_progress(prepare_to_draw)])
        self._run_context, self._on_accepted = run_context, on_accepted
        self._is_deployed = _is_deployed()

    def set_up(self, setup: Setup) -> Revision:
        try:
            return super().set_up(setup)
        except ModelError as error:
            report_startup_failure(setup, error, self._run_context)
            raise

    def create_store(self, setup: Setup, wait: bool, keeps_state: bool) -> Run:
        self._on_accepted()
        return super().create_store(setup, wait, keeps_state)

    def run_batches(self, run: Run) -> None:
        self._run_context = self._run_context.warned(*ignored_stop(run))
        self._continued, subject = under_way(run), self._run_context.subject(run.study.name)
        if run.study.validation and run.to_run:
            self.listeners.append(on_progress(LiveScoreReport(run, subject)))
        with progress_artifact(subject):
            super().run_batches(run)

    def score(self, run: Run) -> None:
        score_if_asked(run)

    def report(self, run: Run, summary: Summary) -> None:
        get_run_logger().info("%s. The results are in %s", summary, summary.store)
        context, exported, failure = self._run_context, "", None
        try:
            if context.export and (summary.computed or summary.cached):
                exported = _export(context.export, run, context.subject(run.study.name))
        except EnsembleError as error:
            failure = EnsembleError(f"The members are stored, but were not exported. {error}")
            context = context.warned(str(failure))
        # At a terminal, the rerun of a finished study should be over at once.
        draws = bool(run.to_run) or self._is_deployed
        publish_report(
            run, summary, context, continued=self._continued, exported=exported, draws=draws
        )
        if context.starts_others(summary):
            announce(run.study.name, summary, is_what_if=context.is_what_if)
        if failure:
            raise failure


def _export(export: RunExport, run: Run, subject: str) -> str:
    """Export the run's own members, and return what the report says of that."""
    # A retry keeps its time and its identifier, and so replaces its own files alone.
    when = flow_run.scheduled_start_time.astimezone(datetime.UTC)
    folder = f"{artifact_key(subject)}/{when:%Y-%m-%dT%H%M%SZ}-{str(flow_run.id)[-8:]}"
    members = None if run.plan.selected is None else own_members(run).tolist()
    return export_notice(export, folder, export_run(export, folder, run.place.location, members))


def _is_deployed() -> bool:
    context = FlowRunContext.get()
    run = context.flow_run if context else None
    # Prefect's runtime asks the server, which only a subflow needs.
    return bool(run and (run.deployment_id or (run.parent_task_run_id and deployment.get_id())))
