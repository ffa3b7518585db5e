"""The diary of a compiled model, which cannot write one itself."""

from prefect_ensemble.engine.simulation.compiled.simulation import CompiledSimulation
from tests.crossing.project.tank import drained


def keep_diary(set_attribute, folder):
    advance = CompiledSimulation.advance

    def noting(simulation, stop, snapshot):
        first = simulation.step
        advance(simulation, stop, snapshot)
        # Set-up, which times a few steps, takes no snapshots.
        for day in range(first, simulation.step) if snapshot else ():
            drained(0, simulation.reader("leak")(), day, folder / "diary")

    set_attribute(CompiledSimulation, "advance", noting)
