"""Taking one instance through one leg: waking it, stepping it and closing it."""

import pickle
import time

from prefect_ensemble.engine.running.batch_state import BatchState, StopBatch, member_error
from prefect_ensemble.engine.running.block_commit import BlockCommit
from prefect_ensemble.engine.running.head_start import HeadStart
from prefect_ensemble.engine.running.instance import Instance
from prefect_ensemble.engine.running.legs import Leg
from prefect_ensemble.engine.simulation import global_generators
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.kinds import new_recorder, new_simulation
from prefect_ensemble.engine.simulation.moments import present_step
from prefect_ensemble.engine.simulation.pickling import UnsavableError
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.model.failures import Failure
from prefect_ensemble.store.checkpoints import Saved
from prefect_ensemble.store.status import NO_RESULT


class Stepper:
    def __init__(
        self, shared: BatchState, cohort: Cohort, commits: BlockCommit, in_lockstep: bool
    ) -> None:
        self._shared, self._cohort, self._commits = shared, cohort, commits
        self._plan, self._heartbeat, self._spec = shared.plan, shared.heartbeat, cohort.spec
        self._first, self._steps = commits.members.start, cohort.spec.clock.steps
        self._recorder = new_recorder(cohort, shared.plan.catalog, commits.buffers)
        self._in_lockstep, self._head_starts = in_lockstep, set(shared.plan.head_starts)
        self.salvaged: dict[int, int] = {}
        """For each member that has failed alone, the step that its snapshots reach."""

    def attempt(self, instance: Instance, leg: Leg) -> Failure | None:
        """Take an instance through a leg. After an error it is back at its saved state."""
        is_from_trial = instance.saved is None and instance.members[0] in self._head_starts
        failure = self._attempt(instance, leg)
        # Objects that came from the trial's process may be to blame, so that costs no retry.
        if failure and is_from_trial and instance.saved is None and not self._spec.has_folders:
            return self._attempt(instance, leg)
        return failure

    def _attempt(self, instance: Instance, leg: Leg) -> Failure | None:
        members, saved = instance.members, instance.saved
        start = leg.start if self._in_lockstep or not saved else saved.step
        self._heartbeat.begin(members[0], members[-1], start)
        try:
            self._take(instance, leg)
        except BaseException as error:
            simulation, instance.awake, instance.has_moved = instance.awake, None, False
            step = present_step(simulation) if simulation else NO_RESULT
            failure = member_error(error, self._shared, simulation)
            if simulation and len(members) == 1:
                self.salvaged[members[0]] = self._recorder.salvage(simulation, step)
            return failure
        finally:
            self._heartbeat.rest()
        self._shared.monitor.files.settle(failed=False)
        return None

    def attend(self, instance: Instance | None = None, is_due: bool = False) -> None:
        """Between steps or members, take a checkpoint if one is due, and stop if asked to."""
        shared, simulation = self._shared, instance.awake if instance else None
        under_way = len(simulation.rows) * simulation.step / self._steps if simulation else 0
        must_stop = self._heartbeat.must_stop(under_way)
        age = time.monotonic() - shared.committed_at
        if must_stop or is_due or age >= self._plan.checkpoint.every_wall:
            if instance and (saved := self._saved(instance)).state:
                self._commits.save(saved)
                shared.commit(self._commits)
                instance.saved, self._heartbeat.saved_step = saved, saved.step
                self._heartbeat.report(under_way)
            else:
                shared.commit(self._commits)
        if must_stop:
            raise StopBatch

    def can_resume(self, saved: Saved | None) -> bool:
        return bool(saved and saved.state and saved.horizon in (-1, self._steps))

    def _take(self, instance: Instance, leg: Leg) -> None:
        simulation = instance.awake or self._wake(instance, leg)
        instance.has_moved = True
        if leg.depart:
            leg.depart(instance, simulation)
        self._heartbeat.follow(simulation.ctx)
        self._recorder.attach(simulation)
        if leg.depart and simulation.statistics:
            self._recorder.flush()  # the departure may have completed an interval
        while not simulation.has_reached(leg.stop):
            self._step(instance, simulation, leg)
        if self._in_lockstep and simulation.stops:
            raise RuntimeError("ctx.stop() ends a member, and a filter needs them all.")
        if leg.arrive:
            leg.arrive(simulation)
        if leg.closes:
            self._close(instance, simulation)
        # Native state and the global generators belong to the process, so such members take turns.
        elif any(self._spec.has_hooks) or global_generators.are_seeded():
            instance.save()
            instance.sleep()

    def _wake(self, instance: Instance, leg: Leg) -> Simulation:
        """Make a simulation at the instance's newest usable checkpoint, or at its beginning."""
        rows, saved = [member - self._first for member in instance.members], instance.saved
        simulation = instance.awake = new_simulation(self._cohort, rows)
        if saved and instance.error:
            simulation.initialize()
            simulation.skip_random_numbers(leg.start)
            simulation.step = leg.start
            return simulation
        earlier = self._shared.checkpoints.before(saved) if saved else iter(())
        while saved and self.can_resume(saved):
            try:
                simulation.resume(saved, self._first)
                return simulation
            except Exception as error:
                if self._in_lockstep or simulation.ctx._is_initializing:
                    raise
                simulation.abandon()
                self._shared.warn_once(
                    f"A checkpoint at step {saved.step} does not load ({type(error).__name__}: "
                    f"{error}). Its members go back to the one before, or to the start."
                )
            saved = next(earlier, None)
            simulation = instance.awake = new_simulation(self._cohort, rows)
        if saved and self._plan.keeps_state:
            self._shared.warn_once(
                "Members start again from the beginning, because the model "
                + ("depends on the whole clock." if saved.state else "cannot be checkpointed.")
            )
        self._begin(instance, simulation)
        return simulation

    def _begin(self, instance: Instance, simulation: Simulation) -> None:
        """Begin, and take up whatever set-up's trial of this member has computed."""
        members, head_start = instance.members, None
        if members[0] in self._head_starts:
            self._head_starts.remove(members[0])
            head_start = HeadStart.fetch(self._shared.batch.writer, members[0])
        if head_start and head_start.results:
            simulation.ctx._results = pickle.loads(head_start.results)
        simulation.begin()
        if head_start and head_start.states:
            self._recorder.attach(simulation)
            for saved in head_start.states:
                self._recorder.skip_step(saved._replace(members=members), self._first)
            self._shared.unsaved_steps += simulation.step
            every = self._plan.checkpoint.every_steps
            if every and every <= simulation.step < self._steps:
                self.attend(instance, is_due=True)

    def _step(self, instance: Instance, simulation: Simulation, leg: Leg) -> None:
        """Step as far as nothing needs attention."""
        every, before = self._plan.checkpoint.every_steps, simulation.step
        due = stop = min((before // every + 1) * every, leg.stop) if every else leg.stop
        if (window := self._commits.window) and not self._in_lockstep:
            if before in window.marks:
                self._commits.remember(self._saved(instance))
            stop = min(due, window.next_mark(before))
        self._recorder.advance(stop)
        self._shared.unsaved_steps += simulation.step - before
        self._heartbeat.check_time()
        if self._in_lockstep:
            self._recorder.flush()
        elif not simulation.has_reached(leg.stop):
            self._recorder.flush()
            self.attend(instance, is_due=simulation.step == due)

    def _close(self, instance: Instance, simulation: Simulation) -> None:
        # Before `finalize`, which may release what a longer clock would need.
        saved = self._saved(instance, closed=True)
        self._recorder.close()
        if simulation.stops and simulation.ctx._reads_clock:
            saved = saved._replace(horizon=self._steps)  # it may have been read only just now
        self._heartbeat.check_time()
        instance.saved, instance.awake, instance.has_moved = saved, None, False

    def _saved(self, instance: Instance, *, closed: bool = False) -> Saved:
        state = b""
        if instance.awake and self._plan.keeps_state and self._spec.checkpointable:
            try:
                state = instance.awake.save()
            except UnsavableError as error:
                self._shared.warn_once(
                    f"No checkpoints are taken, because {error}. An interrupted member will start "
                    "again. To mend that, define save_state and load_state."
                )
        return instance.record(state, closed=closed)
