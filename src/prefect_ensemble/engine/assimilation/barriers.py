"""A filter's barriers: one at each observation, where the analysis step updates the members.

A small ensemble is a single block, which works out each analysis itself. A block of a distributed
filter stops at the next analysis step, and the store's owner works that out. A checkpoint at an
observed label is from before its update, unless it is closed. Statistics count the values of a
barrier only as the members leave it, so a checkpoint that is not closed lacks those.
"""

import copy
import math
from collections.abc import Generator, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from prefect_ensemble.engine.assimilation.exchange import (
    Analysis,
    Exchange,
    Forecast,
    InMemory,
    InStore,
)
from prefect_ensemble.engine.assimilation.filters import Filters
from prefect_ensemble.engine.running.batch_state import BatchState
from prefect_ensemble.engine.running.block_commit import BlockCommit
from prefect_ensemble.engine.running.instance import Instance
from prefect_ensemble.engine.running.legs import Barriers, Leg
from prefect_ensemble.engine.simulation.casting import OutputError
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.copying import copy_members
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.format import Rule
from prefect_ensemble.store.checkpoints import Saved
from prefect_ensemble.store.table import read_members
from prefect_ensemble.study.observations.matched import Floats
from prefect_ensemble.study.schedules import count_before

_PAUSE_SECONDS = 1.0


class AnalysisSteps(Barriers):
    in_lockstep = True

    def __init__(self, shared: BatchState, cohort: Cohort, commits: BlockCommit) -> None:
        super().__init__(shared, cohort, commits)
        plan = self._plan = shared.plan
        assert plan.assimilation is not None
        self._assimilation, self._catalog = plan.assimilation, plan.catalog
        self._members, self._end = commits.members, plan.catalog.clock.steps
        self._block = self._members[0] // plan.catalog.block
        self._filters = Filters(plan)
        self._counts_late = Rule.UPDATED_STATISTICS in plan.catalog.rules and bool(
            plan.spec.interval_starts
        )

    def legs(self, instances: list[Instance]) -> Iterator[Leg]:
        saved, is_observed = instances[0].saved, self._assimilation.is_observed_at
        step, is_updated = (saved.step, saved.closed) if saved else (0, False)
        if is_updated and is_observed(step):
            self._pin_forecasts(step, None)
        forecast = None
        if is_observed(step) and not is_updated:
            forecast = yield from self._forecast(Leg(step, step), instances)
        while True:
            analysis = Analysis({})
            if forecast and step == self._shared.batch.until:
                self._exchange(step).put_forecast(self._block, forecast)
                self._shared.result.computed += len(self._members)
                return
            if forecast:
                analysis = self._analysis(step, forecast, instances)
                for values in forecast.values.values():
                    values[[member - self._members[0] for member in analysis.left_out]] = np.nan
                self._pin_forecasts(step, forecast)
            stop = step if step == self._end else self._next_pause(step)
            depart = partial(self._depart, analysis, not is_updated, stop)
            leg = Leg(step, stop, step == self._end, depart, revived=analysis.donors)
            if not leg.closes and is_observed(stop):
                forecast = yield from self._forecast(leg, instances)
            else:
                forecast = None
                yield leg
            if leg.closes:
                return
            step, is_updated = stop, False

    def _next_pause(self, step: int) -> int:
        """Give the next barrier. Members also wait for checkpoints, and to share their chunks."""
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
        return min(self._assimilation.next_observed(step + 1, self._end), self._end, *pauses)

    def _forecast(self, leg: Leg, instances: list[Instance]) -> Generator[Leg, None, Forecast]:
        """Take the members to an analysis step, and read what they bring to it."""
        observed, count = self._assimilation.observed, len(self._members)
        shapes = {each.variable: self._catalog.usual_shape(each.forecast) for each in observed}
        names = {*shapes, *self._assimilation.section.update}
        values = {name: np.full((count, *shape), np.nan) for name, shape in shapes.items()}

        def read(simulation: Simulation) -> None:
            for name in names:
                own = _real_values(simulation, name)
                if name not in values:
                    values[name] = np.full((count, *own.shape[1:]), np.nan)
                if own.shape[1:] != (shape := values[name].shape[1:]):
                    raise OutputError(
                        f"'{name}' has shape {own.shape[1:]}, and other members' {shape}."
                    )
                values[name][simulation.rows] = own

        yield leg._replace(arrive=read)
        at_observations = np.hstack([o.pick(values[o.variable], leg.stop) for o in observed])
        errors: dict[int, str] = {each.members[0]: e for each in instances if (e := each.error)}
        is_sound = np.isfinite(at_observations).all(axis=1)
        for each in values.values():
            is_sound &= np.isfinite(each.reshape(count, -1)).any(axis=1)
        for row in np.flatnonzero(~is_sound).tolist():
            errors.setdefault(self._members[row], "ValueError: its forecast is not a finite number")
        for each in (at_observations, *values.values()) if errors else ():
            each[[member - self._members[0] for member in errors]] = np.nan
        return Forecast(at_observations, values, errors)

    def _exchange(self, step: int) -> Exchange:
        is_alone = len(self._catalog.blocks) == 1
        shelf = InMemory() if is_alone else InStore(self._shared.batch.writer, step)
        return Exchange.of(self._plan, step, shelf)

    def _analysis(self, step: int, forecast: Forecast, instances: list[Instance]) -> Analysis:
        def states_of(donors: set[int]) -> dict[int, Saved]:
            return {m: each.save() for each in instances for m in each.members if m in donors}

        exchange = self._exchange(step)
        if len(self._catalog.blocks) == 1:
            exchange.put_forecast(self._block, forecast)
            exchange.analyse(self._filters, states_of)
        return exchange.analysis(self._block)

    def _depart(
        self,
        analysis: Analysis,
        is_new: bool,
        stop: int,
        instance: Instance,
        simulation: Simulation,
    ) -> None:
        """Apply an analysis, if any. `is_new` is false where a closed checkpoint has it all."""
        if any(member in analysis.donors for member in instance.members):
            # An instance of several members was saved just before it departed.
            own: Any = instance.saved
            donors = [analysis.donors.get(member, (own, member)) for member in instance.members]
            keeps = self._counts_late and not (own and Instance(instance.members, own).error)
            statistics = copy.deepcopy(simulation.statistics)
            copy_members(simulation, donors, self._everyone)
            if keeps:  # they are of the member's own stored course
                simulation.import_statistics(statistics)
        for name, values in analysis.values.items():
            simulation.assign(name, values[simulation.rows])
        if self._counts_late:
            if is_new and simulation.step:
                simulation.count_last_step()
            simulation.uncounted = stop - 1

    @cached_property
    def _everyone(self) -> Cohort:
        members = read_members(self._shared.batch.writer.place, self._catalog)
        return Cohort(self._cohort.spec, members)

    def _pin_forecasts(self, step: int, forecast: Forecast | None) -> None:
        """Keep the recorder from saving updated values as the forecast. None is the stored one."""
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


def _real_values(simulation: Simulation, name: str) -> Floats:
    values = simulation.values(name)
    if values.dtype.kind not in "biuf":
        raise OutputError(f"A filter needs '{name}' as real numbers, and it is {values[0]!r:.60}.")
    return np.asarray(values, float)
