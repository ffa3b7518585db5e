"""Starting members from the final state of another study."""

import bisect
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.stepping.compiled import checkpoint
from prefect_ensemble.engine.stepping.compiled.simulation import CompiledSimulation
from prefect_ensemble.engine.stepping.estimates import keep_compiled_estimates, keep_estimates
from prefect_ensemble.engine.stepping.helpers import GENERATORS, check_helper
from prefect_ensemble.engine.stepping.records import Address
from prefect_ensemble.engine.stepping.regrouping import Regrouping
from prefect_ensemble.engine.stepping.simulation import Cohort, Simulation
from prefect_ensemble.engine.stepping.state import is_same, read_state
from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.format import Fingerprint, Kind, Part
from prefect_ensemble.model.process import Process
from prefect_ensemble.model.values import cast_value
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.checkpoints import CheckpointIndex, Saved
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.posterior import is_posterior
from prefect_ensemble.store.status import DONE, is_whole, read_status
from prefect_ensemble.store.table import read_members
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.identity import find
from prefect_ensemble.study.members import Members

_OTHER_KIND = "one model is vectorized or compiled, and the other is not. Use the same for both."


class Origin:
    def __init__(self, experiment: Experiment) -> None:
        study = experiment.study
        assert study.start_from is not None
        if not all(process.checkpointable for process in experiment.model.processes.values()):
            raise InputError(
                "this model takes no checkpoints, so it cannot start from one. Remove it."
            )
        self._place = locate(study.locate(study.start_from.store))
        self._catalog = catalog = read_catalog(self._place)
        self._member = 0 if catalog.members == 1 else study.start_from.member
        if (study.start_from.member or 0) >= catalog.members:
            raise InputError(f"member must be below {catalog.members}, the number in that store.")
        is_compiled = experiment.model._compiled
        if (catalog.piece > 0) != (experiment.model._vectorized or is_compiled):
            raise InputError(_OTHER_KIND)
        self._refuse_other_model(experiment)
        self._arrays = self._former_arrays(experiment)
        members = experiment.members.with_constants(experiment.scalars)
        sources = self._sources(members.columns, len(members))
        self._refuse_ignored(experiment, members, sources)
        sources = np.unique(sources)
        status = read_status(self._place, catalog)[sources]
        # A vectorized model goes on stepping members that have stopped, so their state is not kept.
        if not (status == DONE if experiment.model._vectorized else is_whole(status)).all():
            raise InputError(f"{self._place.location} is not finished. Run its study first.")
        for source in sources.tolist():
            if self._saved(source).state.startswith(checkpoint.MAGIC) != is_compiled:
                raise InputError(_OTHER_KIND)

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("_place", "_catalog", "_member", "_arrays")}

    @property
    def fingerprint(self) -> Fingerprint:
        state = f"{self._catalog.id}, member {self._member}, step {self._catalog.clock.steps}"
        rewinds = self._catalog.rewinds
        return {Part(Kind.ORIGIN): state + f", rewound {rewinds} times" * bool(rewinds)}

    def start(self, simulation: Simulation) -> None:
        """Initialize, then take over the state that the other study's steps produced."""
        cohort, rows = simulation.cohort, list(simulation.rows)
        own = {
            name: np.broadcast_to(each, len(cohort.members))[rows]
            for name, each in cohort.labels.items()
        }
        sources = self._sources(own, len(rows)).tolist()
        if simulation.spec.compiled:
            self._start_compiled(simulation, sources)
            return
        saved = {source: self._saved(source) for source in sources}
        groups = list({group.members[0]: group for group in saved.values()}.values())
        states, names, initial = zip(
            *(self._inheritance(simulation, each) for each in groups), strict=True
        )
        instance_of = {group.members[0]: number for number, group in enumerate(groups)}
        picks = [
            (instance_of[saved[each].members[0]], bisect.bisect_left(saved[each].members, each))
            for each in sources
        ]
        regrouped = Regrouping([len(group.members) for group in groups], picks)
        is_vectorized = simulation.spec.vectorized
        is_reseeded = self._catalog.provenance["seed"] != str(simulation.spec.seed)
        simulation.initialize()
        for position, process in enumerate(simulation.processes):
            if simulation.spec.has_hooks[position]:
                process.load_state(states[0][position])
                continue
            # A helper that changed in one old instance is taken from all of them.
            for name in sorted(set().union(*(each[position] for each in names))):
                values = [each[position].get(name) for each in states]
                firsts = [each[position].get(name) for each in initial]
                old, value = (regrouped(v) if is_vectorized else v[0] for v in (firsts, values))
                check_helper(process, name, old, value, is_reseeded, self._said)
                setattr(process, name, value)
        if self._catalog.is_filtered:
            rows_of = [(states[instance], row) for instance, row in picks]
            keep_estimates(simulation, self._members.take(sources), rows_of)
        simulation.ctx._is_initializing = True
        for process in simulation.processes:
            process.after_start_from(simulation.ctx)
        simulation.ctx._is_initializing = False

    def telling_members(self, experiment: Experiment) -> list[int]:
        """A few members that together differ from their sources in all that any member does."""
        members = experiment.members.with_constants(experiment.scalars)
        theirs = self._members.with_constants(self._catalog.scalars).columns
        sources, count = self._sources(members.columns, len(members)), len(members)
        differences = [
            (column != theirs[name][sources]).reshape(count, -1).any(axis=1)
            for name, column in members.columns.items()
            if name in theirs and column.shape[1:] == theirs[name].shape[1:]
        ]
        chosen = []
        while differences := [each for each in differences if each.any()]:
            chosen.append(int(np.sum(differences, axis=0).argmax()))
            differences = [each for each in differences if not each[chosen[-1]]]
        return chosen or [0]

    def doubt(self, experiment: Experiment) -> str | None:
        """A warning, if this study does not simply go on where the other ended."""
        theirs, clock, assimilation = self._catalog.clock, experiment.clock, experiment.assimilation
        end, start = theirs.describe(theirs.steps), clock.describe(0)
        if end != start and theirs.steps and clock.steps:
            return (
                f"start_from: the state of {end} is taken for that of {start}, where the clock "
                "starts. If that is not meant, change clock.start."
            )
        if self._catalog.is_filtered and assimilation and assimilation.meets_at(0):
            return (
                f"start_from: if that store's filter had the observations of {start}, they are "
                "taken in twice. Let this study's observations begin after that."
            )
        return None

    def _start_compiled(self, given: Simulation, sources: list[int]) -> None:
        """An interpreted instance of a compiled model gets what the compiled one would."""
        simulation = given
        if not isinstance(simulation, CompiledSimulation):
            simulation = CompiledSimulation(given.cohort, given.rows)
        simulation.initialize()
        heirs: dict[int, list[int]] = {}
        for member in np.argsort(sources, kind="stable").tolist():
            heirs.setdefault(self._saved(sources[member]).members[0], []).append(member)
        for first, members in heirs.items():
            saved, theirs = self._saved(first), [sources[member] for member in members]
            twin = CompiledSimulation(self._former(simulation, theirs), range(len(theirs)))
            for name in self._arrays.keys() & twin.loop.keys.keys():
                twin.assign(name, self._arrays[name])
            twin.initialize()
            picks = np.searchsorted(saved.members, theirs).tolist()
            state = checkpoint.State.decode(saved.state)
            for address in (state.attributes.keys() & twin.loop.fields) - twin.given.keys():
                self._take_over(
                    simulation, address, members, state.attributes[address][picks], twin
                )
            if self._catalog.is_filtered:
                values = {at: each[picks] for at, each in state.attributes.items()}
                keep_compiled_estimates(simulation, self._catalog.columns, members, twin, values)
        simulation.after_start_from()
        if given is not simulation:
            given.initialize()
            simulation.interpreted(0, given)

    def _take_over(
        self,
        simulation: CompiledSimulation,
        address: Address,
        members: list[int],
        saved: NDArray[Any],
        twin: CompiledSimulation,
    ) -> None:
        """A state, or a helper in those members in which the steps have changed it."""
        process, name = simulation.spec.classes[address[0]](), address[1]
        initial, heirs = twin.field(address), np.array(members)
        is_state = name in process._variables and process._variables[name].kind == "state"
        if not is_state and saved.shape == initial.shape:
            is_equal = (saved == initial) | ((saved != saved) & (initial != initial))
            changed = ~is_equal.reshape(len(heirs), -1).all(axis=1)
            initial, heirs, saved = initial[changed], heirs[changed], saved[changed]
            setattr(process, name, simulation.field(address)[heirs])
            check_helper(process, name, initial, saved, False, self._said)
        simulation.set(address, saved, heirs)

    def _former(self, simulation: Simulation, sources: list[int]) -> Cohort:
        """These members of the other study, under this study's model."""
        parameters = simulation.spec.model.parameters
        old = self._members.take(sources).with_constants(
            {
                name: cast_value(name, parameters[name], value)
                for name, value in self._catalog.scalars.items()
                if name in parameters
            }
        )
        columns = simulation.cohort.members.take([simulation.rows[0]] * len(sources)).columns
        columns |= {
            name: each for name, each in old.columns.items() if name in {*parameters, "replicate"}
        }
        return Cohort(simulation.spec, Members(columns))

    def _inheritance(
        self, simulation: Simulation, saved: Saved
    ) -> tuple[list[Any], list[set[str]], list[dict[str, Any]]]:
        """Each process's saved state, the names in it to take over, and what it began with.

        A helper or index that no step changed follows the new parameters, so it is left behind. To
        tell, a twin is initialized with the old ones.
        """
        spec, count = simulation.spec, len(saved.members)
        twin = Simulation(self._former(simulation, list(saved.members)), range(count))
        for name, value in self._arrays.items():
            position, attribute = spec.addresses[name]
            if not spec.has_hooks[position]:
                own = np.repeat(value[None], count, axis=0) if spec.vectorized else value.copy()
                setattr(twin.processes[position], attribute, own if own.ndim else own.item())
        try:
            twin.initialize()
            states = read_state(twin, saved.state)[0]
            names = [
                set() if spec.has_hooks[position] else _inherited(process, states[position])
                for position, process in enumerate(twin.processes)
            ]
            return states, names, [dict(vars(process)) for process in twin.processes]
        finally:
            twin.abandon()

    def _refuse_other_model(self, experiment: Experiment) -> None:
        """A checkpoint holds the processes' states by position."""
        theirs, ours = dict(self._catalog.states), dict(experiment.states)
        if list(theirs) != list(ours):
            raise InputError(
                f"its model has the processes {list(theirs)}, and this one {list(ours)}. Give them "
                "the same names, in the same order."
            )
        is_related = any(set(states) & set(ours[name]) for name, states in theirs.items())
        if any(theirs.values()) and not is_related:
            raise InputError(
                "its model shares no state variable with this one. Name another store."
            )

    def _former_arrays(self, experiment: Experiment) -> dict[str, NDArray[Any]]:
        """The first values of the other study's fixed arrays and inputs, as far as it has them."""
        catalog, found = self._catalog, {}
        for name in experiment.model.parameters.keys() - {*catalog.columns, *catalog.scalars}:
            array = catalog.arrays.get(catalog.stored_name(name))
            if array and array.name in catalog.labels:
                values = array.read(self._place)
                found[name] = values[0, ...] if array.dims[:1] == (f"{name}_time",) else values
        return found

    def _refuse_ignored(
        self, experiment: Experiment, members: Members, sources: NDArray[np.intp]
    ) -> None:
        """A BMI instance is taken over whole, with what it read from its configuration."""
        built_in = getattr(experiment.model.processes.get(""), "_built_in", ())
        theirs = self._members.with_constants(self._catalog.scalars).columns
        for name in sorted(members.columns.keys() & theirs.keys() & set(built_in)):
            if not np.array_equal(members.columns[name], theirs[name][sources]):
                raise InputError(
                    f"the model is taken over with the configuration that it had, so another "
                    f"'{name}' would have no effect. Keep its value, or set it through inputs."
                )

    def _sources(self, labels: dict[str, NDArray[Any]], count: int) -> NDArray[np.intp]:
        if self._member is not None:
            return np.full(count, self._member)
        theirs = self._members.columns
        # A posterior's replicates only repeat a draw, so the first stands for them all.
        has_replicates = theirs["replicate"].any() and not is_posterior(self._catalog)
        names = [name for name in theirs if name != "replicate" or has_replicates]
        found = np.full(count, -1)
        if labels.keys() >= set(names):
            own = Members(
                {"replicate": np.zeros(count, int)} | {name: labels[name] for name in names}
            )
            found = find(own.keys(), self._members.keys())
        if (found < 0).any():
            raise InputError(
                f"{self._place.location} has {len(self._members)} members, and none has the same "
                f"{' and '.join(names)} as some member here. Use its values, or choose one member "
                "for all: start_from: {store: ..., member: 0}."
            )
        return found

    def _saved(self, source: int) -> Saved:
        block = source // self._catalog.block
        if self._block[0] != block:
            groups = self._checkpoints.latest(block).groups
            self._block = block, {member: group for group in groups for member in group.members}
        saved = self._block[1].get(source)
        if saved is None or not (saved.closed and saved.state):
            raise InputError(
                f"{self._place.location} has no final checkpoint for member {source}. Restore its "
                "archive, or run its study again with --overwrite."
            )
        if saved.step != self._catalog.clock.steps and not saved.stops:
            raise EnsembleError(f"{self._place.location} has moved on since this run began.")
        return saved

    _block: tuple[int, dict[int, Saved]] = (-1, {})

    @cached_property
    def _said(self) -> set[str]:
        return set()

    @cached_property
    def _checkpoints(self) -> CheckpointIndex:
        return CheckpointIndex(self._place, self._catalog)

    @cached_property
    def _members(self) -> Members:
        return read_members(self._place, self._catalog)


def _inherited(twin: Process, state: dict[str, Any]) -> set[str]:
    kept = {name for name, value in state.items() if _is_inherited(twin, name, value)}
    arrays = [state[name] for name in kept if isinstance(state[name], np.ndarray)]
    # A view must stay one of the array that is taken over, whether or not its values have changed.
    return kept | {
        name
        for name, value in state.items()
        if isinstance(value, np.ndarray)
        and name not in twin._variables
        and any(np.may_share_memory(value, each) for each in arrays)
    }


def _is_inherited(twin: Process, name: str, value: object) -> bool:
    kind = twin._variables[name].kind if name in twin._variables else "helper"
    if kind == "param" or isinstance(value, GENERATORS):
        return False
    return kind == "state" or not is_same(value, getattr(twin, name, None))


def begin(simulation: Simulation) -> None:
    """Put a simulation at the start of its clock."""
    origin = simulation.spec.origin
    if origin:
        origin.start(simulation)
    else:
        simulation.initialize()
