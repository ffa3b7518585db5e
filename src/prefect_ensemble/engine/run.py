"""The owner's side of a run: it holds the lease, hands out batches and alone writes metadata."""

import logging
import time
import uuid
from collections.abc import Iterable, Iterator

import numpy as np

from prefect_ensemble.engine.dispatch import Dispatcher
from prefect_ensemble.engine.planning.revise import apply
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.stepping.heartbeat import GO_ON, Note
from prefect_ensemble.engine.stepping.messages import (
    PLAN,
    Batch,
    BatchResult,
    Plan,
    Suspects,
    plan_digest,
)
from prefect_ensemble.engine.stepping.spec import pack
from prefect_ensemble.engine.summary import Failure, Summary
from prefect_ensemble.errors import InputError
from prefect_ensemble.store.archive import archive_checkpoints
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import Writer
from prefect_ensemble.store.status import (
    FAILED,
    PENDING,
    is_whole,
    put_status,
    read_block_status,
    read_errors,
    read_status,
)
from prefect_ensemble.store.volumes.access import withholding_secrets
from prefect_ensemble.store.volumes.volume import StorageError
from prefect_ensemble.study.section import under

_FAILURES_SHOWN = 20
logger = logging.getLogger(__name__)


class Run:
    """A store that is ready for its batches, and ours until the run is closed."""

    def __init__(self, setup: Setup, *, wait: bool = False, keeps_state: bool = True) -> None:
        self.study, self.place, self._started = setup.study, setup.place, time.monotonic()
        self.experiment = setup.experiment
        try:
            self._lease = Lease(setup.place, wait=wait)
        except StorageError as error:
            with under(self.study.file), under("store"):
                raise InputError(f"{self.place.location} cannot be written. {error}") from None
        self.writer = self._lease.writer
        try:
            revision = setup.decide()
            self.catalog = apply(self.writer, revision)
            origin = self.study.start_from.store if self.study.start_from else None
            self.place = self.place.reaching(self.catalog.archive, origin)
            self.place.volume.put(self._own(GO_ON), b"", self.writer.grant)
            status = read_status(self.place, self.catalog)
        except BaseException:
            self.close()
            raise
        study, self.members = self.study, revision.members
        self.plan = Plan(
            revision.spec,
            self.catalog,
            revision.selected,
            study.retries,
            study.timeout,
            study.checkpoint,
            keeps_state,
        )
        self._selected = (
            np.ones(len(status), bool) if revision.selected is None else revision.selected
        )
        self.cached = int(is_whole(status)[self._selected].sum())
        waiting = np.flatnonzero((status == PENDING) & self._selected)
        self.to_run, self.settled = len(waiting), 0
        counts = np.bincount(waiting // self.catalog.block)
        self._dispatcher = Dispatcher(
            {block: count for block, count in enumerate(counts.tolist()) if count},
            self.catalog.seconds_per_member,
            batch_size=study.batch_size,
            retries=study.retries,
            timeout=study.timeout,
            # Running a failed study again, unchanged, is the user insisting.
            is_proven=bool(revision.status.any()),
        )
        self._left, self.pending_blocks = counts, int(np.count_nonzero(counts))
        self._plan_digest = ""
        processes = self.experiment.model.processes.values()
        can_resume = all(process.checkpointable for process in processes)
        if keeps_state and self.to_run and self.catalog.clock.steps and not can_resume:
            logger.info("This model takes no checkpoints: an interrupted member starts again.")

    def __repr__(self) -> str:
        return f"<Run of {self.study.name}>"

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Give the store up. Any batch that is still running can no longer write."""
        self._lease.release()

    def share_plan(self) -> None:
        """Leave the plan where workers in other processes will find it."""
        if self.to_run:
            with withholding_secrets():
                packed = pack(self.plan.spec.code, self.plan)
            self.place.volume.put(self._own(PLAN), packed, self.writer.grant)
            self._plan_digest = plan_digest(packed)

    def next_batch(self, workers: int, done: float = 0) -> Batch | None:
        """`done` is the run's `progress`, if known."""
        blocks = self._dispatcher.next_blocks(workers, self.to_run - max(done, self.settled))
        if not blocks:
            return None
        writer = Writer(self.place, self._own(uuid.uuid4().hex))
        self.place.volume.delegate(writer.grant)
        first = self.catalog.members_of(min(blocks))[0]
        last = self.catalog.members_of(max(blocks))[-1]
        members = f"member {first}" if first == last else f"members {first} to {last}"
        name = f"{self.study.name}: {members}"
        known = self._dispatcher.suspects
        suspects = Suspects(set(known.cuts), dict(known.condemned))
        return Batch(writer, self._plan_digest, blocks, name, suspects, self._dispatcher.is_proven)

    def batches(self, workers: int = 1) -> Iterator[Batch]:
        """All the work that is left, in batches that suit this many workers."""
        self._dispatcher.is_proven = True
        while batch := self.next_batch(workers):
            yield batch

    def write_results(self, results: Iterable[BatchResult]) -> None:
        """Make room for outputs that grew, and only then mark their members as whole."""
        for result in results:
            widened = self.catalog.widened_for(result.irregular)
            if widened.arrays != self.catalog.arrays:
                widened.publish(self.writer)
                self.catalog = widened
            for block, status in result.held_statuses.items():
                put_status(self.writer, self.catalog, block, status)
            self.writer.sync()

    def returned(self, batch: Batch, result: BatchResult) -> None:
        """Take back a batch whose results have been written."""
        self.place.volume.revoke(batch.writer.grant)
        self._dispatcher.returned(result)
        self._settle(batch.blocks, result.unfinished)

    def died(self, batch: Batch) -> str:
        """Take back a batch whose worker is gone, or may yet come back. Returns a line to log."""
        note = Note.read(batch.writer)
        self.place.volume.revoke(batch.writer.grant)
        self._settle(batch.blocks, batch.blocks)
        return self._dispatcher.died(note, time.time())

    def progress(self, running: Iterable[Batch]) -> float:
        """How many of the members to run are behind us."""
        notes = (Note.read(batch.writer) for batch in running)
        return min(self.settled + sum(note.progress for note in notes if note), self.to_run)

    def request_stop(self) -> None:
        """Ask every batch to take a checkpoint and return."""
        self.place.volume.delete(self._own(GO_ON), self.writer.grant)

    def archive(self) -> tuple[int, int]:
        rule = self.study.checkpoint
        return archive_checkpoints(self.writer, self.catalog, rule.keep_last, rule.keep_every)

    def summary(self) -> Summary:
        """Counted from the store, which is the only witness that outlives every worker."""
        status = read_status(self.place, self.catalog)
        failed = np.flatnonzero((status == FAILED) & self._selected)
        errors = read_errors(self.place, self.catalog, failed[:_FAILURES_SHOWN].tolist())
        status = status[self._selected]
        whole = int(is_whole(status).sum())
        return Summary(
            store=self.place.location,
            members=len(status),
            computed=max(whole - self.cached, 0),
            cached=min(self.cached, whole),
            failed=len(failed),
            pending=int((status == PENDING).sum()),
            seconds=time.monotonic() - self._started,
            failures=tuple(
                Failure(n, self.members.describe(n), text) for n, text in errors.items()
            ),
        )

    def _settle(self, blocks: list[int], doubtful: list[int]) -> None:
        left = {}
        for block in doubtful:
            members = self.catalog.members_of(block)
            status = read_block_status(self.place, self.catalog, block)[: len(members)]
            self._dispatcher.is_proven |= bool(is_whole(status).any())
            if count := int(
                ((status == PENDING) & self._selected[members.start : members.stop]).sum()
            ):
                left[block] = count
        self._dispatcher.requeue(left)
        for block in blocks:
            self.settled += int(self._left[block]) - left.get(block, 0)
            self._left[block] = left.get(block, 0)

    def _own(self, name: str) -> str:
        return f"{self.writer.grant}/{name}"
