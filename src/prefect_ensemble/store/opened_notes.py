"""Files that a worker was the first to see opened, noted beside the checkpoints.

A note is written before the work that it speaks of is committed, so it outlives any kill. The
store's owner moves the notes into the catalog.
"""

import json
import uuid

from prefect_ensemble.changes.record import Watched
from prefect_ensemble.errors import require_format
from prefect_ensemble.format import stored
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.place import Place, Writer

FORMAT_VERSION = 1


def add_note(writer: Writer, catalog: Catalog, news: Watched) -> None:
    key = f"{_folder(writer.place)}/{catalog.id}.{uuid.uuid4().hex}.json"
    text = json.dumps({"format": FORMAT_VERSION, **stored(news)})
    writer.place.volume.put(key, text.encode(), writer.grant)
    writer.sync()


def read_notes(place: Place, catalog: Catalog) -> list[Watched]:
    names = sorted(name for name in note_names(place) if name.startswith(catalog.id))
    texts = (place.volume.get(f"{_folder(place)}/{name}") for name in names)
    notes = [json.loads(text) for text in texts if text]
    for note in notes:
        require_format(f"A note in {_folder(place)}", note.get("format"), FORMAT_VERSION)
    return list(map(Watched.model_validate, notes))


def delete_notes(writer: Writer) -> None:
    for name in note_names(writer.place):
        writer.place.volume.delete(f"{_folder(writer.place)}/{name}", writer.grant)


def note_names(place: Place) -> list[str]:
    return [name for name in place.volume.sizes(_folder(place)) if name.endswith(".json")]


def _folder(place: Place) -> str:
    return f"{place.checkpoints}/opened"
