"""The simulation and the recorder that a model needs: the interpreter's, or the compiled ones."""

from collections.abc import Sequence

from prefect_ensemble.engine.simulation.compiled.recorder import CompiledRecorder
from prefect_ensemble.engine.simulation.compiled.simulation import CompiledSimulation, kernel_for
from prefect_ensemble.engine.simulation.recorder import Recorder
from prefect_ensemble.engine.simulation.simulation import Cohort, Simulation
from prefect_ensemble.store.buffers import BlockBuffers
from prefect_ensemble.store.catalog import Catalog


def new_simulation(cohort: Cohort, rows: Sequence[int]) -> Simulation:
    return (CompiledSimulation if cohort.spec.compiled else Simulation)(cohort, rows)


def new_recorder(cohort: Cohort, catalog: Catalog, buffers: BlockBuffers) -> Recorder:
    if not cohort.spec.compiled:
        return Recorder(cohort.spec, catalog, buffers)
    kernel_for(cohort)  # now, so that loading it counts against no member's timeout
    return CompiledRecorder(cohort.spec, catalog, buffers)
