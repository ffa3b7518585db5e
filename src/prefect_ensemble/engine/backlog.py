"""The members that a run has still to compute: handing them out, and taking batches back."""

import uuid
from functools import cached_property

import numpy as np

from prefect_ensemble.engine.dispatch import Dispatcher
from prefect_ensemble.engine.running.messages import Batch, BatchResult, Plan, Position, Suspects
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.processes.child import WorkerDiedError
from prefect_ensemble.store.checkpoints import CheckpointIndex
from prefect_ensemble.store.place import Writer
from prefect_ensemble.store.status import PENDING, Statuses, is_whole, read_block_status
from prefect_ensemble.study.study import Study

_FRUITLESS_TRIES = 4


class Backlog:
    def __init__(
        self,
        study: Study,
        owner: Writer,
        plan: Plan,
        status: Statuses,
        *,
        is_proven: bool,
        share: float = 1,
    ) -> None:
        """`share` is the part of the clock that its batches step through."""
        self._name, self._owner, self._catalog = study.name, owner, plan.catalog
        self._selected = plan.selection
        self._left = np.bincount(
            np.flatnonzero((status == PENDING) & self._selected) // plan.catalog.block
        )
        self._dispatcher = Dispatcher(
            {block: count for block, count in enumerate(self._left.tolist()) if count},
            plan.catalog.seconds_per_member * share,
            batch_size=study.batch_size,
            retries=study.retries,
            timeout=study.timeout,
            is_proven=is_proven,
            clock=plan.catalog.clock if plan.catalog.clock.steps else None,
        )
        self._ahead = {member // plan.catalog.block for member in plan.head_starts}
        """The blocks that set-up has begun, and which would make members seem cheap."""
        self._handed_out: set[int] = set()
        self._handed_back: dict[int, list[int]] = {}
        self.total, self.settled = int(self._left.sum()), 0
        self.plan_digest, self.is_checked = "", False
        self.until: int | None = None

    @property
    def waiting(self) -> int:
        """How many blocks there are to hand out."""
        return self._dispatcher.waiting

    def trust_model(self) -> None:
        """Hand out every block, however the first members fare."""
        self._dispatcher.is_proven = True

    def next_batch(self, workers: int, done: float = 0) -> Batch | None:
        """`done` counts the members behind us, with those of batches that are under way."""
        blocks = self._dispatcher.next_blocks(workers, self.total - max(done, self.settled))
        if not blocks:
            return None
        writer = Writer(self._owner.place, f"{self._owner.grant}/{uuid.uuid4().hex}")
        writer.place.volume.delegate(writer.grant)
        first = self._catalog.members_of(min(blocks))[0]
        last = self._catalog.members_of(max(blocks))[-1]
        members = f"member {first}" if first == last else f"members {first} to {last}"
        known, name = self._dispatcher.suspects, f"{self._name}: {members}"
        suspects = Suspects(set(known.cuts), dict(known.condemned), dict(known.fatal))
        batch = Batch(writer, self.plan_digest, blocks, name, suspects, self._dispatcher.is_proven)
        batch.until, batch.is_checked = self.until, self.is_checked
        if self._handed_out.isdisjoint(blocks):
            # One listing for the whole run: one for each batch would grow as their square.
            files = (file for block in blocks for file in self._first_checkpoints.files(block))
            batch.checkpoints = list(dict.fromkeys(files))
        self._handed_out.update(blocks)
        return batch

    def returned(self, batch: Batch, result: BatchResult, position: Position | None) -> None:
        """Take back a batch whose results have been written."""
        self._dispatcher.returned(result, is_timed=self._ahead.isdisjoint(batch.blocks))
        self._settle(batch, result.unfinished)
        if position and result.unfinished and not result.gave_up:
            self._require_progress(batch, result, position)

    def died(self, batch: Batch, position: Position | None, death: WorkerDiedError) -> str:
        """Take back a batch whose worker is gone, or may yet come back. Returns a line to log."""
        self._settle(batch, batch.blocks)
        return self._dispatcher.died(position, death)

    @cached_property
    def _first_checkpoints(self) -> CheckpointIndex:
        return CheckpointIndex(self._owner.place, self._catalog)

    def _settle(self, batch: Batch, doubtful: list[int]) -> None:
        place, left = self._owner.place, {}
        place.volume.revoke(batch.writer.grant)
        for block in doubtful:
            members = self._catalog.members_of(block)
            status = read_block_status(place, self._catalog, block)[: len(members)]
            self._dispatcher.is_proven |= bool(is_whole(status).any())
            pending = (status == PENDING) & self._selected[members.start : members.stop]
            if pending.any():
                left[block] = int(pending.sum())
        self._dispatcher.requeue(left)
        for block in batch.blocks:
            self.settled += int(self._left[block]) - left.get(block, 0)
            self._left[block] = left.get(block, 0)

    def _require_progress(self, batch: Batch, result: BatchResult, position: Position) -> None:
        """Handing a batch back costs no retry, so it could otherwise go on for ever."""
        steps = self._handed_back.setdefault(result.unfinished[0], [])
        if result.computed or result.failed or position.saved_step not in steps:
            steps.clear()
        steps.append(position.saved_step)
        if len(steps) >= _FRUITLESS_TRIES:
            raise EnsembleError(
                f"{batch.name}: {len(steps)} workers in a row had to leave before saving any "
                "progress. Raise cluster.walltime, or let the model take checkpoints."
            )
