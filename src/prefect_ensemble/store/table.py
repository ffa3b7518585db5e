"""Reading the table of members back from a store."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import OVERWRITE, InputError
from prefect_ensemble.redaction.values import shown
from prefect_ensemble.store.arrays import TEXT, DamagedChunkError
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.study.members import Members

MIXED = "mixed"
"""The `format` of a parameter whose values are of several kinds, and so are stored as text."""
LABEL = "label"
"""The `format` of the names of cases."""


def read_members(place: Place, catalog: Catalog, members: range | None = None) -> Members:
    members = members or range(catalog.members)
    columns = {}
    for name, stored_name in catalog.columns.items():
        array = catalog.arrays[stored_name]
        try:
            column = array.read(place, (members.start,), (members.stop,))
        except DamagedChunkError as error:
            raise InputError(
                f"{place.location}: {error}",
                remedy=(
                    "Running the study that lists all of the store's members restores it; "
                    "otherwise start again with ",
                    OVERWRITE,
                    ".",
                ),
            ) from None
        if array.attributes.get("format") == MIXED:
            columns[name] = from_mixed_text(column)
        else:
            columns[name] = column.astype(np.str_) if array.data_type == TEXT else column
    return Members(columns)


def read_labels(place: Place, catalog: Catalog) -> dict[str, NDArray[Any]]:
    """The names that cases were given."""
    arrays = (each for each in catalog.arrays.values() if each.attributes.get("format") == LABEL)
    return {array.name: array.read(place).astype(np.str_) for array in arrays}


def shown_texts(name: str, values: NDArray[Any]) -> NDArray[Any]:
    """Return a parameter's values with any secret among them blanked."""
    texts = values.ravel().tolist()
    blanked = {text: shown(name, text) for text in {v for v in texts if isinstance(v, str)}}
    if all(text == each for text, each in blanked.items()):
        return values
    return np.array([blanked.get(text, text) for text in texts], object).reshape(values.shape)


def as_mixed_text(column: NDArray[np.object_]) -> NDArray[np.str_]:
    """Write values of several kinds as JSON, with no quotes around a word that needs none."""
    bare = (isinstance(each, str) and _from_json(each) == each for each in column)
    return np.array(
        [v if is_bare else json.dumps(v) for v, is_bare in zip(column, bare, strict=True)]
    )


def from_mixed_text(texts: NDArray[Any]) -> NDArray[np.object_]:
    return np.array([_from_json(text) for text in texts.tolist()], object)


def _from_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


class TableReader:
    """Serves block after block, reading each chunk of the table once."""

    def __init__(self, place: Place, catalog: Catalog) -> None:
        self._place, self._catalog = place, catalog
        self._held = range(0)

    def of_block(self, block: int) -> Members:
        catalog, wanted = self._catalog, self._catalog.members_of(block)
        if wanted.start not in self._held or wanted[-1] not in self._held:
            chunk = min(catalog.arrays[name].chunks[0] for name in catalog.columns.values())
            stop = min(-(-wanted.stop // chunk) * chunk, catalog.members)
            self._held = range(wanted.start, stop)
            self._members = read_members(self._place, catalog, self._held)
        offset = wanted.start - self._held.start
        return self._members.take(slice(offset, offset + len(wanted)))
