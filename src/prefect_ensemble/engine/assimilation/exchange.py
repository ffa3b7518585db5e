"""One analysis step: the blocks leave their forecasts, and each fetches its share of the update.

The update is worked out patch by patch, in the same way for one block as for many. A single block
exchanges through memory. Many use files beside their checkpoints, which are kept until every block
has reached the next label.
"""

import io
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np

from prefect_ensemble.engine.assimilation.filters import Filters, Update
from prefect_ensemble.engine.assimilation.patches import Patch, patches_of
from prefect_ensemble.engine.running.messages import Plan
from prefect_ensemble.engine.simulation.copying import Donor, grouped
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.store.arrays import with_checksum, without_checksum
from prefect_ensemble.store.checkpoints import Saved
from prefect_ensemble.store.place import Writer
from prefect_ensemble.study.observations.matched import Floats

FORMAT_VERSION = 1


@dataclass
class Forecast:
    """What some members bring to an analysis step, with NaN for those that have failed."""

    at_observations: Floats
    values: dict[str, Floats]
    """Of the updated and the observed variables."""
    errors: dict[int, str]

    def profiles(self, names: Iterable[str]) -> Floats:
        """Give, by member and variable, the largest magnitude and the count of missing numbers."""
        count, names = len(self.at_observations), list(names)
        found = np.zeros((count, len(names), 2))
        for at, name in enumerate(names):
            if name in self.values:
                values = self.values[name].reshape(count, -1)
                is_finite = np.isfinite(values)
                found[:, at, 0] = np.abs(values).max(axis=1, initial=0, where=is_finite)
                found[:, at, 1] = (~is_finite).sum(axis=1)
        return found


@dataclass
class Analysis:
    """What they take from it."""

    values: dict[str, Floats]
    donors: dict[int, Donor] = field(default_factory=dict)
    left_out: Sequence[int] = ()
    """Those whose forecasts did not count."""


class InMemory:
    def __init__(self) -> None:
        self._entries: dict[str, tuple[Any, Any]] = {}

    def put(self, name: str, values: Any, header: object = None) -> None:
        self._entries[name] = values, header

    def get(self, name: str) -> tuple[Any, Any]:
        return self._entries[name]

    def sync(self) -> None:
        """Do nothing, as a single block works the update out again after a crash."""


@dataclass(frozen=True)
class InStore:
    """The files of one label."""

    writer: Writer
    step: int

    def put(self, name: str, values: Any, header: object = None) -> None:
        stream = io.BytesIO()
        stream.write(json.dumps(header).encode() + b"\n")
        np.save(stream, values, allow_pickle=False)
        data = with_checksum(stream.getvalue())
        self.writer.place.volume.put(f"{self._folder}/{name}", data, self.writer.grant)

    def get(self, name: str) -> tuple[Any, Any]:
        data = without_checksum(self.writer.place.volume.get(f"{self._folder}/{name}") or b"")
        if data is None:
            discard(self.writer)
            raise EnsembleError(
                f"The file {self._folder}/{name} is damaged or missing. Run the same command again."
            )
        stream = io.BytesIO(data)
        header = json.loads(stream.readline())
        return np.load(stream, allow_pickle=False), header

    def sync(self) -> None:
        self.writer.sync()

    def has_analysis(self, blocks: Iterable[int]) -> bool:
        names = self.writer.place.volume.sizes(self._folder)
        return all(f"analysis-{block}" in names for block in blocks)

    @property
    def _folder(self) -> str:
        return f"{_folder(self.writer)}/step-{self.step}"


@dataclass(frozen=True)
class Exchange:
    """It holds nothing of the model's code, so that any worker can update a patch."""

    shelf: InMemory | InStore
    step: int
    members: int
    block_size: int
    updated: dict[str, Variable]

    @classmethod
    def of(cls, plan: Plan, step: int, shelf: InMemory | InStore) -> Self:
        assert plan.assimilation is not None
        variables, names = plan.spec.model.variables, plan.assimilation.section.update
        updated = {name: variables[name] for name in names}
        return cls(shelf, step, plan.catalog.members, plan.catalog.block, updated)

    def put_forecast(self, block: int, forecast: Forecast) -> None:
        shapes = {name: values.shape[1:] for name, values in forecast.values.items()}
        for patch in self._patches(shapes):
            values = forecast.values[patch.name]
            cells = values.reshape(len(values), -1)[:, patch.columns]
            self.shelf.put(f"forecast-{block}-{patch.key}", cells)
        header = [shapes, forecast.errors, forecast.profiles(self.updated).tolist()]
        self.shelf.put(f"forecast-{block}", forecast.at_observations, header)
        self.shelf.sync()

    def analyse(
        self,
        filters: Filters,
        states_of: Callable[[set[int]], Mapping[int, Saved]],
        spread: Callable[[Callable[[Patch], bool], Sequence[Patch]], Iterable[bool]] = map,
    ) -> None:
        """Work out the update from every block's forecast, and leave each block its share.

        `states_of` gives the saved instances of some members, and `spread` maps over the patches.
        """
        forecasts, shapes, errors, profiles = self._forecasts()
        update, patches = filters.at(self.step, forecasts, errors, profiles), self._patches(shapes)
        for patch in compress(patches, list(spread(partial(self._update, update), patches))):
            raise EnsembleError(
                f"At {update.label} '{patch.name}' is NaN or infinite in cells where other members "
                "have a number, so the filter cannot update it.",
                remedy="Give those cells a number in every member, or take it out of update.",
            )
        donors, alive = update.filter.donors, set(update.filter.alive.tolist())
        for block, members in enumerate(self._blocks):
            chosen = {member: donors[member] for member in members if member in donors}
            saved = states_of(set(chosen.values())) if chosen else {}
            groups = grouped([(saved[donor], donor) for donor in chosen.values()])[0]
            described = [(each.members, len(each.state), each.horizon) for each in groups]
            states = np.frombuffer(b"".join(each.state for each in groups), np.uint8)
            left_out = [member for member in members if member not in alive]
            self.shelf.put(f"analysis-{block}", states, [shapes, described, chosen, *left_out])
        self.shelf.sync()

    def analysis(self, block: int) -> Analysis:
        states, (shapes, described, chosen, *left_out) = self.shelf.get(f"analysis-{block}")
        stream, saved = io.BytesIO(states.tobytes()), dict[int, Saved]()
        for members, length, horizon in described:
            group = Saved(tuple(members), self.step, stream.read(length), False, (), horizon)
            saved |= dict.fromkeys(members, group)
        parts: dict[str, list[Floats]] = {}
        for patch in self._patches(shapes):
            values = self.shelf.get(f"analysis-{block}-{patch.key}")[0]
            parts.setdefault(patch.name, []).append(values)
        return Analysis(
            {name: np.hstack(each).reshape(-1, *shapes[name]) for name, each in parts.items()},
            {int(member): (saved[donor], donor) for member, donor in chosen.items()},
            left_out,
        )

    @property
    def _blocks(self) -> list[range]:
        everyone, size = range(self.members), self.block_size
        return [everyone[first : first + size] for first in everyone[::size]]

    def _patches(self, shapes: dict[str, Any]) -> list[Patch]:
        return [
            patch
            for name, variable in self.updated.items()
            if name in shapes
            for patch in patches_of(name, variable, tuple(shapes[name]), self.members)
        ]

    def _forecasts(self) -> tuple[Floats, dict[str, Any], dict[int, str], Floats]:
        """Gather every member at the observations, the variables' shapes, errors and profiles."""
        rows, shapes, errors = [], dict[str, Any](), dict[int, str]()
        profiles = np.zeros((self.members, len(self.updated), 2))
        for block, members in enumerate(self._blocks):
            values, (own_shapes, own_errors, *own) = self.shelf.get(f"forecast-{block}")
            rows.append(values)
            if own and self.updated:  # an earlier release left none
                profiles[members.start : members.stop] = own[0]
            for name, shape in own_shapes.items():
                if shapes.setdefault(name, shape) != shape:
                    raise EnsembleError(f"Members differ in the shape of '{name}'. Give them one.")
            errors |= {int(member): text for member, text in own_errors.items()}
        return np.concatenate(rows), shapes, errors, profiles

    def _update(self, update: Update, patch: Patch) -> bool:
        """Update one patch of every block, and tell whether it could not be."""
        made = update.filter
        values, size = np.full((made.count, len(patch.cells)), np.nan), self.block_size
        for block in np.unique(made.alive // size).tolist():
            rows = slice(block * size, (block + 1) * size)
            values[rows] = self.shelf.get(f"forecast-{block}-{patch.key}")[0]
        if (updated := update.apply(patch, values)) is None:
            return True
        for block, members in enumerate(self._blocks):
            self.shelf.put(f"analysis-{block}-{patch.key}", updated[members.start : members.stop])
        self.shelf.sync()
        return False


def discard(writer: Writer, but: int | None = None) -> None:
    """Remove the files of every label but one."""
    folder = _folder(writer)
    for name in sorted(writer.place.volume.sizes(folder)):
        if not name.startswith(f"step-{but}/"):
            writer.place.volume.delete(f"{folder}/{name}", writer.grant)


def _folder(writer: Writer) -> str:
    return f"{writer.place.checkpoints}/meetings-{FORMAT_VERSION}"
