"""Writing what a compiled simulation has gathered, many snapshots of many members at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.simulation.accumulators import result_of
from prefect_ensemble.engine.simulation.casting import Caster, OutputError
from prefect_ensemble.engine.simulation.compiled.simulation import CompiledSimulation
from prefect_ensemble.engine.simulation.recorder import Buffers, Mask, Recorder
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.status import NO_RESULT
from prefect_ensemble.study.schedules import count_before


class CompiledRecorder(Recorder):
    """A member that has stopped keeps its state, so all are closed together and no mask is used."""

    _simulation: CompiledSimulation

    def __init__(self, spec: SimulationSpec, catalog: Catalog, buffers: Buffers) -> None:
        super().__init__(spec, catalog, buffers)
        self._casters = {name: Caster(catalog, name) for name in catalog.outputs}
        self._channels, self.takers = [], [self._write_snapshots]

    def flush(self) -> None:
        self._write_snapshots()
        self._flush(None, at_end=False)
        if self._simulation.members["is_stopped"].any():
            # A checkpoint that lists a stop vouches for the chunks of the end, so they must exist.
            for name, output in self._catalog.outputs.items():
                if output.clock is None:
                    blank = self._catalog.arrays[name].blank((0, *self._catalog.usual_shape(name)))
                    self._buffers.write(name, slice(0), 0, blank)

    def take_last(self, chosen: Mask) -> None:
        self._simulation.look()
        self._write_snapshots()
        super().take_last(None)

    def take_finalized(self, chosen: Mask) -> None:
        super().take_finalized(None)

    def salvage(self, simulation: Simulation, step: int) -> int:
        if vars(self).get("_simulation") is not simulation:
            return NO_RESULT
        try:
            self._write_snapshots()
        except OutputError:
            return NO_RESULT
        try:
            self._simulation.look()
            self._write_snapshots()
        except Exception:
            step -= 1  # this snapshot is what failed
        return super().salvage(simulation, step)

    def unset(self, among: list[str] | None = None) -> list[str]:
        """The saved states that no method names."""
        names, addresses = self._simulation.loop.names, self._spec.addresses
        kinds = self._spec.model.variables
        return [
            n for n in self._states if kinds[n].kind != "param" and addresses[n][1] not in names
        ]

    def _labels_of(self, index: str) -> Any:
        labels = self._simulation.reader(index)()
        return labels[0] if (labels == labels[0]).all() else labels

    def _flush(self, chosen: Mask, at_end: bool) -> None:
        spec, simulation = self._spec, self._simulation
        self._flushed_at = simulation.step
        for caster in self._statistics:
            name, starts = caster.name, spec.interval_starts[caster.name]
            begun = count_before(starts, simulation.step)
            if begun if spec.outputs.clock_of[name] else at_end:
                interval = max(begun - 1, 0)
                running = simulation.statistics[name]
                values = result_of(spec.outputs.statistics[name], running, spec.clock)
                has_begun = simulation.last_steps() > starts[interval]
                self.write(
                    caster,
                    interval,
                    values,
                    None if has_begun.all() or not spec.outputs.clock_of[name] else has_begun,
                )

    def _write_snapshots(self) -> None:
        simulation, last_steps = self._simulation, self._simulation.last_steps()
        for name, (first, taken) in simulation.snapshots.items():
            caster, steps = (
                self._casters[name],
                self._spec.snapshot_steps[self._catalog.arrays[name].dims[1]],
            )
            count = min(taken.shape[1], count_before(steps, simulation.step + 1) - first)
            if count <= 0:
                continue
            values = self._cast(caster, taken[:, :count])
            if last_steps.min() < steps[first + count - 1]:
                is_late = np.array(steps[first : first + count]) > last_steps[:, None]
                values[is_late] = self._catalog.arrays[name].fill
            if not caster.dims:
                self._buffers.write_series(name, self._rows, first, values)
            for number in range(count) if caster.dims else ():
                self._buffers.write(name, self._rows, first + number, values[:, number])
        simulation.snapshots = {}

    @staticmethod
    def _cast(caster: Caster, values: NDArray[Any]) -> NDArray[Any]:
        count = values.shape[0] * values.shape[1]
        return caster.many(values.reshape(count, *values.shape[2:]), count).reshape(values.shape)
