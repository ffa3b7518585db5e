"""The work of an analysis, on the flow's Dask cluster."""

import contextlib
from collections.abc import Callable, Sequence

from prefect.context import FlowRunContext

from prefect_ensemble.analysis.executor import Executor, Part, Result
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.summary import Summary
from prefect_ensemble.errors import InputError
from prefect_ensemble.integration.task_runner import EnsembleTaskRunner
from prefect_ensemble.runtime.inspection import question_for
from prefect_ensemble.runtime.parts import map_parts
from prefect_ensemble.runtime.workforce import Workforce
from prefect_ensemble.store.place import Place
from prefect_ensemble.study.study import Study
from prefect_ensemble.tasks.batches import run_batches
from prefect_ensemble.tasks.crews import reach_cluster
from prefect_ensemble.tasks.store import create_store, set_up

LITTLE_BYTES = 32_000_000
"""This much is read in the flow's own process sooner than a cluster is started."""


class ClusterExecutor(Executor):
    def __init__(self, study: Study, place: Place) -> None:
        """`place` is the store that the analysis is about."""
        context = FlowRunContext.get()
        if context is None or not isinstance(context.task_runner, EnsembleTaskRunner):
            raise InputError("Scoring needs a flow with task_runner=EnsembleTaskRunner().")
        self._runner, self._cluster = context.task_runner, study.cluster.located(study.locate)
        self._place = place

    def map(
        self, function: Callable[[Part], Result], parts: Sequence[Part], bytes_read: int
    ) -> list[Result]:
        """As plain Dask tasks: one of Prefect's would cost more than most parts do."""
        if bytes_read <= LITTLE_BYTES:
            return super().map(function, parts, bytes_read)
        pool = self._runner.connect(self._cluster).pool
        # A worker that cannot see the store would take its members for ones that never ran.
        workforce = Workforce(self._runner.client, pool, question_for(self._place))
        with contextlib.closing(workforce):
            return map_parts(workforce, function, parts)

    def _run(self, setup: Setup) -> Summary:
        reach_cluster(set_up(setup))
        with create_store(setup, wait=True) as run:
            if run.to_run:
                # With every worker: the first round may be one block, but later ones share them.
                self._runner.connect(self._cluster)
                run_batches(run)
            run.archive()
            return run.summary()
