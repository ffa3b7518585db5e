"""The sequence of a run, which `simulate`, the searches and the flows all follow."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

from prefect_ensemble.engine.planning.decision import decide
from prefect_ensemble.engine.planning.revision import Revision
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.running.messages import BatchResult
from prefect_ensemble.engine.summary import Summary
from prefect_ensemble.processes.threads import in_thread
from prefect_ensemble.runtime.attempts import RETRY_DELAYS, Assignment
from prefect_ensemble.runtime.batches import run_members
from prefect_ensemble.runtime.events import Listener
from prefect_ensemble.runtime.executors.executor import Executor
from prefect_ensemble.store.volumes.volume import StorageError


def with_retries(attempt: Callable[[], BatchResult]) -> BatchResult:
    """Make an attempt at a batch, and further ones after a storage fault."""
    for delay in RETRY_DELAYS:
        with contextlib.suppress(StorageError):
            return attempt()
        time.sleep(delay)
    return attempt()


class Stages:
    """The stages of a run, as plain calls. A subclass wraps them, as Prefect's tasks do."""

    def __init__(self, executor: Executor, listeners: Sequence[Listener] = ()) -> None:
        self.executor, self.listeners = executor, list(listeners)

    def run(self, setup: Setup, *, wait: bool = False, keeps_state: bool = True) -> Summary:
        """Bring a store up to its study. Failed members are counted, not raised."""
        if self.set_up(setup).cached < len(setup.experiment.members):
            self.executor.reach()  # before the store is touched, so a wrong address changes nothing
        with self.create_store(setup, wait, keeps_state) as run:
            self.run_batches(run)
            with self._ending_workers(setup):
                self.audit(run)
            self.archive_checkpoints(run)
            self.score(run)
            summary = self.finalize_store(run)
        self.report(run, summary)
        return summary

    @contextlib.contextmanager
    def _ending_workers(self, setup: Setup) -> Iterator[None]:
        """Let the workers end during this block, unless a search has more rounds for them."""
        ending = None if setup.is_round else in_thread(self.executor.rest)
        try:
            yield
        finally:
            if ending:
                ending.result()

    def set_up(self, setup: Setup) -> Revision:
        return decide(setup, here=not self.executor.is_isolated)

    def create_store(self, setup: Setup, wait: bool, keeps_state: bool) -> Run:
        return Run(setup, wait=wait, keeps_state=keeps_state, here=not self.executor.is_isolated)

    def run_batches(self, run: Run) -> None:
        """Take every batch through `run_batch` and `write_results`."""
        run_members(run, self.executor, self, self.listeners)

    def run_batch(self, assignment: Assignment) -> BatchResult:
        """Run a batch, and try again after a storage fault. Several threads call this at once."""
        return with_retries(assignment.attempt)

    def write_results(self, run: Run, results: list[BatchResult]) -> None:
        run.write_results(results)

    def audit(self, run: Run) -> None:
        run.audit()

    def archive_checkpoints(self, run: Run) -> None:
        run.archive()

    def score(self, run: Run) -> None:
        """Score the members. A search does that in its own way, so nothing is done here."""

    def finalize_store(self, run: Run) -> Summary:
        return run.summary()

    def report(self, run: Run, summary: Summary) -> None:
        """Tell of a run whose store has been given up. Without Prefect, the caller does that."""
