"""Running one block through its meetings.

A small ensemble is a single block, which works out each update itself, and whose checkpoint is
therefore always of all members at one step. A block of a large one stops at the next meeting.
A checkpoint at an observed label is from before that update, unless it is closed.
"""

import math
import time

import numpy as np

from prefect_ensemble.engine.assimilation.exchange import Analysis, Exchange, Forecast, pieces_for
from prefect_ensemble.engine.assimilation.filters import Filters
from prefect_ensemble.engine.assimilation.helpers import warn_of_stale_helpers
from prefect_ensemble.engine.assimilation.instance import Instance, values_of
from prefect_ensemble.engine.assimilation.stepper import Stepper
from prefect_ensemble.engine.running.batch_state import BatchState, StopBatch
from prefect_ensemble.engine.running.block_commit import BlockCommit
from prefect_ensemble.engine.running.messages import MOST_FAILURES
from prefect_ensemble.engine.simulation.simulation import Cohort, Simulation
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.checkpoints import Saved
from prefect_ensemble.study.observations.matched import Floats
from prefect_ensemble.study.schedules import count_before

_PAUSE_SECONDS = 1.0


def position_of(groups: list[Saved], members: range, catalog: Catalog) -> tuple[int, bool] | None:
    """The step that a block's checkpoint is at, and whether it is closed. None: start again."""
    places = {(group.step, group.closed) for group in groups}
    is_whole = sum(len(group.members) for group in groups) == len(members)
    is_valid = all(group.horizon in (-1, catalog.clock.steps) for group in groups)
    return places.pop() if len(places) == 1 and is_whole and is_valid else None


class Cycles:
    def __init__(self, shared: BatchState, cohort: Cohort, commits: BlockCommit) -> None:
        plan = self._plan = shared.plan
        assert plan.assimilation is not None
        self._assimilation, self._catalog = plan.assimilation, plan.catalog
        self._shared, self._cohort, self._commits = shared, cohort, commits
        self._members, self._end = commits.members, plan.catalog.clock.steps
        self._block = self._members[0] // plan.catalog.block
        self._stepper, self._filters = Stepper(shared, cohort, commits), Filters(plan)
        self._instances: list[Instance] = []
        self._forecast: Forecast | None = None

    def run(self) -> None:
        try:
            self._cycle(*self._resume())
        finally:
            for instance in self._instances:
                instance.sleep()

    def _resume(self) -> tuple[int, bool]:
        groups = sorted(self._commits.groups.values())
        if position := position_of(groups, self._members, self._catalog):
            self._instances = [Instance(group.members, group) for group in groups]
            return position
        pieces = self._cohort.pieces(list(range(len(self._members))), self._catalog.piece or 1)
        self._instances = [Instance(tuple(self._members[row] for row in rows)) for rows in pieces]
        if self._block == 0:
            warn_of_stale_helpers(self._cohort, self._assimilation.section.update)
        return 0, False

    def _cycle(self, step: int, is_closed: bool) -> None:
        shared, analysis = self._shared, None
        if is_closed and self._assimilation.meets_at(step):
            self._pin_forecasts(step, None)
        while not (is_closed and step == self._end):
            if self._assimilation.meets_at(step) and not is_closed:
                forecast = self._forecast or self._gather(step, step, None)
                if step == shared.batch.until:
                    Exchange(shared.batch.writer, step).put_forecast(
                        self._plan, self._block, forecast
                    )
                    shared.result.computed += len(self._members)
                    self._commit()
                    return
                analysis = self._analysis(step, forecast)
                self._pin_forecasts(step, forecast)
            if step == self._end:
                self._instances = self._stepper.take(
                    self._instances, step, step, analysis, self._close
                )
                break
            stop = self._next_pause(step)
            if self._assimilation.meets_at(stop):
                self._gather(step, stop, analysis)
            else:
                self._instances = self._stepper.take(self._instances, step, stop, analysis, None)
            step, is_closed, analysis = stop, False, None
            self._attend(step)
        self._finish()

    def _next_pause(self, step: int) -> int:
        """Members wait for each other this often, for checkpoints and to share their chunks."""
        catalog, rule = self._catalog, self._plan.checkpoint
        seconds = catalog.seconds_per_member * len(self._members) / max(self._end, 1)
        strides = [math.ceil(_PAUSE_SECONDS / seconds), *filter(None, [rule.every_steps])]
        strides += [
            self._end * catalog.arrays[name].chunks[1] // catalog.arrays[name].shape[1] + 1
            for name, output in catalog.outputs.items()
            if output.clock
        ]
        pauses = [(step // stride + 1) * stride for stride in strides]
        if window := self._commits.window:
            pauses.append(window.next_mark(step))
        return min(self._assimilation.next_meeting(step + 1, self._end), self._end, *pauses)

    def _gather(self, start: int, stop: int, analysis: Analysis | None) -> Forecast:
        """Take the members to a meeting, and read what they bring to it."""
        observed, count = self._assimilation.observed, len(self._members)
        shapes = {each.variable: self._catalog.usual_shape(each.forecast) for each in observed}
        names = {*shapes, *self._assimilation.section.update}
        values = {name: np.full((count, *shape), np.nan) for name, shape in shapes.items()}

        def read(instance: Instance, simulation: Simulation) -> None:
            for name in names:
                own = values_of(simulation, name, shapes.get(name))
                if name not in values:
                    shapes[name], values[name] = (
                        own.shape[1:],
                        np.full((count, *own.shape[1:]), np.nan),
                    )
                values[name][simulation.rows] = own

        self._instances = self._stepper.take(self._instances, start, stop, analysis, read)
        at_observations = np.hstack([each.pick(values[each.variable], stop) for each in observed])
        errors = {each.members[0]: error for each in self._instances if (error := each.error)}
        is_sound = np.isfinite(at_observations).all(axis=1)
        for each in values.values():
            is_sound &= np.isfinite(each.reshape(count, -1)).any(axis=1)
        for row in np.flatnonzero(~is_sound).tolist():
            errors.setdefault(self._members[row], "ValueError: its forecast is not a finite number")
        for each in (at_observations, *values.values()) if errors else ():
            each[[member - self._members[0] for member in errors]] = np.nan
        self._forecast = Forecast(at_observations, values, errors)
        return self._forecast

    def _analysis(self, step: int, forecast: Forecast) -> Analysis:
        self._forecast = None
        if len(self._catalog.blocks) > 1:
            return Exchange(self._shared.batch.writer, step).analysis(self._plan, self._block)
        made = self._filters.at(step, forecast.at_observations, forecast.errors)
        shapes = {name: values.shape[1:] for name, values in forecast.values.items()}
        updated: dict[str, Floats] = {}
        for piece in pieces_for(self._plan, shapes):
            whole = forecast.values[piece.name]
            old = whole.reshape(made.count, -1)[:, piece.columns]
            new = updated.setdefault(piece.name, np.empty_like(whole)).reshape(made.count, -1)
            new[:, piece.columns] = made.analyse(piece, old)
            if made.passes_over(old):
                self._filters.warn_of_gaps(piece.name, made.label)
        donors = made.donors
        holding = {m: each for each in self._instances for m in each.members} if donors else {}
        return Analysis(updated, {m: (holding[donor].save(), donor) for m, donor in donors.items()})

    def _pin_forecasts(self, step: int, forecast: Forecast | None) -> None:
        """The recorder would save updated values there. Without a forecast, the store has it."""
        for each in self._assimilation.observed:
            steps = self._catalog.snapshot_steps[self._catalog.outputs[each.forecast].clock or ""]
            snapshot, array = count_before(steps, step), self._catalog.arrays[each.forecast]
            if snapshot < len(steps) and steps[snapshot] == step:
                corners = (self._members.start, snapshot), (self._members.stop, snapshot + 1)
                place = self._shared.batch.writer.place
                values = (
                    forecast.values[each.variable]
                    if forecast
                    else array.read(place, *corners)[:, 0]
                )
                self._commits.buffers.pin(each.forecast, snapshot, values)

    def _attend(self, step: int) -> None:
        shared, rule = self._shared, self._plan.checkpoint
        if self._commits.window and step in self._commits.window.marks:
            for instance in self._instances:
                self._commits.remember(instance.save())
        shared.heartbeat.finished = len(self._members) * step // (self._end + 1)
        must_stop = shared.heartbeat.must_stop()
        is_due = rule.every_steps and step % rule.every_steps == 0
        if must_stop or is_due or time.monotonic() - shared.committed_at >= rule.every_wall:
            shared.heartbeat.saved_step = step
            if step != self._end and step != shared.batch.until:
                self._commit()
                if must_stop:
                    raise StopBatch

    def _close(self, instance: Instance, simulation: Simulation) -> None:
        recorder = self._stepper.recorder
        instance.save()  # before `finalize`, which may release what a longer clock would need
        recorder.attach(simulation)
        recorder.take_last(None)
        simulation.finalize()
        recorder.take_finalized(None)

    def _finish(self) -> None:
        """A member that has failed since the last meeting stays so until the next replaces it."""
        result, self._commits.groups = self._shared.result, {}
        for instance in self._instances:
            instance.saved = closed = instance.save()._replace(closed=True)
            if error := instance.error:
                self._stepper.blank(instance, self._end, self._end + 1)
                self._commits.save(closed)
                self._commits.fail(instance.members[0], error, self._end)
                result.failed += 1
                if result.failed <= MOST_FAILURES:
                    result.failures[instance.members[0]] = error
            else:
                self._commits.finish(closed)
                result.computed += len(instance.members)
        self._commit()

    def _commit(self) -> None:
        self._commits.groups.clear()
        for instance in self._instances:
            self._commits.save(instance.save())
        self._shared.commit(self._commits)
