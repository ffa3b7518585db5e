"""How the blocks of a large ensemble meet: through files beside their checkpoints.

Each block leaves its forecast, the update is worked out piece by piece, and each block then fetches
its share. The files of a label are kept until every block has reached the next.
"""

import io
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from prefect_ensemble.engine.assimilation.copying import Source
from prefect_ensemble.engine.assimilation.meeting import Filter, Piece, pieces_of
from prefect_ensemble.engine.running.messages import Plan
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.store.arrays import with_checksum, without_checksum
from prefect_ensemble.store.checkpoints import Saved
from prefect_ensemble.store.place import Writer
from prefect_ensemble.study.observations.matched import Floats

FORMAT_VERSION = 1


@dataclass
class Forecast:
    """What some members bring to a meeting, with NaN for those that have failed."""

    at_observations: Floats
    values: dict[str, Floats]
    """Of the updated and the observed variables."""
    errors: dict[int, str]


@dataclass
class Analysis:
    """What they take from it."""

    values: dict[str, Floats]
    donors: dict[int, Source] = field(default_factory=dict)


def pieces_for(plan: Plan, shapes: dict[str, Any]) -> list[Piece]:
    assert plan.assimilation is not None
    variables, members = plan.spec.model.variables, plan.catalog.members
    return [
        piece
        for name in plan.assimilation.section.update
        if name in shapes
        for piece in pieces_of(name, variables[name], tuple(shapes[name]), members)
    ]


@dataclass(frozen=True)
class Exchange:
    """The files of one label."""

    writer: Writer
    step: int

    def put_forecast(self, plan: Plan, block: int, forecast: Forecast) -> None:
        shapes = {name: values.shape[1:] for name, values in forecast.values.items()}
        for piece in pieces_for(plan, shapes):
            values = forecast.values[piece.name]
            self._put(
                f"forecast-{block}-{piece.key}", values.reshape(len(values), -1)[:, piece.columns]
            )
        self._put(f"forecast-{block}", forecast.at_observations, [shapes, forecast.errors])
        self.writer.sync()

    def gather(self, blocks: range) -> tuple[Floats, dict[str, Any], dict[int, str]]:
        """Every member at the observations, the shapes of the variables, and the errors."""
        rows, shapes, errors = [], dict[str, Any](), dict[int, str]()
        for block in blocks:
            values, (own_shapes, own_errors) = self._get(f"forecast-{block}")
            rows.append(values)
            for name, shape in own_shapes.items():
                if shapes.setdefault(name, shape) != shape:
                    raise EnsembleError(f"Members differ in the shape of '{name}'. Give them one.")
            errors |= {int(member): text for member, text in own_errors.items()}
        return np.concatenate(rows), shapes, errors

    def update(self, made: Filter, block_size: int, piece: Piece) -> bool:
        """Returns whether it passed over some cells."""
        values = np.full((made.count, len(piece.cells)), np.nan)
        for block in np.unique(made.alive // block_size).tolist():
            rows = slice(block * block_size, (block + 1) * block_size)
            values[rows] = self._get(f"forecast-{block}-{piece.key}")[0]
        updated = made.analyse(piece, values)
        for block, first in enumerate(range(0, made.count, block_size)):
            self._put(f"analysis-{block}-{piece.key}", updated[first : first + block_size])
        self.writer.sync()
        return made.passes_over(values)

    def put_donors(self, block: int, shapes: dict[str, Any], donors: dict[int, Source]) -> None:
        groups = list({saved.members[0]: saved for saved, _ in donors.values()}.values())
        described = [(each.members, len(each.state), each.horizon) for each in groups]
        chosen = {member: donor for member, (_, donor) in donors.items()}
        states = np.frombuffer(b"".join(each.state for each in groups), np.uint8)
        self._put(f"analysis-{block}", states, [shapes, described, chosen])

    def analysis(self, plan: Plan, block: int) -> Analysis:
        states, (shapes, described, chosen) = self._get(f"analysis-{block}")
        stream, saved = io.BytesIO(states.tobytes()), dict[int, Saved]()
        for members, length, horizon in described:
            group = Saved(tuple(members), self.step, stream.read(length), False, (), horizon)
            saved |= dict.fromkeys(members, group)
        parts: dict[str, list[Floats]] = {}
        for piece in pieces_for(plan, shapes):
            parts.setdefault(piece.name, []).append(self._get(f"analysis-{block}-{piece.key}")[0])
        return Analysis(
            {name: np.hstack(each).reshape(-1, *shapes[name]) for name, each in parts.items()},
            {int(member): (saved[donor], donor) for member, donor in chosen.items()},
        )

    def has_analysis(self, blocks: Iterable[int]) -> bool:
        return {f"analysis-{block}" for block in blocks} <= set(
            self.writer.place.volume.sizes(self._folder)
        )

    @property
    def _folder(self) -> str:
        return f"{_folder(self.writer)}/step-{self.step}"

    def _put(self, name: str, values: Any, header: object = None) -> None:
        stream = io.BytesIO()
        stream.write(json.dumps(header).encode() + b"\n")
        np.save(stream, values, allow_pickle=False)
        data = with_checksum(stream.getvalue())
        self.writer.place.volume.put(f"{self._folder}/{name}", data, self.writer.grant)

    def _get(self, name: str) -> tuple[Any, Any]:
        data = without_checksum(self.writer.place.volume.get(f"{self._folder}/{name}") or b"")
        if data is None:
            discard(self.writer)
            raise EnsembleError(
                f"The file {self._folder}/{name} is damaged or missing. Run the same command again."
            )
        stream = io.BytesIO(data)
        header = json.loads(stream.readline())
        return np.load(stream, allow_pickle=False), header


def discard(writer: Writer, but: int | None = None) -> None:
    """Remove the files of every label but one."""
    folder = _folder(writer)
    for name in sorted(writer.place.volume.sizes(folder)):
        if not name.startswith(f"step-{but}/"):
            writer.place.volume.delete(f"{folder}/{name}", writer.grant)


def _folder(writer: Writer) -> str:
    return f"{writer.place.checkpoints}/meetings-{FORMAT_VERSION}"
