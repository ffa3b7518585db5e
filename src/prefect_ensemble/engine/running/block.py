"""The one runner. It takes a block's members from barrier to barrier, whichever of them fail.

It resumes instances, halves those that fail, retries or replaces bad members, and commits.
"""

import time
from collections import deque

import numpy as np

from prefect_ensemble.engine.running.batch_state import BatchState, StopBatch
from prefect_ensemble.engine.running.block_commit import BlockCommit
from prefect_ensemble.engine.running.instance import Instance
from prefect_ensemble.engine.running.legs import Barriers, Leg, position_of
from prefect_ensemble.engine.running.messages import MOST_FAILURES
from prefect_ensemble.engine.running.stepper import Stepper
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.io.backoff import Backoff
from prefect_ensemble.model.failures import Failure
from prefect_ensemble.store.status import NO_RESULT, PENDING

ALIKE_FAILURES = 4
"""This many alike, with no success, suggest a fault in the model and not in the members."""
RETRY_PAUSES = (0.1, 30.0)
"""The first and the longest pause, in seconds, before a member is tried again."""


class BlockRunner:
    def __init__(
        self, shared: BatchState, cohort: Cohort, commits: BlockCommit, barriers: Barriers
    ) -> None:
        self._shared, self._cohort, self._commits = shared, cohort, commits
        self._barriers, self._in_lockstep = barriers, barriers.in_lockstep
        self._plan, self._heartbeat, self._result = shared.plan, shared.heartbeat, shared.result
        self._first, self._steps = commits.members.start, cohort.spec.clock.steps
        self._stepper = Stepper(shared, cohort, commits, barriers.in_lockstep)
        self._instances: list[Instance] = []
        """Those that have taken the present leg, and have more to take."""
        self._waiting: deque[Instance] = deque()
        self._to_retry: list[tuple[Instance, Failure]] = []

    def run(self) -> None:
        ran_before = self._result.computed + self._result.failed
        self._resume()
        try:
            for leg in self._barriers.legs(self._instances):
                self._take(leg)
                if leg.start < leg.stop and not leg.closes:
                    self._attend_at_barrier(leg.stop)
            self._save_all()
        except StopBatch:
            if not self._in_lockstep:  # there, only a barrier is a place to stop at
                self._commit()
            raise
        finally:
            for instance in (*self._instances, *self._waiting):
                instance.sleep()
        self._commit(wait=self._in_lockstep or self._plan.checkpoint.every_steps is not None)
        if not self._in_lockstep and self._commits.saw_only_finite_values():
            ran = self._result.computed + self._result.failed - ran_before
            self._result.finite[self._first // self._plan.catalog.block] = ran

    def _resume(self) -> None:
        """Find the instances to run: those with a checkpoint, then the new ones."""
        commits, first, plan = self._commits, self._first, self._plan
        wanted = commits.record.status[: len(commits.members)] == PENDING
        wanted &= plan.selected[first : commits.members.stop] if plan.selected is not None else True
        groups = sorted(commits.groups.values())
        if self._in_lockstep:
            wanted[:] = True
            groups = groups if position_of(groups, commits.members, plan.catalog) else []
        for group in groups:
            if wanted[rows := [member - first for member in group.members]].any():
                wanted[rows] = False
                self._instances.append(Instance(group.members, group))
        new = self._cohort.pieces(np.flatnonzero(wanted).tolist(), plan.catalog.piece or 1, first)
        for each in self._instances:
            if not (self._stepper.can_resume(each.saved) or self._is_whole(each)):
                wanted[np.array(each.members) - first] = True
        self._instances += map(Instance, new)
        if not self._in_lockstep and commits.start_anew(np.flatnonzero(wanted)):
            self._commit()

    def _take(self, leg: Leg) -> None:
        """Take every instance through a leg."""
        waiting, cuts = self._waiting, self._shared.batch.suspects.cuts
        waiting.extend(self._instances)
        self._instances.clear()
        if self._in_lockstep and leg.closes:
            self._commits.groups.clear()  # instances may have been divided since
        while waiting:
            instance = waiting[0]
            members = instance.members
            if len(members) > 1 and instance.awake:
                instance.save()  # for its halves, should it fail
            if cuts and (at := [n for n in range(1, len(members)) if members[n] in cuts]):
                self._split(waiting.popleft(), at)
                continue
            known = self._known_failure(instance, leg)
            error = known or (None if self._is_whole(instance) else self._attempt(instance, leg))
            waiting.popleft()
            if not error:
                self._arrive(instance, leg)
            elif len(members) > 1:
                # Halving finds a bad member in few tries, and its companions still finish.
                self._split(instance, [len(members) // 2])
            elif self._in_lockstep:
                self._leave_out(instance, error, leg)
            elif known:
                self._fail(instance, error)
            else:
                self._to_retry.append((instance, error))
                if self._shared.doubts_model and len(self._to_retry) >= ALIKE_FAILURES:
                    self._retry(leg)
        self._retry(leg)

    def _known_failure(self, instance: Instance, leg: Leg) -> Failure | None:
        """Give the error of a member that has ended its workers, or is out until it is revived."""
        suspects, member = self._shared.batch.suspects, instance.members[0]
        if not self._in_lockstep:
            return suspects.condemned.get(member)
        is_out = member not in leg.revived and instance.error
        return suspects.fatal.get((member, leg.start)) or is_out or None

    def _is_whole(self, instance: Instance) -> bool:
        """Tell whether only its status is lacking."""
        return bool(instance.saved and self._commits.is_complete(instance.saved))

    def _attempt(self, instance: Instance, leg: Leg) -> Failure | None:
        if not self._in_lockstep:
            if instance.members[0] in self._shared.batch.suspects.cuts:
                self._commit()  # it may take this process with it
            if self._heartbeat.alerted:
                self._stepper.attend()
        return self._stepper.attempt(instance, leg)

    def _split(self, instance: Instance, cuts: list[int]) -> None:
        if not self._in_lockstep:
            # Starting again needs no member axes, which a sweep's model need not make plain.
            instance.saved = None
            self._commits.groups.pop(instance.members[0], None)
        self._waiting.extendleft(reversed(instance.split(cuts)))

    def _arrive(self, instance: Instance, leg: Leg) -> None:
        if not leg.closes:
            self._instances.append(instance)
            return
        assert instance.saved is not None
        self._commits.finish(instance.saved)
        self._result.computed += len(instance.members)
        self._heartbeat.finished += 0 if self._in_lockstep else len(instance.members)
        every = None if self._in_lockstep else self._plan.checkpoint.every_steps
        if every and self._shared.unsaved_steps >= min(every, self._steps):
            self._commit()

    def _retry(self, leg: Leg) -> None:
        """Try failed members again. One wait serves them all, so that waits do not add up."""
        backoff, failures, self._to_retry = Backoff(*RETRY_PAUSES), self._to_retry, []
        for _ in range(self._plan.retries):
            if failures:
                backoff.wait()
            again, failures = failures, []
            for instance, _ in again:
                if error := self._attempt(instance, leg):
                    failures.append((instance, error))
                else:
                    self._arrive(instance, leg)
        for instance, error in failures:
            self._fail(instance, error)
        if self._shared.doubts_model and self._result.failed >= ALIKE_FAILURES:
            self._result.gave_up = True
            raise StopBatch

    def _leave_out(self, instance: Instance, error: Failure, leg: Leg) -> None:
        """Keep a failed member out until a barrier revives it. After the last, it has failed."""
        member = instance.members[0]
        reached = min(max(self._stepper.salvaged.pop(member, NO_RESULT) + 1, leg.start), leg.stop)
        instance.sleep()
        instance.fail(leg.stop, error)
        self._commits.blank(member, reached, leg.stop + leg.closes)
        if leg.closes:
            self._commits.save(instance.save()._replace(closed=True))
            self._count_failure(member, error, leg.stop)
        else:
            self._instances.append(instance)

    def _fail(self, instance: Instance, error: Failure) -> None:
        member, saved = instance.members[0], instance.saved
        vouched = saved.step - 1 if saved and self._stepper.can_resume(saved) else NO_RESULT
        self._count_failure(
            member, error, max(self._stepper.salvaged.pop(member, vouched), vouched)
        )
        self._heartbeat.finished += 1

    def _count_failure(self, member: int, error: Failure, last_step: int) -> None:
        self._commits.fail(member, error, last_step)
        self._shared.failure_kinds.add(error.kind)
        self._result.failed += 1
        if self._result.failed <= MOST_FAILURES:
            self._result.failures[member] = error

    def _attend_at_barrier(self, step: int) -> None:
        """Take a checkpoint of all members if one is due, and stop if asked to."""
        shared, rule, window = self._shared, self._plan.checkpoint, self._commits.window
        for instance in self._instances if window and step in window.marks else ():
            self._commits.remember(instance.save())
        self._heartbeat.finished = len(self._commits.members) * step // (self._steps + 1)
        must_stop = self._heartbeat.must_stop()
        is_due = rule.every_steps and step % rule.every_steps == 0
        if must_stop or is_due or time.monotonic() - shared.committed_at >= rule.every_wall:
            self._heartbeat.saved_step = step
            if step not in (self._steps, shared.batch.until):  # a commit follows there anyway
                self._save_all()
                self._commit()
                if must_stop:
                    raise StopBatch

    def _save_all(self) -> None:
        if self._instances:
            self._commits.groups.clear()
        for instance in self._instances:
            self._commits.save(instance.save())

    def _commit(self, wait: bool = True) -> None:
        self._shared.commit(self._commits, wait)
