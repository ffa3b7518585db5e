"""Whether a worker on another machine would give the same numbers, and can deliver them.

Question and answer are plain data, so that a worker with other software can still be asked.
"""

import hashlib
import ipaddress
import pickle
import socket
import sys
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict
from urllib.parse import urlsplit

from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.model.fingerprint import library_version
from prefect_ensemble.store.catalog import ROOT
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.store.volumes.volume import OwnershipLostError

_ENGINE_PACKAGES = ("io", "model", "study", "store", "engine")
_ENGINE_LIBRARIES = ("cloudpickle", "numcodecs", "numpy", "zarr")
_PREFECT_LIBRARIES = ("prefect", "prefect_dask")
_API_SECONDS = 5.0


class Question(TypedDict):
    libraries: list[str]
    software: dict[str, str]
    prefect: dict[str, str]
    store: bytes
    root: str | None
    """For a store that is only read: the digest of its description."""
    api: str | None
    host: str


class Answer(TypedDict):
    host: str
    faults: list[str]
    """Why it must get no work."""
    api_fault: str | None
    """Why it cannot report to the Prefect server by itself."""


def question_for(
    store: Writer | Place, libraries: Iterable[str] = (), api: str | None = None
) -> Question:
    """With the owner's writer, workers must write there too. `libraries` are the model's."""
    names = sorted({*libraries, *_ENGINE_LIBRARIES})
    return Question(
        libraries=names,
        software=_software(names),
        prefect=_versions(_PREFECT_LIBRARIES),
        store=pickle.dumps(store),
        root=_root_digest(store) if isinstance(store, Place) else None,
        api=api,
        host=socket.gethostname(),
    )


def examine(question: Question) -> Answer:
    """Runs on the worker."""
    faults = _differences(_software(question["libraries"]), question["software"])
    faults = faults or _store_faults(question)
    return Answer(
        host=socket.gethostname(),
        faults=faults,
        api_fault=None if faults else _api_fault(question),
    )


def _software(libraries: Iterable[str]) -> dict[str, str]:
    # An installation from a clone keeps its version number through every edit.
    root, source = Path(__file__).parents[1], hashlib.sha256()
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


def _api_fault(question: Question) -> str | None:
    api = question["api"]
    if api is None:
        return "was not asked to"
    if differences := _differences(_versions(_PREFECT_LIBRARIES), question["prefect"]):
        return f"cannot use the Prefect API, as {differences[0]}"
    is_elsewhere = _is_loopback(urlsplit(api).hostname) and socket.gethostname() != question["host"]
    return f"cannot reach the Prefect API at {api}" if is_elsewhere or not _answers(api) else None


def _is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def _answers(api: str) -> bool:
    import httpx

    try:
        status = httpx.get(f"{api.rstrip('/')}/health", timeout=_API_SECONDS).status_code
    except httpx.HTTPError:
        return False
    return status in (200, 401)  # the key comes with each task
