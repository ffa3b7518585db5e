"""The three kinds of simulation: which one a model gets, and all that others must know of it."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.compiled.checkpoint import MAGIC
from prefect_ensemble.engine.simulation.compiled.compilation import Compilation, compile_model
from prefect_ensemble.engine.simulation.compiled.interpreted import InterpretedSimulation
from prefect_ensemble.engine.simulation.compiled.recorder import CompiledRecorder
from prefect_ensemble.engine.simulation.compiled.simulation import CompiledSimulation, kernel_for
from prefect_ensemble.engine.simulation.plain import PlainSimulation
from prefect_ensemble.engine.simulation.recorder import Buffers, Recorder
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.engine.simulation.vectorized import VectorizedSimulation
from prefect_ensemble.model.composition import Model
from prefect_ensemble.processes.child import preloading
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.members import Members

# Compiling takes seconds, and gains only where the interpreter takes most of a step.
_WORTH_SECONDS, _SLOWEST_STEP_SECONDS, _LARGEST_STATE_BYTES = 10, 1e-3, 10_000


class Kind(NamedTuple):
    runs: type[Simulation]
    """What steps the members of a run."""
    interprets: type[PlainSimulation]
    """What steps a trial member, whose attributes a debugger can see."""
    likely_cause: str = ""
    """Why a member of a run may differ from the same member in a trial."""
    agreement: str = ""
    """How `check` says that it does not."""


_PLAIN = Kind(PlainSimulation, PlainSimulation)
_VECTORIZED = Kind(
    VectorizedSimulation,
    VectorizedSimulation,
    "The model is vectorized, so its members may mix with their companions. Look for a sum, mean "
    "or maximum that crosses the member axis, and draw random numbers from ctx.rng alone.",
    "{count} members give the same together as alone, within {within:g}.",
)
_COMPILED = Kind(
    CompiledSimulation,
    InterpretedSimulation,
    "The compiled code may differ from the interpreter. Remove compiled = True to find out.",
    "The compiled run is the same as the interpreted one, within {within:g}.",
)


def kind_of(model: Model) -> Kind:
    return _COMPILED if model._compiled else _VECTORIZED if model._vectorized else _PLAIN


def new_simulation(cohort: Cohort, rows: Sequence[int]) -> Simulation:
    return kind_of(cohort.spec.model).runs(cohort, rows)


def new_recorder(
    cohort: Cohort, catalog: Catalog, buffers: Buffers, *, is_interpreted: bool = False
) -> Recorder:
    if is_interpreted or not cohort.spec.compiled:
        return Recorder(cohort.spec, catalog, buffers)
    kernel_for(cohort)  # now, so that loading it counts against no member's timeout
    return CompiledRecorder(cohort.spec, catalog, buffers)


def compile_if_asked(
    spec: SimulationSpec, members: Members, candidates: list[int], timeout: float | None, here: bool
) -> Compilation | None:
    """Compile the model before any worker starts, if it is one that compiles."""
    return compile_model(spec, members, candidates, timeout, here) if spec.compiled else None


def compiler_ahead(experiment: Experiment) -> contextlib.AbstractContextManager[None]:
    """Load the compiler once for all children, if the model compiles, and not again in each."""
    # Numba settles its number of threads as it is imported, and the fork server has one.
    if experiment.model._compiled and experiment.study.cluster.threads == 1:
        return preloading("prefect_ensemble.engine.simulation.compiled.preload")
    return contextlib.nullcontext()


def can_continue(model: Model, catalog: Catalog) -> bool:
    """Tell whether a model can step as many members at once as a store's checkpoints hold."""
    return kind_of(model).runs.has_member_axis or not catalog.piece


def can_start_from(model: Model, catalog: Catalog, state: bytes) -> bool:
    """Tell whether another store's state was saved by a model of the same kind."""
    steps_many = kind_of(model).runs.has_member_axis
    return steps_many == (catalog.piece > 0) and state.startswith(MAGIC) == model._compiled


def would_pay(experiment: Experiment, catalog: Catalog, seconds: float) -> bool:
    """Tell whether to suggest compiling, for work that takes this many seconds in all."""
    model, steps = experiment.model, catalog.clock.steps
    return (
        not (experiment.loaded.adapter or model._vectorized or model._compiled)
        and seconds >= _WORTH_SECONDS
        and catalog.seconds_per_member < _SLOWEST_STEP_SECONDS * steps
        and catalog.state_bytes < _LARGEST_STATE_BYTES
        and all(each.type is not object for each in model.variables.values())
    )
