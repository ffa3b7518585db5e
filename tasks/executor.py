"""The work of an analysis, on the flow's Dask cluster."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import distributed
from prefect.context import FlowRunContext

from prefect_ensemble.analysis.executor import Executor, Part, Result
from prefect_ensemble.engine.setup import Setup
from prefect_ensemble.engine.summary import Summary
from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.study.study import Study
from prefect_ensemble.tasks.batches import run_batches
from prefect_ensemble.tasks.runner import EnsembleTaskRunner
from prefect_ensemble.tasks.store import create_store, set_up

LITTLE_BYTES = 32_000_000
"""This much is read in the flow's own process sooner than a cluster is started."""
_ATTEMPTS = 3
_POLL_SECONDS = 0.5


class ClusterExecutor(Executor):
    def __init__(self, study: Study) -> None:
        context = FlowRunContext.get()
        if context is None or not isinstance(context.task_runner, EnsembleTaskRunner):
            raise InputError("Scoring needs a flow with task_runner=EnsembleTaskRunner().")
        self._runner, self._cluster = context.task_runner, study.cluster.located(study._locate)

    def map(
        self, function: Callable[[Part], Result], parts: Sequence[Part], bytes_read: int
    ) -> list[Result]:
        """As plain Dask tasks: one of Prefect's would cost more than most parts do."""
        if bytes_read <= LITTLE_BYTES:
            return super().map(function, parts, bytes_read)
        self._runner.connect(self._cluster)
        client, results = self._runner.client, dict[int, Result]()
        for _ in range(_ATTEMPTS):
            # As bytes, so that it is sent once and is not unpickled by the scheduler.
            packed = client.submit(bytes, cloudpickle.dumps(function), pure=False)
            futures = {
                client.submit(_call, packed, part, pure=False): number
                for number, part in enumerate(parts)
                if number not in results
            }
            try:
                self._collect(futures, results)
            finally:
                client.cancel([packed, *futures])
            if len(results) == len(parts):
                return [results[number] for number in range(len(parts))]
        raise EnsembleError(
            f"Workers died {_ATTEMPTS} times while reading the results. Give them more memory, or "
            "look at your own metric; then run the same command again."
        )

    def _collect(
        self, futures: "dict[distributed.Future[Any], int]", results: dict[int, Any]
    ) -> None:
        """Empty `futures` into `results`, but for those whose worker dies."""
        pool, news = self._runner.connect().pool, threading.Event()
        for future in futures:
            future.add_done_callback(lambda _: news.set())
        while futures:
            if pool:
                workers = self._runner.client.scheduler_info(n_workers=-1)["workers"].values()
                pool.tend(len(futures), {str(worker["name"]): True for worker in workers})
            news.wait(_POLL_SECONDS)
            news.clear()
            for future in [future for future in futures if future.done()]:
                number = futures.pop(future)
                with contextlib.suppress(distributed.KilledWorker):
                    results[number] = future.result()
                future.release()  # or Dask would run it again if its worker died

    def _run(self, setup: Setup) -> Summary:
        with create_store(set_up(setup)) as run:
            if run.to_run:
                # With every worker: the first round may be one block, but later ones share them.
                self._runner.connect(self._cluster)
                run_batches(run)
            run.archive()
            return run.summary()


def _call(packed: bytes, part: object) -> object:
    return cloudpickle.loads(packed)(part)
