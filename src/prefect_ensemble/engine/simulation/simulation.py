"""One instance of a model, stepping one member or, if vectorized, several."""

import contextlib
import copy
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.simulation import global_generators
from prefect_ensemble.engine.simulation.accumulators import EMPTY, Running, accumulating
from prefect_ensemble.engine.simulation.spec import WINDOW, SimulationSpec
from prefect_ensemble.engine.simulation.streams import MemberStreams, generator_for
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.values import is_scalar
from prefect_ensemble.study.identity import Keys, keys_of
from prefect_ensemble.study.members import Members

Stage = Callable[[Context], None]
Setting = tuple[int, str, Any]
"""A process's position, one of its parameters, and the value that the study gave it."""

IMMUTABLE = frozenset({float, int, bool, str, complex, type(None)})
_FORCING_BYTES = 8_000_000


class Cohort:
    """Some members of a study, from which simulations are made. Rows count from its first."""

    def __init__(self, spec: SimulationSpec, members: Members) -> None:
        self.spec, self.members = spec, members
        addresses = spec.addresses
        self._shared = [
            (*addresses[name], value)
            for name, value in spec.fixed.items()
            if name not in members.columns
        ]
        self._varied = [
            (*addresses[name], column if spec.vectorized or column.ndim > 1 else column.tolist())
            for name, column in members.columns.items()
            if name != "replicate"
        ]

    @cached_property
    def labels(self) -> dict[str, NDArray[Any]]:
        """`replicate` and every scalar parameter; a fixed one has a column of length 1."""
        fixed = self.spec.fixed
        scalars = {name: np.array([value]) for name, value in fixed.items() if is_scalar(value)}
        return scalars | {
            name: each for name, each in self.members.columns.items() if each.ndim == 1
        }

    @cached_property
    def keys(self) -> Keys:
        spec = self.spec
        labels = {"replicate": self.labels["replicate"]} if spec.common_noise else self.labels
        # No parameter can have this name, unlike `seed`.
        return keys_of(labels | {"the seed": np.array([spec.seed])}, len(self.members))

    def make_rng(self, rows: Sequence[int], ctx: Context) -> Any:
        keys = self.keys[:, list(rows)]
        if self.spec.vectorized:
            return MemberStreams(keys, lambda: 0 if ctx._is_initializing else ctx.step + 1)
        return generator_for(keys)

    def settings(self, rows: Sequence[int]) -> list[Setting]:
        if not self.spec.vectorized:
            return self._shared + [(p, name, column[rows[0]]) for p, name, column in self._varied]
        chosen = np.asarray(rows)
        return [(p, name, _for_each(value, len(rows))) for p, name, value in self._shared] + [
            (
                p,
                name,
                column[chosen]
                if column.dtype.kind in "biufc"
                else column[rows[0] : rows[0] + 1].item(),
            )
            for p, name, column in self._varied
        ]

    def read_input(self, name: str, rows: Sequence[int], first: int, stop: int) -> NDArray[Any]:
        """Axes: step, then member if the model is vectorized, then the input's own."""
        source = self.spec.inputs[name]

        def of_row(row: int) -> NDArray[Any]:
            columns = ((each, self.labels[each]) for each in source.selectors)
            return source.read({k: v.item(row % len(v)) for k, v in columns}, first, stop)

        if not self.spec.vectorized:
            return of_row(rows[0])
        if source.selectors:
            return np.stack([of_row(row) for row in rows], axis=1)
        shared = of_row(rows[0])
        return np.broadcast_to(shared[:, None], (len(shared), len(rows), *shared.shape[1:]))

    def pieces(self, rows: list[int], size: int) -> list[list[int]]:
        """Split rows among instances. Text has no member axis, so companions must share it."""
        alike = [rows]
        for column in self.members.columns.values():
            if column.dtype.kind not in "biufc" and self.spec.vectorized:
                texts = column.tolist()
                by_text: dict[object, list[int]] = {}
                for number, group in enumerate(alike):
                    for row in group:
                        by_text.setdefault((number, repr(texts[row])), []).append(row)
                alike = list(by_text.values())
        return [group[at : at + size] for group in alike for at in range(0, len(group), size)]


class Simulation:
    seeded: global_generators.State | None = None
    """The global generators as they were before `initialize`, if they were seeded."""

    def __init__(self, cohort: Cohort, rows: Sequence[int]) -> None:
        spec = self.spec = cohort.spec
        self.cohort, self.rows = cohort, rows
        self.step = 0
        self.ctx = Context(len(rows), spec.whole_clock, partial(cohort.make_rng, rows))
        self.ctx._reads_clock, self.ctx._unit = spec.spans_clock, spec.clock.unit
        self.processes = [process() for process in spec.classes]
        self.settings = cohort.settings(rows)
        self.statistics: dict[str, Running] = {}
        self._started = 0
        self._forced: list[str] = []
        self._stride = WINDOW
        if spec.inputs:
            self._open_inputs()
        for position, attribute, value in self.settings:
            own = value if type(value) in IMMUTABLE else own_copy(value)
            setattr(self.processes[position], attribute, own)
        if spec.links:
            self._link()

    @property
    def has_member_axis(self) -> bool:
        """Whether the values of `reader` and `assign` have."""
        return self.spec.vectorized

    def begin(self) -> None:
        """Go to the start of the clock, which may have the state of another study."""
        if self.spec.origin:
            self.spec.origin.start(self)
        else:
            self.initialize()

    def initialize(self) -> None:
        ctx = self.ctx
        ctx.step, ctx.time, ctx.dt = self.spec.moment(0)
        ctx._is_initializing = True
        if global_generators.are_seeded():
            self.seeded = global_generators.seed(self.cohort.keys[:, self.rows[0], None])
        for process in self.processes:
            self._started += 1
            process.initialize(ctx)
        ctx._is_initializing = False

    def finalize(self) -> None:
        """Finalize, last first and once only, each process that began to initialize."""
        ctx, started, self._started = self.ctx, self._started, 0
        if self.spec.finalizers:
            ctx.step, ctx.time, ctx.dt = self.spec.moment(self.step)
            self._finalize([n for n in self.spec.finalizers if n < started])

    def abandon(self) -> None:
        """Finalize after an error, which any further one must not hide."""
        with contextlib.suppress(Exception):
            self.finalize()

    def reader(self, name: str) -> Callable[[], Any]:
        """A function that gives a variable's present value, or None while it has none."""
        position, attribute = self.spec.addresses[name]
        compute = self.spec.model.variables[name].compute
        if compute:
            return partial(compute, self.processes[position])
        return partial(getattr, self.processes[position], attribute, None)

    def assign(self, name: str, value: Any) -> None:
        """Set a state or parameter, in the form in which `reader` gives it."""
        position, attribute = self.spec.addresses[name]
        self.processes[position]._assign(attribute, value)

    def skip_random_numbers(self, step: int) -> None:
        """For a member that starts anew at a later step, and would repeat its first draws."""
        if not self.spec.vectorized:
            bits: Any = self.ctx.rng.bit_generator
            bits.advance(step << 64)

    def last_steps(self) -> NDArray[np.int64]:
        """The step that each member has reached."""
        return np.full(len(self.rows), self.step)

    def advance(self, stop: int, snapshot: Sequence[Callable[[], None]]) -> None:
        """Step towards `stop`. Returns early at the end of a window, or when `ctx` is alerted.

        It also returns at the end of a statistic's interval, which the next call forgets. So
        flush the recorder after each call.
        """
        ctx, spec = self.ctx, self.spec
        accumulators: list[Stage] = []
        if spec.interval_starts:
            counting, beginning, edge = spec.intervals_at(self.step)
            self.statistics |= dict.fromkeys(beginning, EMPTY)
            stop, accumulators = min(stop, edge), list(map(self._accumulator, counting))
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

    def _accumulator(self, name: str) -> Stage:
        spec, statistic = self.spec, self.spec.outputs.statistics[name]
        read, dims = self.reader(statistic.source), spec.outputs.variables[name].dims
        return accumulating(statistic, read, dims, self.statistics, spec.vectorized)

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
            self.settings.append((*self.spec.addresses[name], value))
            if source.varies_in_time:
                self._forced.append(name)
                self._stride = min(self._stride, max(_FORCING_BYTES // max(first.nbytes, 1), 1))

    def _feeder(self, first: int, stop: int) -> Stage:
        feeds = []
        for name in self._forced:
            position, attribute = self.spec.addresses[name]
            values = self.cohort.read_input(name, self.rows, first, stop)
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


def own_copy(value: Any) -> Any:
    """A member may change its inputs; no other member may see that."""
    if isinstance(value, np.ndarray):
        return np.array(value, order="C")
    if hasattr(value, "digest"):
        return value  # a read-only handle, such as a graph
    try:
        return copy.deepcopy(value)
    except TypeError:
        return value


def _for_each(value: Any, count: int) -> Any:
    if isinstance(value, bool | int | float | complex | np.ndarray):
        return np.broadcast_to(value, (count, *np.shape(value)))
    return value


def _run_all(stages: list[Stage], ctx: Context) -> None:
    for stage in stages:
        stage(ctx)


def _taker(due: dict[int, tuple[int, ...]], snapshot: Sequence[Callable[[], None]]) -> Stage:
    def take(ctx: Context) -> None:
        for clock in due[ctx.step]:
            snapshot[clock]()

    return take
