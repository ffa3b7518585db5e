"""Whether a study can start from the store that it names, and starting its members."""

import math

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.simulation.kinds import can_start_from, kind_of
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.engine.start_from.source import SourceStore
from prefect_ensemble.engine.start_from.takeover import take_over
from prefect_ensemble.errors import InputError
from prefect_ensemble.format import Fingerprint, Kind, Part
from prefect_ensemble.store.checkpoints import shelves_of
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.posterior import ends_observed
from prefect_ensemble.store.shelf import ShelfFolder
from prefect_ensemble.store.status import DONE, is_whole, read_status
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.members import Members
from prefect_ensemble.study.section import under

_OTHER_KIND = "one model is vectorized or compiled, and the other is not. Use the same for both."


class Origin:
    def __init__(self, experiment: Experiment) -> None:
        study, model = experiment.study, experiment.model
        assert study.start_from is not None
        if not all(process.checkpointable for process in model.processes.values()):
            raise InputError(
                "this model takes no checkpoints, so it cannot start from one. Remove it."
            )
        place = locate(study.locate(study.start_from.store))
        store = self._store = SourceStore(place, experiment)
        self.ensemble_names, self.generation = store.ensemble_names, store.catalog.generation + 1
        self.crossed_states = self._crossed_states(experiment)
        self._refuse_other_model(experiment)
        self._refuse_other_time(experiment)
        self._refuse_leftovers(experiment)
        members, sources = self._matched(experiment)
        self._refuse_ignored(experiment, members, sources)
        sources = np.unique(sources)
        status = read_status(place, store.catalog)[sources]
        loses_stopped = kind_of(model).runs.steps_stopped_members
        if not (status == DONE if loses_stopped else is_whole(status)).all():
            raise InputError(f"{place.location} is not finished. Run its study first.")
        for source in sources.tolist():
            if not can_start_from(model, store.catalog, store.saved(source).state):
                raise InputError(_OTHER_KIND)

    @property
    def fingerprint(self) -> Fingerprint:
        crossing = ", with each replicate of the inputs" * (self.crossed_states > 1)
        return {Part(Kind.ORIGIN): self._store.identity + crossing}

    @property
    def era(self) -> str:
        """Names the handover for the random numbers. Stored results depend on this very text."""
        clock = self._store.catalog.clock
        (end,) = clock.labels(range(clock.steps, clock.steps + 1))
        return f"{self.generation} {end}"

    @property
    def shelves(self) -> tuple[ShelfFolder, ...]:
        """Where the large restart files of the other study are."""
        return shelves_of(self._store.place, self._store.catalog)

    def start(self, simulation: Simulation) -> None:
        """Initialize, then take over the state that the other study's steps produced."""
        cohort, rows = simulation.cohort, list(simulation.rows)
        own = {
            name: np.broadcast_to(each, (len(cohort.members), *each.shape[1:]))[rows]
            for name, each in (cohort.labels | cohort.members.columns).items()
        }
        sources = self._store.sources(own, len(rows)).tolist()
        take_over(simulation, self._store, sources)

    def telling_members(self, experiment: Experiment) -> list[int]:
        """A few members that together differ from their sources in all that any member does."""
        (members, sources), theirs = self._matched(experiment), self._store.parameters
        differences = [
            (column != theirs[name][sources]).reshape(len(members), -1).any(axis=1)
            for name, column in members.columns.items()
            if name in theirs and column.shape[1:] == theirs[name].shape[1:]
        ]
        chosen = []
        while differences := [each for each in differences if each.any()]:
            chosen.append(int(np.sum(differences, axis=0).argmax()))
            differences = [each for each in differences if not each[chosen[-1]]]
        return chosen or [0]

    def _refuse_other_time(self, experiment: Experiment) -> None:
        catalog, clock, section = self._store.catalog, experiment.clock, experiment.study.start_from
        end, start = catalog.clock.describe(catalog.clock.steps), clock.describe(0)
        assert section is not None
        follows_on = _follows_on(catalog.clock, clock)
        if not follows_on and catalog.clock.steps and clock.steps and not section.spin_up:
            raise InputError(
                f"that store's state is of {end}, but this study's clock starts at {start}.",
                remedy="Change clock.start, or advance that store. If it is a spin-up, whose time "
                "does not matter, write start_from: {store: ..., spin_up: true}.",
            )
        has_first = experiment.assimilation and experiment.assimilation.is_observed_at(0)
        if has_first and follows_on and ends_observed(catalog):
            raise InputError(
                f"that store has taken in observations at {end}, and this study would "
                "take them in twice.",
                remedy=f"Add window: {{start: {clock.describe(min(1, clock.steps))}}} to its sets.",
            )

    def _refuse_leftovers(self, experiment: Experiment) -> None:
        """The study that found a posterior may still hold a first guess of what it estimated."""
        priors = experiment.study.posterior
        for name in (each for each in self._store.overridden if priors and each in priors.ranges):
            raise InputError(
                f"this study sets '{name}', so the posterior's values of it would not be used.",
                remedy="Remove it from parameters, sweep or sample. If you mean to replace those "
                "values, remove the section posterior.",
            )

    def _crossed_states(self, experiment: Experiment) -> int:
        """Count the states that share one replicate of the inputs, if inputs have replicates."""
        assert experiment.study.start_from is not None
        states = experiment.study.start_from._crossed_states
        names = [name for name, each in experiment.inputs.items() if "replicate" in each.selectors]
        if states > 1 and (own := [name for name in names if name in self._store.estimated]):
            raise InputError(
                f"each of the filter's {states} replicates has its own '{own[0]}', so they cannot "
                "be crossed with this study's.",
                remedy=f"Set replicates: {states}.",
            )
        return states if names else 1

    def _matched(self, experiment: Experiment) -> tuple[Members, NDArray[np.intp]]:
        """The study's members with all their scalars, and the source of each."""
        members = experiment.members.with_constants(experiment.scalars)
        return members, self._store.sources(members.columns, len(members))

    def _refuse_other_model(self, experiment: Experiment) -> None:
        """A checkpoint holds the processes' states by position."""
        theirs, ours = dict(self._store.catalog.states), dict(experiment.states)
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

    def _refuse_ignored(
        self, experiment: Experiment, members: Members, sources: NDArray[np.intp]
    ) -> None:
        """A BMI instance is taken over whole, with what it read from its configuration."""
        built_in = getattr(experiment.model.processes.get(""), "_built_in", ())
        theirs = self._store.parameters
        for name in sorted(members.columns.keys() & theirs.keys() & set(built_in)):
            if not np.array_equal(members.columns[name], theirs[name][sources]):
                raise InputError(
                    f"the model is taken over with the configuration that it had, so another "
                    f"'{name}' would have no effect. Keep its value, or set it through inputs."
                )


def _follows_on(first: Clock, second: Clock) -> bool:
    """Tell whether one clock starts where another ends, however each would write that label."""
    (end,), (start,) = first.labels(range(first.steps, first.steps + 1)), second.labels(range(1))
    if first.origin is None or second.origin is None:
        return first.origin is second.origin and math.isclose(
            end, start, rel_tol=1e-12, abs_tol=1e-12
        )
    return bool(end.timetuple()[:6] == start.timetuple()[:6])


def origin_of(experiment: Experiment) -> Origin | None:
    with under(experiment.study.file), under("start_from"):
        return Origin(experiment) if experiment.study.start_from else None
