"""The rounds of a posterior: each one's parameters and likelihoods, in a folder beside its store.

The sampler's state is never saved. Its proposals follow from the seed and the likelihoods so far,
so a rerun replays the rounds that are here, and computes only where they end.
"""

import io
import json
import zipfile
from collections.abc import Mapping

import numpy as np

from prefect_ensemble.changes.record import Watched
from prefect_ensemble.errors import require_format
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.store.posterior import LOG_LIKELIHOOD
from prefect_ensemble.study.members import Columns
from prefect_ensemble.study.observations.matched import Floats

FORMAT_VERSION = 1
_SUBJECT = "subject.json"
_WATCHED = "watched.json"


def read_subject(place: Place) -> dict[str, str] | None:
    """Digests of what the likelihoods depend on, or None if no rounds have been begun."""
    try:
        stored = json.loads(place.get(_SUBJECT) or b"")
    except ValueError:
        return None
    require_format(place.location, stored["format"], FORMAT_VERSION)
    return dict(stored["subject"])


def read_watched(place: Place) -> Watched | None:
    """The files that the model has read in these rounds."""
    stored = place.get(_WATCHED)
    return Watched.model_validate_json(stored) if stored else None


class Journal:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    def forget(self) -> None:
        """From here on a kill leaves nothing that would be replayed."""
        writer = self._writer
        writer.delete(_SUBJECT)
        writer.sync()
        for key in writer.place.volume.sizes(writer.place.name):
            if key.endswith(".npz") or key == _WATCHED:
                writer.delete(key)
        writer.sync()

    def declare(self, subject: Mapping[str, str]) -> None:
        text = json.dumps({"format": FORMAT_VERSION, "subject": subject})
        self._writer.put(_SUBJECT, text.encode())
        self._writer.sync()

    def watch(self, watched: Watched) -> None:
        """These files, in place of those that were on record."""
        self._writer.put(_WATCHED, watched.model_dump_json().encode())
        self._writer.sync()

    def watch_too(self, watched: Watched) -> None:
        known = read_watched(self._writer.place)
        if known:
            files = known.moved_to(watched.folder).with_opened(watched.files, watched.written).files
            watched = watched.model_copy(update={"files": files})
        if watched != known:
            self.watch(watched)

    def recall(self, number: int, cases: Columns) -> Floats | None:
        """None unless that round is intact, and had these very parameters."""
        try:
            stored = np.load(io.BytesIO(self._writer.place.get(_key(number)) or b""))
            is_same = all(np.array_equal(stored[name], cases[name]) for name in cases)
            return stored[LOG_LIKELIHOOD] if is_same else None
        except (EOFError, KeyError, ValueError, zipfile.BadZipFile):
            return None

    def record(self, number: int, cases: Columns, likelihood: Floats) -> None:
        # Not numpy.savez, whose own arguments may be the names of parameters.
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, column in (cases | {LOG_LIKELIHOOD: likelihood}).items():
                with archive.open(f"{name}.npy", "w") as file:
                    np.save(file, column, allow_pickle=False)
        self._writer.put(_key(number), packed.getvalue())
        self._writer.sync()


def _key(number: int) -> str:
    return f"{number:05}.npz"
