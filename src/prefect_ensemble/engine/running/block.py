"""Running the members of one block: resuming, stepping, checkpointing, isolating and retrying."""

import time
from collections import deque
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from prefect_ensemble.engine.running.batch_state import BatchState, StopBatch, member_error
from prefect_ensemble.engine.running.block_commit import BlockCommit
from prefect_ensemble.engine.running.messages import MOST_FAILURES
from prefect_ensemble.engine.simulation.casting import OutputError
from prefect_ensemble.engine.simulation.instances import new_recorder, new_simulation
from prefect_ensemble.engine.simulation.moments import present_step
from prefect_ensemble.engine.simulation.simulation import Cohort, Simulation
from prefect_ensemble.engine.simulation.state import UnsavableError, load, save
from prefect_ensemble.io.backoff import Backoff
from prefect_ensemble.model.failures import kind_of
from prefect_ensemble.store.checkpoints import Saved
from prefect_ensemble.store.status import NO_RESULT, PENDING

ALIKE_FAILURES = 4
"""This many alike, with no success, suggest a fault in the model and not in the members."""
RETRY_PAUSES = (0.1, 30.0)
"""The first and the longest pause, in seconds, before a member is tried again."""


class BlockRun:
    def __init__(self, shared: BatchState, cohort: Cohort, commits: BlockCommit) -> None:
        self._shared, self._cohort, self._commits = shared, cohort, commits
        self._plan, self._heartbeat, self._spec = shared.plan, shared.heartbeat, cohort.spec
        self._first, self._steps = commits.members.start, cohort.spec.clock.steps
        self._recorder = new_recorder(cohort, shared.plan.catalog, commits.buffers)
        self._salvaged: dict[int, int] = {}

    def run(self) -> None:
        result = self._shared.result
        ran_before = result.computed + result.failed
        waiting = deque(self._work())
        if self._commits.start_anew([r for rows in waiting if self._is_new(rows) for r in rows]):
            self._commit()
        failures: list[tuple[int, str]] = []
        while waiting:
            rows = waiting.popleft()
            error = self._attempt(rows)
            if error and len(rows) > 1:
                # Halving finds a bad member in few tries, and its companions still finish.
                waiting.extendleft(reversed(self._split(rows, [rows[len(rows) // 2]])))
            elif error:
                failures.append((rows[0], error))
                if self._shared.doubts_model and len(failures) >= ALIKE_FAILURES:
                    self._retry(failures)
        self._retry(failures)
        self._commit(wait=self._plan.checkpoint.every_steps is not None)
        if self._commits.saw_only_finite_values():
            block = self._first // self._plan.catalog.block
            result.finite[block] = result.computed + result.failed - ran_before

    def _is_new(self, rows: Sequence[int]) -> bool:
        return not self._can_resume(self._commits.groups.get(self._first + rows[0]))

    def _can_resume(self, saved: Saved | None) -> bool:
        return bool(saved and saved.state and saved.horizon in (-1, self._steps))

    def _work(self) -> list[Sequence[int]]:
        """The rows of each instance to run: those with a checkpoint, then the new ones."""
        commits, first, suspects = self._commits, self._first, self._shared.batch.suspects
        wanted = commits.record.status[: len(commits.members)] == PENDING
        if self._plan.selected is not None:
            wanted &= self._plan.selected[first : commits.members.stop]
        for member, error in suspects.condemned.items():
            if member in commits.members and wanted[member - first]:
                wanted[member - first] = False
                self._fail(member - first, error)
        work: list[Sequence[int]] = []
        for group in list(commits.groups.values()):
            rows = [member - first for member in group.members]
            if any(wanted[row] for row in rows):
                wanted[rows] = False
                if commits.is_complete(group):
                    self._finish(group)
                else:
                    work.append(rows)
        work += self._cohort.pieces(np.flatnonzero(wanted).tolist(), self._plan.catalog.piece or 1)
        if suspects.cuts:
            cuts = sorted(member - first for member in suspects.cuts)
            work = [part for rows in work for part in self._split(rows, cuts)]
            work = [rows for rows in work if first + rows[0] not in suspects.condemned]
        return work

    def _split(self, rows: Sequence[int], cuts: list[int]) -> list[Sequence[int]]:
        edges = sorted({0, *np.searchsorted(rows, cuts).tolist(), len(rows)})
        if len(edges) > 2:
            # The saved state of a vectorized instance cannot be divided, so the parts start anew.
            self._commits.groups.pop(self._first + rows[0], None)
        return [rows[start:stop] for start, stop in pairwise(edges)]

    def _retry(self, failures: list[tuple[int, str]]) -> None:
        """One wait serves every failed member, so that many failures do not mean many waits."""
        backoff = Backoff(*RETRY_PAUSES)
        for _ in range(self._plan.retries):
            if failures:
                backoff.wait()
                failures[:] = [(row, e) for row, _ in failures if (e := self._attempt([row]))]
        for row, error in failures:
            self._fail(row, error)
        failures.clear()
        if self._shared.doubts_model and self._shared.result.failed >= ALIKE_FAILURES:
            self._shared.result.gave_up = True
            self._commit()
            raise StopBatch

    def _attempt(self, rows: Sequence[int]) -> str | None:
        """Run one instance to its end. Returns the error, if there is one."""
        heartbeat, member = self._heartbeat, self._first + rows[0]
        if member in self._shared.batch.suspects.cuts:
            self._commit()  # it may take this process with it
        if heartbeat.alerted:
            self._attend(None, {})
        saved = self._commits.groups.get(member)
        heartbeat.begin(member, self._first + rows[-1], saved.step if saved else 0)
        self._simulation: Simulation | None = None
        try:
            self._step_to_end(*self._start(rows, saved))
        except BaseException as error:
            simulation = self._simulation
            step = present_step(simulation) if simulation else NO_RESULT
            text = member_error(error, self._shared, simulation)
            if simulation and len(rows) == 1:  # it keeps the snapshots that it took
                self._salvaged[rows[0]] = self._recorder.salvage(simulation, step)
            return text
        finally:
            heartbeat.rest()
        self._shared.monitor.files.settle(failed=False)
        return None

    def _start(
        self, rows: Sequence[int], latest: Saved | None
    ) -> tuple[Simulation, dict[int, int]]:
        """A simulation at its newest usable checkpoint, and the members that it has stopped."""
        saved, earlier = latest, self._shared.checkpoints.before(latest) if latest else iter(())
        while saved and self._can_resume(saved):
            simulation = self._simulation = new_simulation(self._cohort, rows)
            simulation.initialize()
            try:
                load(simulation, saved.state, saved.step)
            except Exception as error:
                simulation.abandon()
                self._shared.warn_once(
                    f"A checkpoint at step {saved.step} does not load ({type(error).__name__}: "
                    f"{error}). Its members go back to the one before, or to the start."
                )
                saved = next(earlier, None)
            else:
                simulation.ctx._reads_clock |= saved.horizon >= 0
                return simulation, dict(saved.stops)
        if saved and self._plan.keeps_state:
            self._shared.warn_once(
                "Members start again from the beginning, because the model "
                + ("depends on the whole clock." if saved.state else "cannot be checkpointed.")
            )
        simulation = self._simulation = new_simulation(self._cohort, rows)
        simulation.begin()
        return simulation, {}

    def _step_to_end(self, simulation: Simulation, stops: dict[int, int]) -> None:
        recorder, ctx, shared = self._recorder, simulation.ctx, self._shared
        every, count = self._plan.checkpoint.every_steps, len(simulation.rows)
        self._heartbeat.follow(ctx)
        recorder.attach(simulation)
        if stops:
            recorder.running = np.array([self._first + row not in stops for row in simulation.rows])
        while True:
            if ctx._stop is not None:
                self._note_stops(simulation, stops)
            if simulation.step == self._steps or len(stops) == count:
                break
            ctx._alert, before = False, simulation.step
            due = stop = min((before // every + 1) * every, self._steps) if every else self._steps
            if window := self._commits.window:
                if before in window.marks:
                    self._commits.remember(self._saved(simulation, stops, closed=False))
                stop = min(due, window.next_mark(before))
            simulation.advance(stop, recorder.takers)
            shared.unsaved_steps += simulation.step - before
            self._heartbeat.check_time()
            if ctx._stop is not None:
                self._note_stops(simulation, stops)
            if simulation.step < self._steps and len(stops) < count:
                recorder.flush()
                self._attend(simulation, stops, is_due=simulation.step == due)
        self._close(simulation, stops)
        if every and shared.unsaved_steps >= min(every, self._steps):
            self._commit()

    def _note_stops(self, simulation: Simulation, stops: dict[int, int]) -> None:
        recorder, chosen, simulation.ctx._stop = self._recorder, simulation.ctx._stop, None
        assert chosen is not None
        if recorder.running is not None:
            chosen &= recorder.running
        members = self._first + np.asarray(simulation.rows)[chosen]
        stops.update(zip(members.tolist(), simulation.last_steps()[chosen].tolist(), strict=True))
        if self._spec.vectorized and chosen.any():
            recorder.take_last(chosen)
            recorder.running = ~chosen if recorder.running is None else recorder.running & ~chosen

    def _close(self, simulation: Simulation, stops: dict[int, int]) -> None:
        recorder = self._recorder
        # Before `finalize`, which may release what a longer clock would need.
        saved = self._saved(simulation, stops, closed=True)
        unset = recorder.unset()
        recorder.take_last(recorder.running)
        simulation.finalize()
        recorder.take_finalized(recorder.running)
        if stops and simulation.ctx._reads_clock:
            saved = saved._replace(horizon=self._steps)  # it may have been read only just now
        if unset and (unset := recorder.unset(unset)) and not stops:
            raise OutputError(
                f"'{unset[0]}' is saved, but the model never gave it a value. Check its spelling "
                "where it is assigned, or give it a value in initialize."
            )
        self._heartbeat.check_time()
        self._finish(saved)

    def _attend(
        self, simulation: Simulation | None, stops: dict[int, int], is_due: bool = False
    ) -> None:
        """Between steps or members: take a checkpoint if one is due, and stop if asked to."""
        under_way = len(simulation.rows) * simulation.step / self._steps if simulation else 0
        must_stop = self._heartbeat.must_stop(under_way)
        age = time.monotonic() - self._shared.committed_at
        if must_stop or is_due or age >= self._plan.checkpoint.every_wall:
            if simulation and (saved := self._saved(simulation, stops, closed=False)).state:
                self._commits.save(saved)
                self._commit()
                self._heartbeat.saved_step = simulation.step
                self._heartbeat.report(under_way)
            else:
                self._commit()
        if must_stop:
            raise StopBatch

    def _saved(self, simulation: Simulation, stops: dict[int, int], *, closed: bool) -> Saved:
        state = b""
        if self._plan.keeps_state and self._spec.checkpointable:
            try:
                state = save(simulation)
            except UnsavableError as error:
                self._shared.warn_once(
                    f"No checkpoints are taken, because {error}. An interrupted member will start "
                    "again. To mend that, define save_state and load_state."
                )
        members = tuple([self._first + row for row in simulation.rows])
        horizon = self._steps if simulation.ctx._reads_clock else -1
        return Saved(members, simulation.step, state, closed, tuple(stops.items()), horizon)

    def _finish(self, group: Saved) -> None:
        self._commits.finish(group)
        self._shared.result.computed += len(group.members)
        self._heartbeat.finished += len(group.members)

    def _fail(self, row: int, error: str) -> None:
        result = self._shared.result
        saved = self._commits.groups.get(self._first + row)
        vouched = saved.step - 1 if saved and self._can_resume(saved) else NO_RESULT
        self._commits.fail(self._first + row, error, max(self._salvaged.pop(row, vouched), vouched))
        self._shared.failure_kinds.add(kind_of(error))
        result.failed += 1
        if result.failed <= MOST_FAILURES:
            result.failures[self._first + row] = error
        self._heartbeat.finished += 1

    def _commit(self, wait: bool = True) -> None:
        self._shared.commit(self._commits, wait)
