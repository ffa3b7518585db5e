"""A search's rounds, in a folder beside its store: what was proposed, and what came back.

A method's own state is never saved. A rerun answers it from here until the rounds end. A round is
written before it runs, so a search that is resumed in the middle of one runs the same members,
even on a processor on which the method would propose others.

Format 1 had a posterior's parameters and log likelihoods alone. Its rounds are still read.
"""

import io
import itertools
import json
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.changes.record import Watched
from prefect_ensemble.changes.refusals import changed_in_run
from prefect_ensemble.errors import require_format
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.store.posterior import LOG_LIKELIHOOD
from prefect_ensemble.study.members import Columns
from prefect_ensemble.study.observations.matched import Floats, Positions

FORMAT_VERSION = 2
KNOWN = 0
"""The number of the round that holds the members from before the search."""
RECOUNT = -1
"""That of the second look at the best members of a noisy calibration."""
_SUBJECT = "subject.json"
_WATCHED = "watched.json"
# The arrays that are no parameters have this before their names.
_OURS = "@"
_OF_HEADER = ("subject", "method", "accepted", "particles", "tries_mixture")
_OF_PROPOSAL = ("points", "allowed", "after", "is_final")
_OF_EVALUATION = ("measured", "members", "values", "store", "seconds", "failure")


@dataclass(frozen=True)
class Evaluation:
    """What came of some cases, with a row for each."""

    measured: Floats
    """A column for each measure, with NaN where the case has failed."""
    members: Positions | None = None
    """Its replicates in the store that they ran in."""
    values: Floats | None = None
    store: str = ""
    """The identity of that store."""
    seconds: float = 0.0
    """What one case costs."""
    failure: str = ""
    """The first, in one line."""


@dataclass(frozen=True)
class Entry:
    """One round."""

    cases: Columns
    """The parameters of the points that the constraints allow."""
    points: Floats
    allowed: NDArray[np.bool_]
    after: str = ""
    """A digest of the rounds before it."""
    is_final: bool = False
    evaluation: Evaluation | None = None


@dataclass(frozen=True)
class Header:
    subject: Mapping[str, str]
    """Digests of all that decides the answers, by the words in which a change is reported."""
    method: str = "smc"
    accepted: int = 0
    """The rounds that were there when a change to the model was last accepted."""
    particles: int = 1
    """The paths behind each likelihood. It is 0 if the model has not been tested for noise."""
    tries_mixture: bool = True


def read_header(place: Place) -> Header | None:
    """Read what a journal is about. None if no rounds have been begun."""
    try:
        stored = json.loads(place.get(_SUBJECT) or b"")
    except ValueError:
        return None
    if stored["format"] == 1:
        return Header(stored["subject"], particles=0, tries_mixture=False)
    require_format(place.location, stored["format"], FORMAT_VERSION)
    return Header(**{name: stored[name] for name in _OF_HEADER if name in stored})


def read_watched(place: Place) -> Watched | None:
    """Read the record of what the model has read in these rounds."""
    stored = place.get(_WATCHED)
    return Watched.model_validate_json(stored) if stored else None


def read_entries(place: Place) -> Iterator[Entry]:
    """Yield the rounds from the first, as far as they are intact."""
    for number in itertools.count(1):
        if (entry := read_entry(place, number)) is None:
            return
        yield entry


def read_entry(place: Place, number: int) -> Entry | None:
    """Read a round. None if it is absent or damaged."""
    try:
        cases = dict(np.load(io.BytesIO(place.get(_key(number)) or b"")))
    except (EOFError, ValueError, zipfile.BadZipFile):
        return None
    ours = {name[1:]: _plain(cases.pop(name)) for name in list(cases) if name[0] == _OURS}
    if not ours:
        evaluation = Evaluation(cases.pop(LOG_LIKELIHOOD)[:, None])
        return Entry(cases, np.empty((0, 0)), np.empty(0, bool), evaluation=evaluation)
    answer = {name: ours.pop(name) for name in _OF_EVALUATION if name in ours}
    return Entry(cases, **ours, evaluation=Evaluation(**answer) if answer else None)


class Journal:
    def __init__(self, writer: Writer) -> None:
        self.writer = writer

    def forget(self) -> None:
        """Delete the rounds. Wherever that is killed, nothing is left that would be replayed."""
        writer = self.writer
        writer.delete(_SUBJECT)
        writer.sync()
        for key in writer.place.volume.sizes(writer.place.name):
            if key.endswith(".npz") or key == _WATCHED:
                writer.delete(key)
        writer.sync()

    def declare(self, header: Header) -> None:
        fields = {name: getattr(header, name) for name in _OF_HEADER}
        self._put(_SUBJECT, json.dumps({"format": FORMAT_VERSION} | fields).encode())

    def watch(self, watched: Watched) -> None:
        """Record these files, in place of those that were on record."""
        self._put(_WATCHED, watched.model_dump_json().encode())

    def watch_too(self, watched: Watched) -> None:
        known = read_watched(self.writer.place)
        if known:
            watched = watched.merged(known.moved_to(watched.folder))
            if watched.mixed:
                raise changed_in_run(watched.mixed, is_mixed=False)
        if watched != known:
            self.watch(watched)

    def entries(self) -> Iterator[Entry]:
        return read_entries(self.writer.place)

    def read(self, number: int) -> Entry | None:
        return read_entry(self.writer.place, number)

    def write(self, number: int, entry: Entry) -> None:
        ours = {name: getattr(entry, name) for name in _OF_PROPOSAL}
        ours |= {name: getattr(entry.evaluation, name, None) for name in _OF_EVALUATION}
        arrays = entry.cases | {_OURS + k: v for k, v in ours.items() if v is not None}
        # Not numpy.savez, whose own arguments may be the names of parameters.
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, array, allow_pickle=False)
        self._put(_key(number), packed.getvalue())

    def _put(self, key: str, data: bytes) -> None:
        self.writer.put(key, data)
        self.writer.sync()


def _key(number: int) -> str:
    return f"{number:05}.npz"


def _plain(array: NDArray[Any]) -> Any:
    return array if array.ndim else array.item()
