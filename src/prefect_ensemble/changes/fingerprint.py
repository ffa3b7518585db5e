"""Digests of a model's code and values, in named parts, so that a refusal can say what changed."""

import contextlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from prefect_ensemble.changes.imported import as_imported
from prefect_ensemble.changes.objects import ObjectWalk
from prefect_ensemble.changes.source import FILE_MODULE_PREFIX, code_fingerprint
from prefect_ensemble.format import Fingerprint, Kind, Part, stored
from prefect_ensemble.io.digests import digest
from prefect_ensemble.model.adapters.adapter import Adapter
from prefect_ensemble.model.code import Code, collect
from prefect_ensemble.model.composition import Model

_LIVE = (Kind.DEFINITION, Kind.VALUE)
# For a value that a run has changed, such as a script's cache: the digest that it had before.
_as_before_run: dict[tuple[Part, str], str] = {}


class ModelFingerprint(NamedTuple):
    code: Code
    parts: Fingerprint
    undescribed: dict[str, str]
    """The values that no part describes, with their types."""


@dataclass(frozen=True)
class Declaration:
    """A model as the user gave it, from which a fingerprint can be taken at any time."""

    given: object
    model: Model
    adapter: Adapter | None
    adapter_parts: Fingerprint
    code: Code | None
    """None for a model that was given as an object, and so was not imported by us."""
    name: str
    folder: Path

    def fingerprint(self) -> ModelFingerprint:
        """Describe the model as it is, apart from what its own runs have done to its values."""
        now = self.describe(ObjectWalk(), as_imported)
        parts = {part: _as_before_run.get((part, each), each) for part, each in now.parts.items()}
        return now._replace(parts=parts)

    def refresh(self, before: Fingerprint) -> None:
        """Note that the model's values have changed since `before` by its running, not by edits."""
        if any(part.kind in _LIVE for part in before):
            with contextlib.suppress(Exception):
                for part, now in self.describe(ObjectWalk(), as_imported).parts.items():
                    if part.kind in _LIVE and part in before:
                        _as_before_run[part, now] = before[part]

    def describe(
        self, walk: ObjectWalk, with_constants: Callable[[Code, Iterable[object]], Code]
    ) -> ModelFingerprint:
        """Take the fingerprint by the rules of one format."""
        parts, processes = dict(self.adapter_parts), self.model.processes.values()
        if self.adapter:
            parts[Part(Kind.DECLARATION)] = digest(walk.visit(self.adapter.definition()))
        elif self.code is None:
            walk.visit(list(processes) if isinstance(self.given, Model) else self.given)
        code = self.code or with_constants(collect(walk.modules, self.folder), processes)
        parts |= walk.parts | code_fingerprint(code) | {Part(Kind.CHOICE): self._choice()}
        for process in processes:
            if process.model_version:
                parts[Part(Kind.VERSION, process.__name__)] = process.model_version
        return ModelFingerprint(code, parts, walk.unwatched)

    def _choice(self) -> str:
        """Say which of the models in some code this is, as their classes may share a name."""
        name = self.name or repr(self.model)
        if self.adapter:
            return name  # its class lies in a module of ours, which is no part of the user's model
        processes = [
            f"{each.__module__.removeprefix(FILE_MODULE_PREFIX)}.{each.__qualname__}"
            for each in self.model.processes.values()
        ]
        return f"{name} ({', '.join(processes)})"


def function_digest(function: object, code: Code | None, folder: Path = Path()) -> str:
    """Return a digest of a user's function, and of the local modules that it reaches.

    Give either the name and the code of an imported function, or else the function itself.
    """
    walk = ObjectWalk()
    identity = function if isinstance(function, str) else walk.visit(function)
    parts = walk.parts | code_fingerprint(code or collect(walk.modules, folder))
    return digest(json.dumps([identity, stored(parts)], sort_keys=True))
