"""Taking one block's members from one common step to the next, whichever of them fail."""

import logging
from collections import deque
from collections.abc import Callable

import numpy as np

from prefect_ensemble.engine.assimilation.copying import Copier
from prefect_ensemble.engine.assimilation.exchange import Analysis
from prefect_ensemble.engine.assimilation.instance import Instance, NoCheckpointError, assign
from prefect_ensemble.engine.running.batch_state import BatchState, StopBatch, member_error
from prefect_ensemble.engine.running.block_commit import BlockCommit
from prefect_ensemble.engine.simulation import global_generators
from prefect_ensemble.engine.simulation.compiled.simulation import CompiledSimulation
from prefect_ensemble.engine.simulation.instances import new_recorder, new_simulation
from prefect_ensemble.engine.simulation.simulation import Cohort, Simulation
from prefect_ensemble.engine.simulation.state import load
from prefect_ensemble.processes.signals import shutting_down
from prefect_ensemble.store.table import read_members
from prefect_ensemble.study.schedules import count_before

Arrival = Callable[[Instance, Simulation], None]

logger = logging.getLogger(__name__)


class Stepper:
    def __init__(self, shared: BatchState, cohort: Cohort, commits: BlockCommit) -> None:
        self._shared, self._cohort, self._commits = shared, cohort, commits
        self._spec, self._catalog, self._first = (
            cohort.spec,
            shared.plan.catalog,
            commits.members[0],
        )
        self._copier = Copier(self._spec, read_members(shared.batch.writer.place, self._catalog))
        self.recorder = new_recorder(cohort, self._catalog, commits.buffers)
        # Native state and the global generators belong to the process, so such members take turns.
        self._takes_turns = any(self._spec.has_hooks) or global_generators.are_seeded()

    def take(
        self,
        instances: list[Instance],
        start: int,
        stop: int,
        analysis: Analysis | None,
        arrive: Arrival | None,
    ) -> list[Instance]:
        """Apply the analysis of `start`, step to `stop`, and call `arrive` for each that arrives.

        An instance of several members that fails is halved, until the bad member is alone.
        """
        suspects, waiting, taken = self._shared.batch.suspects, deque(instances), []
        while waiting:
            instance = waiting.popleft()
            members = instance.members
            cuts = [n for n in range(1, len(members)) if members[n] in suspects.cuts]
            if len(members) > 1 and instance.awake:
                instance.save()
            if cuts:
                waiting.extendleft(reversed(instance.split(cuts)))
                continue
            self._reached, error = start - 1, suspects.fatal.get((members[0], start))
            if not (error or (instance.error and not (analysis and members[0] in analysis.donors))):
                error = self._attempt(instance, start, stop, analysis, arrive)
                if error and len(members) > 1:
                    waiting.extendleft(reversed(instance.split([len(members) // 2])))
                    continue
                if not error:
                    taken.append(instance)
                    continue
            instance.sleep()
            instance.fail(stop, error or instance.error or "")
            self.blank(instance, self._reached + 1, stop)
            taken.append(instance)
        return taken

    def blank(self, instance: Instance, first: int, stop: int) -> None:
        """Leave no value at these steps, where the member's earlier course may have left one."""
        catalog = self._catalog
        for name, output in catalog.outputs.items():
            snapshots = range(stop > catalog.clock.steps)
            if output.clock:
                steps = catalog.snapshot_steps[output.clock]
                is_begun = first > 0 and output.clock in catalog.interval_ends  # and now cut short
                snapshots = range(
                    max(count_before(steps, first) - is_begun, 0), count_before(steps, stop)
                )
            nothing = self._catalog.arrays[name].blank(self._catalog.usual_shape(name))
            for snapshot in snapshots:
                self._commits.buffers.write(
                    name, instance.members[0] - self._first, snapshot, nothing
                )

    def _attempt(
        self,
        instance: Instance,
        start: int,
        stop: int,
        analysis: Analysis | None,
        arrive: Arrival | None,
    ) -> str | None:
        heartbeat, before = self._shared.heartbeat, instance.saved
        heartbeat.begin(instance.members[0], instance.members[-1], start)
        try:
            simulation = self._wake(instance, start, analysis)
            instance.saved = None
            if start < stop:
                self._step(simulation, stop)
            if arrive:
                arrive(instance, simulation)
            if self._takes_turns:
                instance.save()
                instance.sleep()
        except NoCheckpointError:
            raise
        except BaseException as error:
            instance.saved = before
            text = member_error(error, self._shared, instance.awake)
            # The signal may have ended a program that the model ran, and a replacement is for good.
            if shutting_down.is_set():
                raise StopBatch from None
            return text
        finally:
            heartbeat.rest()
        self._shared.monitor.files.settle(failed=False)
        return None

    def _wake(self, instance: Instance, step: int, analysis: Analysis | None) -> Simulation:
        members, own = instance.members, None if instance.error else instance.saved
        donors = analysis.donors if analysis else {}
        takes_over = any(member in donors for member in members) if donors else False
        if (simulation := instance.awake) is None:
            rows = [member - self._first for member in members]
            simulation = instance.awake = new_simulation(self._cohort, rows)
            if own or takes_over:
                simulation.initialize()
            else:
                simulation.begin()
            if own and own.members == members:
                load(simulation, own.state, step)
            elif own and isinstance(simulation, CompiledSimulation):
                self._copier.restore_part(simulation, own, members)
            elif instance.error:
                simulation.skip_random_numbers(step)
            takes_over |= own is not None and own.members != members
            simulation.step = step
            simulation.ctx._reads_clock |= own is not None and own.horizon >= 0
        if takes_over:
            sources = [donors.get(each) or (own or instance.save(), each) for each in members]
            self._copier.take_over(simulation, sources)
        for name, values in analysis.values.items() if analysis else ():
            assign(simulation, name, values[simulation.rows])
        return simulation

    def _step(self, simulation: Simulation, stop: int) -> None:
        ctx, heartbeat = simulation.ctx, self._shared.heartbeat
        heartbeat.follow(ctx)
        self.recorder.attach(simulation)
        try:
            while simulation.step < stop:
                ctx._alert = False
                simulation.advance(stop, self.recorder.takers)
                self.recorder.flush()
                heartbeat.check_time()
                if ctx._stop is not None and np.any(ctx._stop):
                    raise RuntimeError("ctx.stop() ends a member, and a filter needs them all.")
        except Exception:
            self._reached = ctx.step
            self.recorder.flush()
            raise
        self._reached = stop - 1
