"""What it takes to run any member of a study, and what can be worked out from that once."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Protocol

import numpy as np

from prefect_ensemble.changes.reach import definitions
from prefect_ensemble.engine.simulation.records import Fields
from prefect_ensemble.engine.simulation.streams import Noise
from prefect_ensemble.model.code import Code
from prefect_ensemble.model.composition import STEP_STAGES, Model
from prefect_ensemble.model.process import overrides
from prefect_ensemble.model.site import Site
from prefect_ensemble.redaction.values import remember_secrets
from prefect_ensemble.study.clock import Clock, Steps
from prefect_ensemble.study.inputs.source import Input
from prefect_ensemble.study.outputs import Outputs, along_clock
from prefect_ensemble.study.paths import Paths
from prefect_ensemble.study.perturbation import Perturbed
from prefect_ensemble.study.schedules import count_before, has_intervals

WINDOW = 4096
"""Steps are prepared this many at a time, so that memory does not grow with the clock."""

Tick = tuple[int, Any, float, tuple[int, ...]]
"""A step's number, label and length, and the output clocks that are due at its start."""


class StartingState(Protocol):
    crossed_states: int
    """How many members in a row share a `replicate` of the inputs, each with another state."""

    def start(self, simulation: Any) -> None:
        """Initialize a simulation, and give it this state."""


@dataclass(eq=False)
class SimulationSpec:
    """What every member shares, arranged for speed: nothing is done for each that can be once."""

    model: Model
    code: Code
    clock: Clock
    fixed: dict[str, Any]
    inputs: dict[str, Input]
    outputs: Outputs
    seed: int
    noise: Noise
    origin: StartingState | None = None
    code_may_differ: bool = False
    """A change was accepted, so a checkpoint may lack attributes that the model now has."""
    record_fields: Fields | None = None
    """Of a compiled model, once a member has been tried."""
    site: Site = field(default_factory=Site)
    """That of a trial. A batch adds its store."""
    perturbations: list[Perturbed] = field(default_factory=list)
    paths: Paths | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return SimulationSpec, tuple(getattr(self, each.name) for each in fields(self))

    def __post_init__(self) -> None:
        model = self.model
        remember_secrets(self.fixed)  # here, as every worker makes one
        self.vectorized, self.compiled = model._vectorized, model._compiled
        self.unit = self.clock.unit
        self.classes = list(model.processes.values())
        position = {name: number for number, name in enumerate(model.processes)}
        self.addresses = {
            name: (position[owner], attribute)
            for name, (owner, attribute) in model._addresses.items()
        }
        self.links = [
            (position[reader], attribute, [(position[owner], name) for owner, name in sources])
            for (reader, attribute), sources in model._sources.items()
        ]
        self.stages = [
            (number, stage)
            for stage in STEP_STAGES
            for number, process in enumerate(self.classes)
            if overrides(process, stage)
        ]
        self.finalizers = [n for n, each in enumerate(self.classes) if overrides(each, "finalize")]
        self.has_hooks = [overrides(process, "save_state") for process in self.classes]
        self.has_folders = any(process._has_folder for process in self.classes)
        self.checkpointable = all(process.checkpointable for process in self.classes)
        self.snapshot_within_step = any(each._snapshot_within_step for each in self.classes)
        self.spans_clock = any(along_clock(model, name) for name in model.variables)
        outputs, steps = self.outputs, self.outputs.steps(self.clock)
        self.snapshot_steps: dict[str, Steps] = {
            dim: each for dim, each in steps.items() if not has_intervals(outputs.schedules[dim])
        }
        self.interval_starts: dict[str, Steps] = {
            name: steps[dim]
            if (dim := outputs.clock_of[name])
            else range(each.first, each.first + 1)
            for name, each in outputs.statistics.items()
        }
        self.ticks = functools.lru_cache(maxsize=8)(self._ticks)
        self.moment = functools.lru_cache(maxsize=8)(self._moment)

    @functools.cached_property
    def definitions(self) -> Mapping[str, object]:
        return definitions(self.classes)

    def whole_clock(self) -> np.ndarray[Any, Any]:
        return np.array(self.clock.labels(range(self.clock.steps + 1)))

    def intervals_at(self, step: int) -> tuple[list[str], list[str], int]:
        """The statistics that count this step, those that begin anew, and the next beginning."""
        counting, beginning, edge = [], [], self.clock.steps
        for name, starts in self.interval_starts.items():
            if begun := count_before(starts, step + 1):
                counting.append(name)
                if starts[begun - 1] == step:
                    beginning.append(name)
            if begun < len(starts):
                edge = min(edge, int(starts[begun]))
        return counting, beginning, edge

    def _ticks(self, window: int) -> list[Tick]:
        steps = range(window * WINDOW, min((window + 1) * WINDOW, self.clock.steps))
        due: list[tuple[int, ...]] = [()] * len(steps)
        for number, snapshots in enumerate(self.snapshot_steps.values()):
            first, stop = (count_before(snapshots, end) for end in (steps.start, steps.stop))
            for step in snapshots[first:stop]:
                due[step - steps.start] += (number,)
        lengths = self.clock.lengths(steps.start, steps.stop).tolist()
        return list(zip(steps, self.clock.labels(steps), lengths, due, strict=True))

    def _moment(self, step: int) -> tuple[int, Any, float]:
        """`ctx.step`, `ctx.time` and `ctx.dt` outside the loop."""
        nearest = min(step, self.clock.steps - 1)
        length = self.clock.lengths(nearest, nearest + 1).item() if self.clock.steps else 0.0
        return step, self.clock.labels(range(step, step + 1))[0], length
