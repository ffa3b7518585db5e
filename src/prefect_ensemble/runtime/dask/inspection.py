"""Whether a worker on another machine would give the same numbers, and can deliver them.

Question and answer are plain data, so that a worker with other software can still be asked.
"""

import hashlib
import pickle
import sys
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from prefect_ensemble.changes.source import library_version
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.store.catalog import ROOT
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.store.volumes.volume import OwnershipLostError

_ENGINE_PACKAGES = ("io", "model", "study", "store", "engine", "processes", "runtime")
_ENGINE_LIBRARIES = ("cloudpickle", "numcodecs", "numpy", "zarr")


class Question(TypedDict):
    libraries: list[str]
    software: dict[str, str]
    store: bytes
    root: str | None
    """For a store that is only read: the digest of its description."""


def question_for(store: Writer | Place, libraries: Iterable[str] = ()) -> Question:
    """Prepare what a worker is asked.

    Given a writer, workers must be able to write the store too. `libraries` are the model's.
    """
    names = sorted({*libraries, *_ENGINE_LIBRARIES})
    return Question(
        libraries=names,
        software=_software(names),
        store=pickle.dumps(store),
        root=_root_digest(store) if isinstance(store, Place) else None,
    )


def examine(question: Question) -> list[str]:
    """List the reasons why the worker that runs this must get no work."""
    faults = _differences(_software(question["libraries"]), question["software"])
    return faults or _store_faults(question)


def _software(libraries: Iterable[str]) -> dict[str, str]:
    # An installation from a clone keeps its version number through every edit.
    root, source = Path(__file__).parents[2], hashlib.sha256()
    for package in _ENGINE_PACKAGES:
        for file in sorted((root / package).rglob("*.py")):
            source.update(file.read_text(encoding="utf-8").encode())
    return {
        "the version of Python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "the code of prefect-ensemble": source.hexdigest()[:12],
        **_versions(libraries),
    }


def _versions(libraries: Iterable[str]) -> dict[str, str]:
    return {f"the version of {name}": library_version(name) for name in sorted(libraries)}


def _differences(there: dict[str, str], here: dict[str, str]) -> list[str]:
    return [
        f"{part} is {there.get(part, 'unknown')} there and {value} here"
        for part, value in here.items()
        if there.get(part) != value
    ]


def _store_faults(question: Question) -> list[str]:
    store = pickle.loads(question["store"])
    if isinstance(store, Writer):
        return _writing_faults(store)
    try:
        is_seen = _root_digest(store) == question["root"]
    except EnsembleError as error:
        return [f"it cannot read the store at {store.location} ({error})"]
    return [] if is_seen else [f"it cannot see the store at {store.location}"]


def _root_digest(place: Place) -> str:
    return hashlib.sha256(place.get(ROOT) or b"").hexdigest()


def _writing_faults(writer: Writer) -> list[str]:
    try:
        # Only the running flow's grant takes a write, so another store at this path fails too.
        writer.place.volume.put(f"{writer.grant}/seen-{uuid.uuid4().hex}", b"", writer.grant)
    except OwnershipLostError:
        return [f"it cannot see the store at {writer.place.location}"]
    except EnsembleError as error:
        return [f"it cannot write the store at {writer.place.location} ({error})"]
    return []
