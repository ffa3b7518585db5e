"""Reading the table of members back from a store."""

import numpy as np

from prefect_ensemble.errors import InputError
from prefect_ensemble.store.arrays import TEXT, DamagedChunkError
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.study.members import Members


def read_members(place: Place, catalog: Catalog, members: range | None = None) -> Members:
    members = members or range(catalog.members)
    columns = {}
    for name, stored_name in catalog.columns.items():
        array = catalog.arrays[stored_name]
        try:
            column = array.read(place, (members.start,), (members.stop,))
        except DamagedChunkError as error:
            raise InputError(
                f"{place.location}: {error} Running the study that lists all of the store's "
                "members restores it; otherwise start again with --overwrite."
            ) from None
        columns[name] = column.astype(np.str_) if array.data_type == TEXT else column
    return Members(columns)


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
