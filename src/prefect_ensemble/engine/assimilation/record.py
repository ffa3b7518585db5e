"""What a store shows of the filter that made it."""

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.study.assimilation import Assimilation


def count_replaced(place: Place, catalog: Catalog, assimilation: Assimilation) -> NDArray[np.intp]:
    """How often each member was left out of an update, which shows as a missing forecast."""
    left_out = np.zeros((catalog.members, len(assimilation.steps)), bool)
    for each in assimilation.observed:
        steps, firsts = np.unique(each.steps, return_index=True)
        saved = catalog.snapshot_steps[catalog.outputs[each.forecast].clock or ""]
        points = np.stack([axis[firsts] for axis in each.positions] or [0 * firsts], axis=1)
        for point in np.unique(points, axis=0):
            own = steps[(points == point).all(axis=1)]
            picks = [
                range(catalog.members),
                np.searchsorted(saved, own),
                *point[: len(each.dims), None],
            ]
            values = catalog.arrays[each.forecast].take(place, picks, on_fault="fill")
            columns = np.searchsorted(assimilation.steps, own)
            left_out[:, columns] |= np.isnan(values).reshape(catalog.members, -1)
    return np.asarray(left_out.sum(axis=1))
