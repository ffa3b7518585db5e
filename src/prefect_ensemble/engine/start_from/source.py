"""The store that a study starts from: which of its members is whose source, and its final state."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.engine.start_from.lineage import Lineage, overridden
from prefect_ensemble.errors import OVERWRITE, EnsembleError, InputError
from prefect_ensemble.format import Kind, Part
from prefect_ensemble.model.composition import Model
from prefect_ensemble.model.values import cast_value
from prefect_ensemble.redaction.values import is_sealed
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.checkpoints import CheckpointIndex, Saved
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.posterior import is_posterior
from prefect_ensemble.store.table import read_members
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.members import Members


class SourceStore:
    _block: tuple[int, dict[int, Saved]] = (-1, {})

    def __init__(self, place: Place, experiment: Experiment) -> None:
        """`experiment` is that of the new study."""
        study, model = experiment.study, experiment.model
        member = study.start_from.member if study.start_from else None
        self.place, self.catalog, self._rules = place, read_catalog(place), experiment.rules
        if (member or 0) >= self.catalog.members:
            raise InputError(
                f"member must be below {self.catalog.members}, the number in that store."
            )
        self._member = 0 if self.catalog.members == 1 else member
        self.arrays, self.overridden = self._first_values(model), overridden(study, self.catalog)
        self.estimated = self._estimated(experiment) if self.catalog.is_filtered else []

    def __getstate__(self) -> dict[str, Any]:
        kept = ("place", "catalog", "_member", "_rules", "arrays", "overridden", "estimated")
        return {name: vars(self)[name] for name in kept}

    @property
    def identity(self) -> str:
        catalog = self.catalog
        state = f"{catalog.id}, member {self._member}, step {catalog.clock.steps}"
        state += "".join(f", but for {name}" for name in self.overridden)
        return state + f", rewound {catalog.rewinds} times" * bool(catalog.rewinds)

    @cached_property
    def members(self) -> Members:
        return read_members(self.place, self.catalog)

    @property
    def parameters(self) -> dict[str, NDArray[Any]]:
        """A column for each, fixed or varied."""
        return self.members.with_constants(self.catalog.scalars).columns

    @property
    def ensemble_names(self) -> set[str]:
        """The parameters that tell a posterior's or a filter's members apart."""
        is_ensemble = is_posterior(self.catalog) or self.catalog.is_filtered
        return set(self._lineage.names if is_ensemble and self._member is None else ())

    def sources(self, labels: dict[str, NDArray[Any]], count: int) -> NDArray[np.intp]:
        """For each of `count` new members with these labels, the member that it starts from."""
        if self._member is not None:
            return np.full(count, self._member)
        found, names = self._lineage.sources(labels, count), self._lineage.names
        if found is None:
            raise InputError(
                f"{self.place.location} has {len(self.members)} members, and none has the same "
                f"{' and '.join(names)} as some member here. Use its values, or choose one member "
                "for all: start_from: {store: ..., member: 0}."
            )
        return found

    def saved(self, source: int) -> Saved:
        block = source // self.catalog.block
        if self._block[0] != block:
            groups = self._checkpoints.latest(block).groups
            self._block = block, {member: group for group in groups for member in group.members}
        saved = self._block[1].get(source)
        if saved is None or not (saved.closed and saved.state):
            raise InputError(
                f"{self.place.location} has no final checkpoint for member {source}.",
                remedy=("Restore its archive, or run its study again with ", OVERWRITE, "."),
            )
        if saved.step != self.catalog.clock.steps and not saved.stops:
            raise EnsembleError(f"{self.place.location} has moved on since this run began.")
        return saved

    def cohort_of(self, sources: list[int], heir: Simulation) -> Cohort:
        """These members of the other study, under the heir's model."""
        parameters = heir.spec.model.parameters
        old = self.members.take(sources).with_constants(
            {
                name: cast_value(name, parameters[name], value)
                for name, value in self.catalog.scalars.items()
                if name in parameters and not is_sealed(value)
            }
        )
        columns = heir.cohort.members.take([heir.rows[0]] * len(sources)).columns
        columns |= {
            name: each for name, each in old.columns.items() if name in {*parameters, "replicate"}
        }
        return Cohort(heir.spec, Members(columns))

    @cached_property
    def _lineage(self) -> Lineage:
        return Lineage(self.members, is_posterior(self.catalog), self.overridden, self._rules)

    @cached_property
    def _checkpoints(self) -> CheckpointIndex:
        return CheckpointIndex(self.place, self.catalog)

    def _estimated(self, experiment: Experiment) -> list[str]:
        """What the filter may have updated or copied: varied parameters, and constant inputs
        that differ between members. An input that the new study has changed stays as given.
        """
        inputs, then = experiment.inputs, self.catalog.fingerprint
        varied = self.catalog.columns.keys() & experiment.model.parameters.keys() - inputs.keys()
        return sorted(varied) + [
            name
            for name, each in inputs.items()
            if each.selectors
            and not each.varies_in_time
            and then.get(Part(Kind.INPUT, name)) == each.digest(self.catalog.clock.steps)
        ]

    def _first_values(self, model: Model) -> dict[str, NDArray[Any]]:
        """Of the other study's fixed arrays and inputs, as far as it has them."""
        catalog, found = self.catalog, {}
        for name in model.parameters.keys() - {*catalog.columns, *catalog.scalars}:
            array = catalog.arrays.get(catalog.stored_name(name))
            if array and array.name in catalog.labels:
                values = array.read(self.place)
                found[name] = values[0, ...] if array.dims[:1] == (f"{name}_time",) else values
        return found
