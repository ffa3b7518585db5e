"""One member of a compiled model in the interpreter, for debugging and for the audit."""

from prefect_ensemble.engine.simulation.compiled.simulation import CompiledSimulation
from prefect_ensemble.engine.simulation.plain import PlainSimulation
from prefect_ensemble.store.checkpoints import Saved


class InterpretedSimulation(PlainSimulation):
    """Stored states are those of compiled members, so it gets them through a compiled twin."""

    def begin(self) -> None:
        if self.spec.origin:
            twin = CompiledSimulation(self.cohort, self.rows)
            twin.begin()
            self._become(twin)
        else:
            self.initialize()

    def resume(self, saved: Saved, first: int) -> None:
        twin = CompiledSimulation(self.cohort, self.rows)
        twin.resume(saved, first)
        self._become(twin)

    def _become(self, twin: CompiledSimulation) -> None:
        self.initialize()
        twin.interpreted(0, self)
        self.statistics = {
            name: (total[0], tally[0]) for name, (total, tally) in twin.statistics.items()
        }
