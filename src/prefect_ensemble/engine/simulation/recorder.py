"""Taking a simulation's snapshots."""

import bisect
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.simulation.accumulators import EMPTY, result_of
from prefect_ensemble.engine.simulation.casting import Caster, OutputError, as_array
from prefect_ensemble.engine.simulation.pickling import IMMUTABLE
from prefect_ensemble.engine.simulation.plain import PlainSimulation, getter_of
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.engine.simulation.spec import WINDOW, SimulationSpec
from prefect_ensemble.io.digests import digest
from prefect_ensemble.store.buffers import Rows
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.checkpoints import Saved
from prefect_ensemble.store.status import NO_RESULT
from prefect_ensemble.study.schedules import count_before

Mask = NDArray[np.bool_] | None
"""Some of a simulation's members, or None for all."""
_FLOATS = frozenset({float, np.float64})


class Buffers(Protocol):
    """Where snapshots go: to a block's chunks, or to the trace of a trial."""

    def write(self, name: str, rows: Rows, snapshot: int, values: NDArray[Any]) -> None: ...

    def write_series(self, name: str, rows: Rows, first: int, values: NDArray[Any]) -> None: ...

    def write_floats(self, name: str, row: int, first: int, values: list[float]) -> None: ...


class _Series:
    """One scalar's snapshots. They wait in a list, as NumPy would cost more than most steps."""

    def __init__(self, spec: SimulationSpec, caster: Caster) -> None:
        self.caster, self.get = caster, getter_of(spec, caster.name)
        self.position, self.attribute = spec.addresses[caster.name]
        self.process: Any = None
        self.values: list[Any] = []
        self.needs_cast = self._always_needs_cast = caster.dtype != np.float64

    def flush(self, buffers: Buffers, row: int, first: int) -> None:
        if self.needs_cast:
            buffers.write_series(self.caster.name, row, first, self.caster.series(self.values))
        else:
            buffers.write_floats(self.caster.name, row, first, self.values)
        self.values, self.needs_cast = [], self._always_needs_cast


class _Channel:
    """The outputs of one clock, or those of the end."""

    def __init__(self, recorder: "Recorder", spec: SimulationSpec, casters: list[Caster]) -> None:
        self._recorder = recorder
        self._others = [each for each in casters if spec.vectorized or each.dims]
        self._direct: list[tuple[Callable[[], Any], Caster]] = []
        self._series = [
            _Series(spec, each) for each in casters if not (spec.vectorized or each.dims)
        ]

    def attach(self, simulation: Simulation, snapshot: int) -> None:
        assert isinstance(simulation, PlainSimulation)
        self.snapshot = self._first = snapshot
        for series in self._series:
            series.process = simulation.processes[series.position]
            series.values.clear()  # a member that failed may have left some
        if self._others:
            self._direct = [(simulation.reader(each.name), each) for each in self._others]

    def take(self) -> None:
        for series in self._series:
            get = series.get
            value = get(series.process, series.attribute, None)
            if type(value) not in _FLOATS:
                series.needs_cast = True
                if type(value) not in IMMUTABLE:
                    value = series.caster.frozen(value)
            series.values.append(value)
        if self._direct:
            self.write(self._recorder.running)
        self.snapshot += 1

    def write(self, chosen: Mask) -> None:
        for read, caster in self._direct:
            self._recorder.write(caster, self.snapshot, read(), chosen)

    def flush(self, buffers: Buffers, row: int) -> None:
        for series in self._series:
            if series.values:
                series.flush(buffers, row, self._first)
        self._first = self.snapshot


class Recorder:
    """Serves the simulations of one block, one after another."""

    def __init__(self, spec: SimulationSpec, catalog: Catalog, buffers: Buffers) -> None:
        self._spec, self._catalog, self._buffers = spec, catalog, buffers
        casters = {name: Caster(catalog, name) for name in catalog.outputs}
        self._statistics = [casters.pop(name) for name in spec.outputs.statistics]
        clock_of = spec.outputs.clock_of
        self._channels = [
            (_Channel(self, spec, [casters[n] for n in casters if clock_of[n] == dim]), steps)
            for dim, steps in spec.snapshot_steps.items()
        ]
        self._ends = [caster for name, caster in casters.items() if clock_of[name] is None]
        variables = spec.model.variables
        self._states = [name for name in casters if variables[name].kind != "diagnostic"]
        self.takers = [channel.take for channel, _ in self._channels]
        self.running: Mask = None

    def attach(self, simulation: Simulation) -> None:
        """Record this simulation from its present step on."""
        self._simulation, self.running = simulation, None
        if simulation.stops and simulation.steps_stopped_members:
            self.running = ~np.isin(simulation.rows, list(simulation.stops))
        self._flushed_at, rows = simulation.step, simulation.rows
        self._rows: Rows = rows[0]
        if simulation.has_member_axis:
            is_run = rows[-1] - rows[0] + 1 == len(rows)
            self._rows = slice(rows[0], rows[-1] + 1) if is_run else np.array(rows)
        for channel, steps in self._channels:
            channel.attach(simulation, count_before(steps, simulation.step))
        # The store has the labels of the start; a model may move them afterwards.
        for name, expected in () if simulation.step else self._catalog.index_digests.items():
            if index_digest(name, self._labels_of(name)) != expected:
                raise OutputError(
                    f"This member's labels for '{name}' differ from those of the other members. "
                    "If members have different grids, declare it as index(varies=True), or name "
                    "it in a foreign model's varying_indexes."
                )
        self._note_stops()

    def advance(self, stop: int) -> None:
        """Step towards `stop`, taking snapshots. Call `flush` or `close` before the next call."""
        self._simulation.ctx._alert = False
        if self._spec.paths:
            stop = self._simulation.follow_path(stop)
        self._simulation.advance(stop, self.takers)
        self._note_stops()

    def skip_step(self, saved: Saved, first: int) -> None:
        """Take the snapshots that are due, and go to the state that the next step has given."""
        window, offset = divmod(self._simulation.step, WINDOW)
        *_, due = self._spec.ticks(window)[offset]
        for clock in due:
            self.takers[clock]()
        self._simulation.restore(saved, first)
        self.flush()

    def close(self) -> None:
        """Take the last snapshots, and finalize the simulation."""
        unset = self.unset()
        self.take_last(self.running)
        self._simulation.finalize()
        self.take_finalized(self.running)
        if unset and (unset := self.unset(unset)) and not self._simulation.stops:
            raise OutputError(
                f"'{unset[0]}' is saved, but the model never gave it a value. Check its spelling "
                "where it is assigned, or give it a value in initialize."
            )

    def write(self, caster: Caster, snapshot: int, value: Any, chosen: Mask) -> None:
        if not self._simulation.has_member_axis:
            self._buffers.write(caster.name, self._rows, snapshot, caster.one(value))
        elif chosen is None:
            values = caster.many(value, len(self._simulation.rows))
            self._buffers.write(caster.name, self._rows, snapshot, values)
        else:
            rows = np.asarray(self._simulation.rows)[chosen]
            self._buffers.write(
                caster.name, rows, snapshot, caster.many(value, len(chosen))[chosen]
            )

    def flush(self) -> None:
        self._flush(self.running, at_end=False)

    def take_due(self, chosen: Mask) -> None:
        """Take the snapshots that are due where the chosen members are."""
        for channel, steps in self._channels:
            if channel.snapshot < len(steps) and steps[channel.snapshot] == self._simulation.step:
                if self._spec.vectorized:
                    channel.write(chosen)
                else:
                    channel.take()
        self._flush(chosen, at_end=False)

    def take_last(self, chosen: Mask) -> None:
        """Take the snapshots that are due where the chosen members end, and their end outputs."""
        self.take_due(chosen)
        if self._statistics:
            self._flush(chosen, at_end=True)
        for caster in self._ends:
            value = self._simulation.reader(caster.name)()
            # Even without a value: a shorter clock may have left one here.
            if value is not None or caster.may_be_unset:
                self.write(caster, 0, value, chosen)

    def take_finalized(self, chosen: Mask) -> None:
        """End-only state again, as `finalize` may have set it. Diagnostics may no longer work."""
        for caster in self._ends if self._spec.finalizers else ():
            if caster.name in self._states:
                value = self._simulation.reader(caster.name)()
                if value is not None:
                    self.write(caster, 0, value, chosen)

    def salvage(self, simulation: Simulation, step: int) -> int:
        """After an error at `step`: keep the snapshots taken. Returns the step that they reach."""
        if vars(self).get("_simulation") is not simulation:
            return NO_RESULT
        try:
            for channel, _ in self._channels:
                channel.flush(self._buffers, simulation.rows[0])
        except (OutputError, ValueError, TypeError, OverflowError):
            return NO_RESULT
        lacking = [at[each.snapshot] for each, at in self._channels if each.snapshot < len(at)]
        # Statistics are whole only for the intervals that had ended when they were last written.
        for ends in self._catalog.interval_ends.values():
            lacking += list(ends[bisect.bisect_right(ends, self._flushed_at) :][:1])
        reached = min([step, *(int(each) - 1 for each in lacking)])
        self._blank_open_intervals(reached)
        return reached

    def unset(self, among: list[str] | None = None) -> list[str]:
        """The saved variables that the model has not assigned."""
        assert isinstance(self._simulation, PlainSimulation)
        processes, addresses = self._simulation.processes, self._spec.addresses
        return [
            name
            for name in (self._states if among is None else among)
            if not hasattr(processes[addresses[name][0]], addresses[name][1])
        ]

    def _blank_open_intervals(self, step: int) -> None:
        """Write that these have no value, as results that reach into them rely on their chunks."""
        for name, starts in self._spec.interval_starts.items():
            ends = self._catalog.interval_ends.get(self._spec.outputs.clock_of[name] or "")
            interval = count_before(starts, step) - 1
            if ends is not None and interval >= count_before(ends, self._flushed_at + 1):
                blank = self._catalog.arrays[name].blank(self._catalog.usual_shape(name))
                self._buffers.write(name, self._simulation.rows[0], interval, blank)

    def _note_stops(self) -> None:
        chosen = self._simulation.collect_stops()
        if chosen is not None and self._simulation.steps_stopped_members:
            self.take_last(chosen)
            self.running = ~chosen if self.running is None else self.running & ~chosen

    def _labels_of(self, index: str) -> Any:
        return self._simulation.reader(index)()

    def _flush(self, chosen: Mask, at_end: bool) -> None:
        """A statistic is written as it stands, and again whenever its interval has gone on."""
        spec, simulation = self._spec, self._simulation
        for channel, _ in self._channels:
            channel.flush(self._buffers, simulation.rows[0])
        for caster in self._statistics:
            name = caster.name
            begun = count_before(spec.interval_starts[name], simulation.step)
            if begun if spec.outputs.clock_of[name] else at_end:
                running = simulation.statistics.get(name, EMPTY)
                value = result_of(spec.outputs.statistics[name], running, spec.clock)
                self.write(caster, max(begun - 1, 0), value if begun else None, chosen)
        self._flushed_at = simulation.step


def index_digest(name: str, labels: Any) -> str:
    values = as_array(name, labels)
    return digest(values.astype(float) if values.dtype.kind in "iuf" else values)
