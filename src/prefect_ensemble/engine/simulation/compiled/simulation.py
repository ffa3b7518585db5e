"""Many members of a compiled model, each in a record of its own, stepped by one call."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble._compat.numpy import pcg64_memory
from prefect_ensemble.changes.observing.observer import Observer
from prefect_ensemble.engine.simulation.accumulators import Running
from prefect_ensemble.engine.simulation.casting import Caster
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.compiled.checkpoint import State
from prefect_ensemble.engine.simulation.compiled.kernel import Kernel
from prefect_ensemble.engine.simulation.compiled.seeding import seeded_states
from prefect_ensemble.engine.simulation.compiled.trial import LONGEST_TEXT, Trial
from prefect_ensemble.engine.simulation.plain import PlainSimulation
from prefect_ensemble.engine.simulation.records import Address, key_of
from prefect_ensemble.engine.simulation.simulation import Mask, Pick, Simulation, States, Takers
from prefect_ensemble.engine.simulation.spec import WINDOW, SimulationSpec
from prefect_ensemble.engine.simulation.streams import INCREMENT
from prefect_ensemble.store.checkpoints import Saved
from prefect_ensemble.study.identity import Keys, keys_of
from prefect_ensemble.study.schedules import count_before

# Between calls a run hears of timeouts, checkpoints and requests to stop.
_CALL_SECONDS = 0.02
_CALL_BYTES = 8_000_000
_PROGRESS = ("step", "is_stopped", "rng")

_kernels: WeakKeyDictionary[SimulationSpec, Kernel] = WeakKeyDictionary()


def kernel_for(cohort: Cohort) -> Kernel:
    """A run's probe sets the fields, so that they do not depend on a worker's first member."""
    spec = cohort.spec
    if spec not in _kernels:
        spec.record_fields = spec.record_fields or Trial(cohort).fields
        with Observer(spec.code):  # of its own, as the cache is no input of the model
            _kernels[spec] = Kernel(spec, spec.record_fields)
    return _kernels[spec]


class CompiledSimulation(Simulation):
    """Values have the member axis first. A member that has stopped keeps its state and its step."""

    has_member_axis = True

    def __init__(self, cohort: Cohort, rows: Sequence[int]) -> None:
        super().__init__(cohort, rows)
        spec = self.spec
        self._kernel = kernel_for(cohort)
        self.loop = loop = self._kernel.loop
        self.members: NDArray[Any] = np.zeros(len(rows), loop.dtype)
        self.statistics = {
            name: (self.members[f"total{number}"], self.members[f"tally{number}"])
            for number, name in enumerate(spec.outputs.statistics)
        }
        self.snapshots: dict[str, tuple[int, NDArray[Any]]] = {}
        """Of the last call, by output: the first one's number, and values by member and time."""
        self.call_seconds = 0.0
        self._generator = np.random.Generator(np.random.PCG64(0))
        self._chosen = np.asarray(rows)
        self._cases: dict[str, list[int]] = {}
        self._fill()
        self.given = {
            address: self.field(address).copy()
            for name, address in spec.addresses.items()
            if name in spec.model.parameters and name in loop.keys
        }

    def field(self, address: Address) -> NDArray[Any]:
        return self.members[key_of(address, self.loop.fields)]

    def initialize(self) -> None:
        self._run_stage("initialize")

    def after_start_from(self) -> None:
        self._run_stage("after_start_from")

    def finalize(self) -> None:
        if self.spec.finalizers:
            self._run_stage("finalize")

    def abandon(self) -> None:
        """Compiled code holds nothing that needs releasing."""

    def reader(self, name: str) -> Callable[[], Any]:
        def read() -> Any:
            if name in self.loop.diagnostics:
                number, diagnose = (
                    self.loop.diagnostics.index(name),
                    self._kernel.entries["diagnose"],
                )
                self._run(partial(diagnose, self.members, number), lambda twin: twin.reader(name)())
            if name in self.loop.keys:
                return self.members[self.loop.keys[name]].copy()
            twins = map(self.interpreted, range(len(self.rows)))
            return np.array([twin.reader(name)() for twin in twins])

        return read

    def cast(self, caster: Caster, value: Any) -> NDArray[Any]:
        return caster.many(value, len(self.rows))

    def values(self, name: str) -> NDArray[Any]:
        return np.asarray(self.reader(name)())

    def assign(self, name: str, values: NDArray[Any]) -> None:
        if name in self.loop.keys:  # no method reads the others
            self.set(self.spec.addresses[name], values)

    def set(self, address: Address, value: Any, members: Any = slice(None)) -> None:
        """Refuses a value that the field would not hold whole."""
        field, value = self.field(address), np.asarray(value)
        if field.dtype.kind == "U":
            if np.strings.str_len(value).max() > LONGEST_TEXT:
                raise ValueError(f"'{address[1]}' may have {LONGEST_TEXT} characters at most")
        elif value.shape not in (field.shape[1:], field[members].shape):
            raise ValueError(f"'{address[1]}' is compiled with the shape {field.shape[1:]}")
        elif not np.can_cast(value.dtype, field.dtype, "same_kind"):
            raise TypeError(f"'{address[1]}' is compiled as {field.dtype}, not {value.dtype}")
        field[members] = value

    def save(self) -> bytes:
        attributes = {at: self.field(at) for at in self._kept_fields()}
        for address, given in self.given.items():
            if attributes[address].tobytes() == given.tobytes():
                del attributes[address]
        progress = {name: self.members[name] for name in self._progress_fields()}
        return State(attributes, progress, self.statistics).encode()

    def read_states(self, saved: Saved, saver: Simulation) -> States:
        assert isinstance(saver, CompiledSimulation)
        state = State.decode(saved.state)
        processes = self._by_process(saver.given | state.attributes)
        return States(len(saver.rows), saved.step, processes, state.statistics, state.progress)

    def export_states(self) -> States:
        attributes = {at: self.field(at) for at in self._kept_fields()}
        return States(len(self.rows), self.step, self._by_process(attributes), self.statistics)

    def gather(self, parts: Sequence[States], picks: Sequence[Pick], savers: Cohort) -> States:
        starts = np.cumsum([0, *(each.count for each in parts)])
        numbers, rows = np.array(picks).T

        def dealt(values: Sequence[Any]) -> Any:
            if values[0] is None:
                return None
            if isinstance(values[0], dict):
                return {name: dealt([each[name] for each in values]) for name in values[0]}
            if isinstance(values[0], tuple | list):
                return tuple(map(dealt, zip(*values, strict=True)))
            return np.concatenate(values)[starts[numbers] + rows]

        processes, statistics, generators = dealt(
            [(each.processes, each.statistics, each.generators) for each in parts]
        )
        return States(len(picks), parts[0].step, list(processes), statistics, generators)

    def import_states(self, states: States) -> None:
        for position, attributes in enumerate(states.processes):
            for name, values in attributes.items():
                self.set((position, name), values)
        self.import_statistics(states.statistics)
        for name in ("step", "is_stopped"):
            self.members[name] = states.generators[name]

    def import_statistics(self, statistics: dict[str, Running]) -> None:
        for name, (total, tally) in self.statistics.items():
            total[...], tally[...] = statistics[name]

    def import_generators(self, states: States) -> None:
        if "rng" in states.generators and "rng" in self._progress_fields():
            self.members["rng"] = states.generators["rng"]

    def import_attribute(self, address: Address, value: Any, chosen: Mask) -> None:
        if value is not None:  # no method reads a parameter that has no field
            self.set(address, value[chosen], chosen)

    def differing(self, first: Any, second: Any) -> Mask:
        if first.shape != second.shape:
            return super().differing(first, second)
        is_equal = (first == second) | ((first != first) & (second != second))
        return np.asarray(~is_equal.reshape(len(first), -1).all(axis=1))

    def share_of(self, attribute: Any, chosen: Mask) -> Any:
        return attribute[chosen]

    def skip_random_numbers(self, step: int) -> None:
        bits: Any = self._generator.bit_generator
        words, spare = pcg64_memory(bits)
        for state in self.members["rng"] if self.loop.draws else ():
            words[:] = state[:4]
            bits.advance(step << 64)
            state[:4], state[4:] = words, spare

    def seed_generators(self, keys: Keys, is_under_way: bool) -> None:
        if self.loop.draws and not is_under_way:
            self.members["rng"][:, :2], self.members["rng"][:, 2:] = keys.T, (INCREMENT, 0, 0)

    def resample(self, donors: NDArray[np.intp]) -> None:
        # As bytes, since NumPy copies records field by field.
        records = self.members.view(f"V{self.members.itemsize}")
        changed = np.flatnonzero(donors != np.arange(len(donors)))
        records[changed] = records[donors[changed]]
        self.stops = {row: step for row, step in self.stops.items() if donors[row] == row}

    def last_steps(self) -> NDArray[np.int64]:
        return self.members["step"]

    def advance(self, stop: int, snapshot: Takers) -> None:
        spec, kernel, first = self.spec, self._kernel, self.step
        counting, beginning, edge = self.intervals()
        for name in beginning:
            for each in self.statistics[name]:
                each[~self.members["is_stopped"] | bool(spec.outputs.clock_of[name])] = 0
        count = min(stop, edge, self._room()) - first
        count = min(count, max(kernel.work // len(self.rows), 1))
        self._call(count, count, counting)
        rate = count * len(self.rows) / self.call_seconds
        kernel.work = min(int(rate * _CALL_SECONDS), 64 * max(kernel.work, len(self.rows)))
        self.step = int(self.members["step"].max())
        for take in snapshot:
            take()

    def look(self) -> None:
        """Take the snapshots that are due now, and no step."""
        self._call(0, 1, [])

    def interpreted(self, member: int, twin: PlainSimulation | None = None) -> PlainSimulation:
        """Give one member as it is now, as an instance of the plain model."""
        twin = twin or PlainSimulation(self.cohort, [self.rows[member]])
        record = self.members[member]
        twin.step = int(record["step"])
        for position, attribute in self.loop.fields:
            process, value = twin.processes[position], self.field((position, attribute))[member]
            if not isinstance(getattr(type(process), attribute, None), property):
                setattr(process, attribute, value.copy() if value.ndim else value.item())
        if self.loop.draws:
            words, spare = pcg64_memory(twin.ctx.rng.bit_generator)
            words[:], spare[:] = record["rng"][:4], record["rng"][4:]
        return twin

    def _kept_fields(self) -> list[Address]:
        derived = {self.spec.addresses[name] for name in self.loop.diagnostics}
        return [at for at in self.loop.fields if at not in derived]

    def _progress_fields(self) -> list[str]:
        return [name for name in _PROGRESS if name in (self.loop.dtype.names or ())]

    def _by_process(self, attributes: dict[Address, NDArray[Any]]) -> list[Any]:
        """Sort attributes by process, and leave out those that an earlier record alone had."""
        processes: list[dict[str, Any]] = [{} for _ in self.spec.classes]
        for (position, name), values in attributes.items():
            if (position, name) in self.loop.fields:
                processes[position][name] = values
        return processes

    def _fill(self) -> None:
        spec, cohort, loop = self.spec, self.cohort, self.loop
        for (position, attribute), field in loop.fields.items():
            default = getattr(spec.classes[position], attribute, None)
            if isinstance(default, int | float | complex | np.ndarray):
                self.set((position, attribute), default)
            elif field.dtype.kind in "fc":
                self.field((position, attribute))[...] = np.nan
        varied = {name: each[self._chosen] for name, each in cohort.members.columns.items()}
        for name, value in (spec.fixed | varied).items():
            if name in loop.keys:
                self.assign(name, value)
        for name, source in spec.inputs.items():
            chosen_by = keys_of(
                {s: cohort.labels[s] for s in source.selectors}, len(cohort.members)
            )
            _, firsts, cases = np.unique(
                chosen_by[0, self._chosen], return_index=True, return_inverse=True
            )
            self._cases[name] = self._chosen[firsts].tolist()
            self.assign(name, self._input(name, 0, 1)[0, cases])
            if source.varies_in_time:
                self.members[f"case{loop.forced.index(name)}"] = cases
        if loop.draws:
            self.members["rng"][:, :4] = seeded_states(cohort.keys[:, self._chosen])

    def _input(self, name: str, first: int, stop: int) -> NDArray[Any]:
        """By step, and by the distinct series that these members have."""
        series = [self.cohort.read_input(name, [row], first, stop) for row in self._cases[name]]
        return np.stack(series, axis=1).astype(self.loop.dtype[self.loop.keys[name]].base)

    def _fed(self, steps: range) -> tuple[NDArray[Any], ...]:
        """Give the forcing and the noise of these steps."""
        loop = self.loop
        arrays = [self._input(name, steps.start, steps.stop) for name in loop.forced]
        for each in loop.perturbed:
            kind = loop.dtype[loop.keys[each.name]]
            arrays.append(self.perturbers[each.name].noise(steps, kind.shape).astype(kind.base))
        return tuple(arrays)

    def _room(self) -> int:
        """The step up to which the forcing and the snapshots of one call are small enough."""
        loop, stop = self.loop, self.step + WINDOW
        for number, name in enumerate(loop.fed):
            series = self._cases[name] if number < len(loop.forced) else self.rows
            size = max(loop.dtype[loop.keys[name]].itemsize * len(series), 1)
            stop = min(stop, self.step + max(_CALL_BYTES // size, 1))
        for name, clock in loop.snapshots.items():
            steps = list(self.spec.snapshot_steps.values())[clock]
            size = max(loop.dtype[loop.keys[name]].itemsize * len(self.rows), 1)
            if (beyond := count_before(steps, self.step) + max(_CALL_BYTES // size, 1)) < len(
                steps
            ):
                stop = min(stop, int(steps[beyond]))
        return stop

    def _call(self, count: int, labels: int, counting: list[str]) -> None:
        """Take `count` steps, and the snapshots that are due at the first `labels` labels."""
        spec, loop, first = self.spec, self.loop, self.step
        slots, spans = np.full((labels, len(spec.snapshot_steps)), -1), []
        for clock, steps in enumerate(spec.snapshot_steps.values()):
            spans.append(range(count_before(steps, first), count_before(steps, first + labels)))
            due = np.array(steps[spans[-1].start : spans[-1].stop], np.int64)
            slots[due - first, clock] = np.arange(len(due))
        self.snapshots = {}
        for name, clock in loop.snapshots.items():
            kind, span = loop.dtype[loop.keys[name]], spans[clock]
            self.snapshots[name] = span.start, np.zeros((len(self.rows), len(span)), kind)
        # Without a step, no forcing is read.
        start = first if count else 0
        dts, *arguments = (
            *self._context(np.arange(first, first + labels)),
            self._fed(range(start, start + max(count, 1))),
            slots,
            tuple(values for _, values in self.snapshots.values()),
            np.array([name in counting for name in self.statistics], bool),
        )

        advance = partial(self._kernel.entries["advance"], self.members, first)

        def up_to_failure(failed: int) -> None:
            advance(failed - first, dts[: failed - first], *arguments)

        def again(twin: PlainSimulation) -> None:
            for name, clock in loop.snapshots.items():
                if slots[twin.step - first, clock] >= 0:
                    twin.reader(name)()
            if count:
                twin.run_to(twin.step + 1)

        self._run(lambda: advance(count, dts, *arguments), again, up_to_failure)

    def _run_stage(self, stage: str) -> None:
        def again(twin: PlainSimulation) -> None:
            twin.ctx.step, twin.ctx.time, twin.ctx.dt = self.spec.moment(twin.step)
            for process in twin.processes[:: -1 if stage == "finalize" else 1]:
                getattr(process, stage)(twin.ctx)

        steps, moments = np.unique(self.members["step"], return_inverse=True)
        entry, context = self._kernel.entries[stage], self._context(steps)
        self.ctx._is_initializing = stage != "finalize"
        self._run(lambda: entry(self.members, moments, *context), again)
        self.ctx._is_initializing = False

    def _run(
        self,
        call: Callable[[], None],
        again: Callable[[PlainSimulation], None],
        up_to_failure: Callable[[int], None] = lambda step: None,
    ) -> None:
        """Compiled code has no traceback, so a lone member repeats its failure interpreted."""
        was_stopped = self.members["is_stopped"].copy()
        before = self.members.copy() if len(self.rows) == 1 else None
        started = time.perf_counter()
        try:
            call()
        except Exception as error:
            self.step = self.ctx.step = int(self.members["step"].min())
            if before is None:
                raise
            failure = error
        else:
            self.call_seconds = max(time.perf_counter() - started, 1e-7)
            self.ctx.stop(self.members["is_stopped"] & ~was_stopped)
            return
        self.members[:] = before
        up_to_failure(self.step)
        with np.errstate(divide="raise"):
            again(self.interpreted(0))
        raise failure

    def _context(self, steps: NDArray[np.int64]) -> tuple[Any, ...]:
        """What `ctx` is made of at these rising steps."""
        clock, dts = self.spec.clock, np.zeros(len(steps))
        if clock.steps:
            nearest = np.minimum(steps, clock.steps - 1)
            dts = clock.lengths(int(nearest[0]), int(nearest[-1]) + 1)[nearest - nearest[0]]
        if clock.origin is not None and self.loop.reads_time:
            dates = (label.timetuple() for label in clock.labels(steps))
            times = np.array([(*date[:6], date.tm_yday) for date in dates], float)
        else:
            times = clock.positions(steps).astype(float).reshape(-1, 1)
        # Handing a generator to compiled code takes longer than many steps.
        rng = self._generator if self.loop.draws else None
        return dts, times, rng, *pcg64_memory(self._generator.bit_generator)
