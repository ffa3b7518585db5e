"""The record of one block, and the commit that makes it true.

Guarantee: a commit writes chunks, then the checkpoint and the end times, then the status, and each
is durable before the next begins. So neither a checkpoint nor an end time runs ahead of the data,
and a member whose status says done is whole. Where an output has outgrown the store's shape, end
times and status are left to the owner, who publishes the shape first. Limit: this holds as far as
the storage honours a sync.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.running.messages import BatchResult, Plan
from prefect_ensemble.store.arrays import DamagedChunkError
from prefect_ensemble.store.buffers import BlockBuffers
from prefect_ensemble.store.checkpoints import Checkpoint, CheckpointIndex, Saved, merge_shapes
from prefect_ensemble.store.pipeline import Pipeline
from prefect_ensemble.store.place import Writer
from prefect_ensemble.store.status import (
    DONE,
    FAILED,
    NO_RESULT,
    STOPPED,
    BlockStatus,
    is_whole,
)
from prefect_ensemble.store.verify import reliance_of
from prefect_ensemble.study.revision_window import RevisionWindow
from prefect_ensemble.study.schedules import count_before


class BlockCommit:
    def __init__(
        self,
        plan: Plan,
        writer: Writer,
        checkpoints: CheckpointIndex,
        pipeline: Pipeline,
        block: int,
        is_checked: bool,
    ) -> None:
        """Raises DamagedChunkError if work that would be continued is not all there."""
        self._plan, self._writer, self._checkpoints, self._pipeline = (
            plan,
            writer,
            checkpoints,
            pipeline,
        )
        self._block, self._catalog = block, plan.catalog
        self.members = plan.catalog.members_of(block)
        self.record = BlockStatus.read(writer.place, plan.catalog, block)
        self._reached = self.record.last_steps(plan.catalog.clock)
        checkpoint = checkpoints.latest(block)
        self.groups = {group.members[0]: group for group in checkpoint.groups}
        self.window = RevisionWindow.of(plan.catalog.clock, plan.checkpoint.revise_within)
        self._earlier = {(each.members[0], each.step): each for each in checkpoint.earlier}
        reliance = reliance_of(plan.catalog, self.record, checkpoint)
        self._resumes = any(map(self._was_cut_short, checkpoint.groups))
        if self._resumes and not is_checked:
            for fault in reliance.faults(writer.place, block):
                raise DamagedChunkError(f"The chunk {fault}.")
        self.buffers = BlockBuffers(writer, plan.catalog, block, pipeline, reliance)
        self.buffers.irregular = checkpoint.irregular
        self._has_errors = writer.place.get(plan.catalog.arrays["error"].key([block])) is not None
        self._end = plan.catalog.clock.positions(
            range(plan.catalog.clock.steps, plan.catalog.clock.steps + 1)
        )[0]
        self._status_changed = self.changed = False

    def is_complete(self, group: Saved) -> bool:
        steps = self._catalog.clock.steps
        has_ended = group.step == steps or len(group.stops) == len(group.members)
        return group.closed and has_ended and group.horizon in (-1, steps)

    def saw_only_finite_values(self) -> bool:
        """After the last commit. Of members that were under way, earlier chunks went unseen."""
        reach = self.record.last_steps(self._catalog.clock), is_whole(self.record.status)
        return not self._resumes and self.buffers.are_finite(*reach)

    def save(self, group: Saved) -> None:
        self.groups[group.members[0]] = group
        self.changed = True

    def remember(self, group: Saved) -> None:
        """Keep the state at one of the window's marks, to go back to."""
        if group.state:
            self._earlier[group.members[0], group.step] = group

    def finish(self, group: Saved) -> None:
        self.save(group)
        first, record = self.members.start, self.record
        members = group.members
        rows = members[0] - first if len(members) == 1 else np.array(members) - first
        record.status[rows], record.end_time[rows] = DONE, self._end
        if group.stops:
            stopped, steps = np.array(group.stops).T
            record.status[stopped - first] = STOPPED
            record.end_time[stopped - first] = self._catalog.clock.positions(steps)
        self._status_changed = True

    def start_anew(self, rows: NDArray[np.intp]) -> bool:
        """Withdraw what these members had, which is about to be written over. Was there any?"""
        if had_results := bool((self._reached[rows] > NO_RESULT).any()):
            self.record.end_at(self._catalog, rows, NO_RESULT)
            self._reached[rows] = NO_RESULT
            self._status_changed = self.changed = True
        return had_results

    def fail(self, member: int, error: str, last_step: int = NO_RESULT) -> None:
        """The buffers have the member's snapshots up to `last_step`."""
        row = member - self.members.start
        self.record.end_at(self._catalog, row, max(last_step, self._reached[row]))
        self.record.status[row], self.record.error[row] = FAILED, str(error)
        self._has_errors = self._status_changed = self.changed = True

    def blank(self, member: int, first: int, stop: int) -> None:
        """Leave no value at these steps, where the member's earlier course may have left one."""
        catalog = self._catalog
        for name, output in catalog.outputs.items():
            snapshots = range(stop > catalog.clock.steps)
            if output.clock:
                steps = catalog.snapshot_steps[output.clock]
                is_begun = first > 0 and output.clock in catalog.interval_ends  # and now cut short
                snapshots = range(
                    max(count_before(steps, first) - is_begun, 0), count_before(steps, stop)
                )
            nothing = catalog.arrays[name].blank(catalog.usual_shape(name))
            for snapshot in snapshots:
                self.buffers.write(name, member - self.members.start, snapshot, nothing)

    def commit(self, result: BatchResult, *, wait: bool) -> None:
        if self.changed:
            self.buffers.flush()
            checkpoint = Checkpoint(list(self.groups.values()), dict(self.buffers.irregular))
            checkpoint.earlier = self._needed_earlier()
            record = BlockStatus(*(each.copy() for each in vars(self.record).values()))
            is_held = self._catalog.widened_for(checkpoint.irregular).arrays != self._catalog.arrays
            if is_held:
                merge_shapes(result.irregular, checkpoint.irregular)
                result.held_statuses[self._block] = record
            self._pipeline.submit(
                partial(self._write, checkpoint, record if self._status_changed else None, is_held),
                sum(len(group.state) for group in checkpoint.groups + checkpoint.earlier),
            )
            self._status_changed = self.changed = False
        if wait:
            self._pipeline.drain()

    def _write(self, checkpoint: Checkpoint, record: BlockStatus | None, is_held: bool) -> None:
        writer, catalog, rule = self._writer, self._catalog, self._plan.checkpoint
        if record:
            record.error[record.status != FAILED] = ""
            if self._has_errors:
                record.put("error", writer, catalog, self._block)
        writer.sync()
        if record and not is_held:
            record.put("end_time", writer, catalog, self._block)
        self._checkpoints.add(writer, self._block, checkpoint)
        writer.sync()
        if record and not is_held:
            record.put("status", writer, catalog, self._block)
            writer.sync()
        # Two at least, so that there is one to fall back on.
        self._checkpoints.thin(writer, self._block, max(rule.keep_last, 2), rule.keep_every)

    def _needed_earlier(self) -> list[Saved]:
        """Those within the window, and for each member the last before it."""
        if self.window is None:
            return []
        first, marks = self.window.first, self.window.marks
        last_before = {member: step for member, step in sorted(self._earlier) if step <= first}
        self._earlier = {
            (member, step): group
            for (member, step), group in self._earlier.items()
            if step in marks or step == last_before.get(member)
        }
        return list(self._earlier.values())

    def _was_cut_short(self, group: Saved) -> bool:
        is_pending = not self.record.status[group.members[0] - self.members.start]
        return not group.closed or (is_pending and self.is_complete(group))
