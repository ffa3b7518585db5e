"""A model's processes as Python objects, which the interpreter steps for one member."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.simulation import global_generators, pickling
from prefect_ensemble.engine.simulation.accumulators import EMPTY
from prefect_ensemble.engine.simulation.casting import (
    Caster,
    OutputError,
    as_array,
    in_declared_order,
)
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.pickling import IMMUTABLE, is_same, own_copy
from prefect_ensemble.engine.simulation.records import Address
from prefect_ensemble.engine.simulation.simulation import Mask, Pick, Simulation, States, Takers
from prefect_ensemble.engine.simulation.spec import WINDOW, SimulationSpec
from prefect_ensemble.engine.simulation.streams import restore_rng, rng_state, state_for
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.process import Process
from prefect_ensemble.store.checkpoints import Saved
from prefect_ensemble.study.identity import Keys

Stage = Callable[[Context], None]

_FORCING_BYTES = 8_000_000


class PlainSimulation(Simulation):
    _seeded: global_generators.State | None = None
    """The global generators as they were before `initialize`, if they were seeded."""

    def __init__(self, cohort: Cohort, rows: Sequence[int]) -> None:
        super().__init__(cohort, rows)
        spec = self.spec
        self.processes = [process() for process in spec.classes]
        self._settings = cohort.settings(rows)
        self._started = 0
        self._forced: list[str] = []
        self._stride = WINDOW
        if spec.inputs:
            self._open_inputs()
        for position, attribute, value in self._settings:
            own = value if type(value) in IMMUTABLE else own_copy(value)
            setattr(self.processes[position], attribute, own)
        if spec.links:
            self._link()

    def initialize(self) -> None:
        ctx = self.ctx
        ctx.step, ctx.time, ctx.dt = self.spec.moment(0)
        ctx._is_initializing = True
        if global_generators.are_seeded():
            self._seeded = global_generators.seed(self.cohort.keys[:, self.rows[0], None])
        for process in self.processes:
            self._started += 1
            process.initialize(ctx)
        ctx._is_initializing = False

    def after_start_from(self) -> None:
        self.ctx._is_initializing = True
        for process in self.processes:
            process.after_start_from(self.ctx)
        self.ctx._is_initializing = False

    def finalize(self) -> None:
        ctx, started, self._started = self.ctx, self._started, 0
        if self.spec.finalizers:
            ctx.step, ctx.time, ctx.dt = self.spec.moment(self.step)
            self._finalize([n for n in self.spec.finalizers if n < started])

    def abandon(self) -> None:
        with contextlib.suppress(Exception):
            self.finalize()

    def reader(self, name: str) -> Callable[[], Any]:
        position, attribute = self.spec.addresses[name]
        return partial(getter_of(self.spec, name), self.processes[position], attribute, None)

    def values(self, name: str) -> NDArray[Any]:
        dims = self.spec.model.variables[name].dims
        return as_array(name, in_declared_order(self.reader(name)(), dims))[None]

    def assign(self, name: str, values: NDArray[Any]) -> None:
        position, attribute = self.spec.addresses[name]
        self.processes[position]._assign(attribute, values[0] if values.ndim > 1 else values.item())

    def cast(self, caster: Caster, value: Any) -> NDArray[Any]:
        return caster.one(value)

    def skip_random_numbers(self, step: int) -> None:
        bits: Any = self.ctx.rng.bit_generator
        bits.advance(step << 64)

    def seed_generators(self, keys: Keys, is_under_way: bool) -> None:
        if not is_under_way:
            self.ctx.rng.bit_generator.state = state_for(keys)
            if self._seeded:
                global_generators.seed(keys)

    def advance(self, stop: int, snapshot: Takers) -> None:
        ctx, spec = self.ctx, self.spec
        accumulators: list[Stage] = []
        if spec.interval_starts:
            counting, beginning, edge = self.intervals()
            self.statistics |= dict.fromkeys(beginning, EMPTY)
            stop = min(stop, edge)
            accumulators = [self._accumulator(name, self.statistics) for name in counting]
        window, offset = divmod(self.step, WINDOW)
        ticks = spec.ticks(window)
        count = min(stop - self.step, len(ticks) - offset, self._stride)
        if count < len(ticks):
            ticks = ticks[offset : offset + count]
        stages = [getattr(self.processes[position], stage) for position, stage in spec.stages]
        if self._forced:
            stages.insert(0, self._feeder(self.step, self.step + count))
        if spec.snapshot_within_step:
            late = sum(stage == "after_step" for _, stage in spec.stages)
            stages.insert(len(stages) - late, _taker({t[0]: t[3] for t in ticks}, snapshot))
            ticks = [(*tick[:3], ()) for tick in ticks]
        if spec.perturbations:
            stages = self._perturbed(stages)
        stages += accumulators
        step = stages[0] if len(stages) == 1 else partial(_run_all, stages)
        for ctx.step, ctx.time, ctx.dt, due in ticks:
            if due:
                for clock in due:
                    snapshot[clock]()
            step(ctx)
            if ctx._alert:
                break
        self.step = ctx.step + 1

    def save(self) -> bytes:
        generators: tuple[Any, ...] = (rng_state(self.ctx._rng),)
        if drawn := self._drawn_globally():
            generators += (drawn,)
        return pickling.dump(
            self.spec, self.processes, self.ctx, self._settings, generators, self.statistics
        )

    def export_states(self) -> States:
        processes = [
            None if has_hooks else dict(vars(process))
            for process, has_hooks in zip(self.processes, self.spec.has_hooks, strict=True)
        ]
        return States(len(self.rows), self.step, processes, self.statistics)

    def read_states(self, saved: Saved, saver: Simulation) -> States:
        assert isinstance(saver, PlainSimulation)
        given = {
            (at, name): getattr(saver.processes[at], name, None) for at, name, _ in saver._settings
        }
        processes, generators, statistics = pickling.load(
            saved.state, self.spec, self.processes, self.ctx, given
        )
        for (position, attribute), value in given.items():
            if not self.spec.has_hooks[position] and attribute in vars(saver.processes[position]):
                processes[position].setdefault(attribute, value)
        return States(len(saver.rows), saved.step, processes, statistics, generators)

    def gather(self, parts: Sequence[States], picks: Sequence[Pick], savers: Cohort) -> States:
        return parts[picks[0].part]

    def import_states(self, states: States) -> None:
        spec, self.statistics = self.spec, states.statistics
        for position, saved in enumerate(states.processes):
            process = self.processes[position]
            if not spec.has_hooks[position]:
                declared = process._variables
                kept = {
                    name: value
                    for name, value in vars(process).items()
                    if spec.code_may_differ or (name in declared and declared[name].kind == "param")
                }
                saved = kept | saved
            process.load_state(saved)

    def import_generators(self, states: States) -> None:
        rng, *drawn = states.generators
        if not drawn and self._drawn_globally():
            raise ValueError("it lacks the global random generator, which the model uses")
        if rng is not None:
            restore_rng(self.ctx.rng, rng)
        if drawn:
            global_generators.restore(drawn[0])

    def import_attribute(self, address: Address, value: Any, chosen: Mask) -> None:
        if chosen.all():
            setattr(self.processes[address[0]], address[1], value)

    def import_process(self, position: int, saved: Any) -> None:
        self.processes[position].load_state(saved)

    def reset_parameters(self) -> None:
        for position, attribute, given in self._settings:
            process = self.processes[position]
            is_given = is_same(getattr(process, attribute, None), given)
            if not (is_given or self.spec.has_hooks[position]):
                setattr(process, attribute, own_copy(given))

    def has_drawn_globally(self) -> bool:
        return self._seeded is not None and any(global_generators.drawn_since(self._seeded))

    def _drawn_globally(self) -> global_generators.State | None:
        """Give the states of the global generators that a checkpoint has to keep."""
        if self._seeded is None:
            return None
        of_numpy, of_random = global_generators.drawn_since(self._seeded)
        if any(process._keeps_global_generator for process in self.processes):
            of_numpy = None
        return (of_numpy, of_random) if of_numpy or of_random else None

    def _perturbed(self, stages: list[Stage]) -> list[Stage]:
        """Add the noise on constants and states. A forcing gets its own as it is read."""
        roles = {each.name: each.role for each in self.spec.perturbations}
        held: dict[str, tuple[NDArray[Any], NDArray[Any]]] = {}

        def perturb(name: str, ctx: Context) -> None:
            values = self.values(name).copy()
            if values.dtype.kind not in "iuf":
                raise OutputError(f"perturb needs '{name}' as real numbers. Give it a value first.")
            held[name] = values, self.perturbers[name].apply(values[None], ctx.step)[0]
            self.assign(name, held[name][1])

        def restore(name: str, ctx: Context) -> None:
            """Take the noise back, unless the step has set a value of its own."""
            (before, given), now = held[name], self.values(name)
            self.assign(name, np.where(now == given, before, now))

        def of(role: str, stage: Callable[[str, Context], None]) -> list[Stage]:
            return [partial(stage, name) for name in roles if roles[name] == role]

        return [*of("constant", perturb), *stages, *of("constant", restore), *of("state", perturb)]

    def _finalize(self, positions: list[int]) -> None:
        if positions:
            try:
                self.processes[positions[-1]].finalize(self.ctx)
            finally:
                self._finalize(positions[:-1])

    def _link(self) -> None:
        for process in self.processes:
            process._sources = {}
        for reader, attribute, sources in self.spec.links:
            found = [(self.processes[owner], name) for owner, name in sources]
            self.processes[reader]._sources[attribute] = found

    def _open_inputs(self) -> None:
        for name, source in self.spec.inputs.items():
            first = self.cohort.read_input(name, self.rows, 0, 1)
            value = first[0] if first.ndim > 1 else first.tolist()[0]
            self._settings.append((*self.spec.addresses[name], value))
            if source.varies_in_time:
                self._forced.append(name)
                self._stride = min(self._stride, max(_FORCING_BYTES // max(first.nbytes, 1), 1))

    def _feeder(self, first: int, stop: int) -> Stage:
        feeds = []
        for name in self._forced:
            position, attribute = self.spec.addresses[name]
            values = self.cohort.read_input(name, self.rows, first, stop)
            if self.spec.perturbations and (perturber := self.perturbers.get(name)):
                by_member = values if self.has_member_axis else values[:, None]
                values = perturber.apply(by_member, first).reshape(values.shape)
            is_array = values.ndim > 1
            feeds.append(
                (
                    self.processes[position],
                    attribute,
                    values if is_array else values.tolist(),
                    is_array,
                )
            )

        def feed(ctx: Context) -> None:
            for process, attribute, values, is_array in feeds:
                value = values[ctx.step - first]
                setattr(process, attribute, value.copy() if is_array else value)

        return feed


def getter_of(spec: SimulationSpec, name: str) -> Callable[[Process, str, None], Any]:
    """Give `getattr`, or for a diagnostic its like, which hides no AttributeError."""
    compute = spec.model.variables[name].compute
    return (lambda process, *_: compute(process)) if compute else getattr


def _run_all(stages: list[Stage], ctx: Context) -> None:
    for stage in stages:
        stage(ctx)


def _taker(due: dict[int, tuple[int, ...]], snapshot: Takers) -> Stage:
    def take(ctx: Context) -> None:
        for clock in due[ctx.step]:
            snapshot[clock]()

    return take
