"""The one interface of a model's instance, be that plain, vectorized or compiled.

A simulation owns its state. It gives and takes values, and exports and imports its members' states.
Resuming, a filter's copy and `start_from` are policies for what to keep, written on this interface.
"""

import bisect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.simulation.accumulators import Running, accumulating
from prefect_ensemble.engine.simulation.casting import Caster
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.perturbing import Perturber
from prefect_ensemble.engine.simulation.records import Address
from prefect_ensemble.io.digests import mix
from prefect_ensemble.model.context import Context
from prefect_ensemble.store.checkpoints import Saved
from prefect_ensemble.study.identity import Keys
from prefect_ensemble.study.paths import Seeds

Mask = NDArray[np.bool_]
"""Some of a simulation's members."""
Takers = Sequence[Callable[[], None]]
"""For each output clock, a function that takes its snapshot."""


@dataclass
class States:
    """The states of some members, in the form in which their kind of simulation holds them."""

    count: int
    step: int
    processes: list[Any]
    """The attributes of each process by name, or else what its own `save_state` returned."""
    statistics: dict[str, Running]
    generators: Any = None


class Pick(NamedTuple):
    """One member among the states of several instances."""

    part: int
    row: int


class Simulation(ABC):
    has_member_axis: ClassVar[bool] = False
    """Whether the values that `reader` gives have one."""
    steps_stopped_members: ClassVar[bool] = False
    """Whether a member that has stopped moves on with its companions, and so loses its state."""

    def __init__(self, cohort: Cohort, rows: Sequence[int]) -> None:
        spec = self.spec = cohort.spec
        self.cohort, self.rows, self.step = cohort, rows, 0
        ctx = self.ctx = Context(len(rows), spec.whole_clock, partial(cohort.make_rng, rows))
        ctx.step, ctx._reads_clock, ctx._unit = 0, spec.spans_clock, spec.unit
        if spec.has_folders:
            ctx._site, ctx._row = cohort.site, rows[0]
        self.statistics: dict[str, Running] = {}
        self.stops: dict[int, int] = {}
        """The rows that the model has stopped, each with its last step."""
        self.uncounted = -1
        """A step that the statistics leave to `count_last_step`."""

    @cached_property
    def perturbers(self) -> dict[str, Perturber]:
        keys = self.cohort.keys[:, list(self.rows)]
        return {each.name: Perturber(each, keys) for each in self.spec.perturbations}

    def begin(self) -> None:
        """Go to the start of the clock, which may have the state of another study."""
        if self.spec.origin:
            self.spec.origin.start(self)
        else:
            self.initialize()

    def resume(self, saved: Saved, first: int) -> None:
        """Go to a checkpoint of these members, or of more. `first` is the cohort's first member."""
        self.initialize()
        self.restore(saved, first)

    def restore(self, saved: Saved, first: int) -> None:
        """Resume a simulation that has been initialized already."""
        # A parameter that was not saved had its given value, whatever `initialize` did to it.
        self.reset_parameters()
        if len(saved.members) == len(self.rows):
            states = self.read_states(saved, self)
        else:
            saver = type(self)(self.cohort, [member - first for member in saved.members])
            picks = [Pick(0, row) for row in np.searchsorted(saver.rows, self.rows).tolist()]
            states = self.gather([self.read_states(saved, saver)], picks, self.cohort)
        self.import_generators(states)
        self.import_states(states)
        stops = {member - first: step for member, step in saved.stops}
        self.step, self.stops = saved.step, {row: stops[row] for row in stops.keys() & self.rows}
        self.ctx._stop = None
        self.ctx._reads_clock |= saved.horizon >= 0

    def run_to(self, stop: int, takers: Takers | None = None) -> None:
        """Step to `stop`, or until the model has stopped every member."""
        takers = [lambda: None] * len(self.spec.snapshot_steps) if takers is None else takers
        self.collect_stops()
        while not self.has_reached(stop):
            self.ctx._alert = False
            self.advance(self.follow_path(stop) if self.spec.paths else stop, takers)
            self.collect_stops()

    def follow_path(self, stop: int) -> int:
        """Take the seeds of a fitted path's present leg. Returns how far that allows a step."""
        assert self.spec.paths
        starts = self.spec.paths.starts
        leg = bisect.bisect_right(starts, self.step) - 1
        seeds = self.cohort.path_seeds[list(self.rows), leg]
        self.reseed(seeds, is_under_way=self.step > starts[leg])
        return min([stop, *starts[leg + 1 : leg + 2]])

    def reseed(self, seeds: Seeds, *, is_under_way: bool = False) -> None:
        """Draw all further random numbers from these seeds, one for each member.

        In a leg that `is_under_way`, generators that have a state keep it.
        """
        keys = np.stack([seeds, mix(seeds)])
        self.perturbers = {each.name: Perturber(each, keys) for each in self.spec.perturbations}
        self.seed_generators(keys, is_under_way)

    def resample(self, donors: NDArray[np.intp]) -> None:
        """Give each member the state of a companion, but not its random numbers."""
        raise NotImplementedError

    def has_reached(self, step: int) -> bool:
        """Tell whether no member has a step to take before this one."""
        return self.step >= step or len(self.stops) == len(self.rows)

    def collect_stops(self) -> Mask | None:
        """Add to `stops` the members that the model has just stopped, and return those, if any."""
        chosen, self.ctx._stop = self.ctx._stop, None
        if chosen is None:
            return None
        rows = np.asarray(self.rows)
        chosen &= ~np.isin(rows, list(self.stops))
        self.stops.update(
            zip(rows[chosen].tolist(), self.last_steps()[chosen].tolist(), strict=True)
        )
        return chosen if chosen.any() else None

    def intervals(self) -> tuple[list[str], list[str], int]:
        """Name the statistics that count this step and those that begin, and say for how long."""
        counting, beginning, edge = self.spec.intervals_at(self.step)
        if self.step == self.uncounted:
            return [], beginning, self.step + 1
        return (
            counting,
            beginning,
            min(edge, self.uncounted) if self.step < self.uncounted else edge,
        )

    def count_last_step(self) -> None:
        """Add the present values to the statistics, as those that the last step left."""
        ctx, running = self.ctx, dict(self.statistics)
        ctx.step, ctx.time, ctx.dt = self.spec.moment(self.step - 1)
        for name in self.spec.intervals_at(self.step - 1)[0]:
            self._accumulator(name, running)(ctx)
        self.import_statistics(running)

    def import_statistics(self, statistics: dict[str, Running]) -> None:
        self.statistics = statistics

    def _accumulator(self, name: str, running: dict[str, Running]) -> Callable[[Context], None]:
        spec, statistic = self.spec, self.spec.outputs.statistics[name]
        read, dims = self.reader(statistic.source), spec.outputs.variables[name].dims
        return accumulating(statistic, read, dims, running, self.has_member_axis)

    def attributes(self) -> dict[str, Any]:
        """Give every attribute that can be seen, named as in `Tank.level`."""
        return {
            f"{process.__name__}.{name}": value
            for process, state in zip(
                self.spec.classes, self.export_states().processes, strict=True
            )
            for name, value in (state or {}).items()
        }

    def last_steps(self) -> NDArray[np.int64]:
        """Give the step that each member has reached."""
        return np.full(len(self.rows), self.step)

    @abstractmethod
    def initialize(self) -> None: ...

    @abstractmethod
    def after_start_from(self) -> None: ...

    @abstractmethod
    def advance(self, stop: int, snapshot: Takers) -> None:
        """Step towards `stop`, and return early at the end of a window or when `ctx` is alerted.

        It also returns at the end of a statistic's interval, which the next call forgets. So
        flush the recorder after each call.
        """

    @abstractmethod
    def finalize(self) -> None:
        """Finalize, last first and once only, each process that began to initialize."""

    @abstractmethod
    def abandon(self) -> None:
        """Finalize after an error, which any further one must not hide."""

    @abstractmethod
    def reader(self, name: str) -> Callable[[], Any]:
        """Make a function that gives a variable as the model holds it, or None if it is unset."""

    @abstractmethod
    def cast(self, caster: Caster, value: Any) -> NDArray[Any]:
        """Fit a value of `reader` to its array in the store."""

    @abstractmethod
    def values(self, name: str) -> NDArray[Any]:
        """Give a variable's present values, with the members' axis first."""

    @abstractmethod
    def assign(self, name: str, values: NDArray[Any]) -> None:
        """Set a state or a parameter. This is the inverse of `values`."""

    @abstractmethod
    def skip_random_numbers(self, step: int) -> None:
        """Move a member that starts anew at a later step beyond the draws that it has had."""

    @abstractmethod
    def seed_generators(self, keys: Keys, is_under_way: bool) -> None: ...

    @abstractmethod
    def save(self) -> bytes:
        """Give the state for a checkpoint, which leaves out what the study supplies."""

    @abstractmethod
    def read_states(self, saved: Saved, saver: "Simulation") -> States:
        """Decode a checkpoint for this simulation to import.

        `saver` has the members that were saved, and supplies what the checkpoint leaves out.
        """

    @abstractmethod
    def export_states(self) -> States:
        """Give the present attributes themselves, not copies, but none that `save_state` hides."""

    @abstractmethod
    def gather(self, parts: Sequence[States], picks: Sequence[Pick], savers: Cohort) -> States:
        """Make states for this simulation's members from one pick for each.

        `savers` has members like those that the parts came from.
        """

    @abstractmethod
    def import_states(self, states: States) -> None:
        """Take every attribute and statistic, but keep the random numbers."""

    @abstractmethod
    def import_generators(self, states: States) -> None: ...

    @abstractmethod
    def import_attribute(self, address: Address, value: Any, chosen: Mask) -> None:
        """Give the chosen members their share of one attribute of gathered states."""

    def import_process(self, position: int, saved: Any) -> None:
        """Give one process what its own `save_state` returned."""
        raise NotImplementedError

    def differing(self, first: Any, second: Any) -> Mask:
        """Tell in which members two unequal versions of an attribute differ.

        Members that one object serves together count as differing together.
        """
        return np.ones(len(self.rows), bool)

    def share_of(self, attribute: Any, chosen: Mask) -> Any:
        """Give the part of an attribute that belongs to members which `differing` has chosen."""
        return attribute

    def reset_parameters(self) -> None:  # noqa: B027
        """Give each parameter its value in the study again, if reading a state depends on that."""
