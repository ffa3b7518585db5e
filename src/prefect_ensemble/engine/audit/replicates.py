"""Noticing replicates that all come out alike."""

import numpy as np

from prefect_ensemble.engine.audit.rounding import distance
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.reader import Mask, OutputReader, read_member_progress
from prefect_ensemble.study.members import Members

_MOST_REPLICATES = 32


def are_alike(place: Place, catalog: Catalog, members: Members, among: Mask) -> bool:
    """Tell whether the replicates of the first, middle and last of these members end alike."""
    rows, compared = np.flatnonzero(among), False
    for member in np.unique(rows[[0, len(rows) // 2, -1]]) if rows.size else ():
        is_twin = among.copy()
        for name, column in members.columns.items():
            if name != "replicate":
                is_twin &= (column == column[member]).reshape(len(column), -1).all(axis=1)
        reach = read_member_progress(place, catalog, np.flatnonzero(is_twin)[:_MOST_REPLICATES])
        if len(reach) < 2:
            continue
        compared = True
        for reader in (OutputReader(place, catalog, name) for name in catalog.outputs):
            count = reader.snapshots_reached(reach)
            if (count != count[0]).any():
                return False
            if count[0]:
                some = np.unique(np.linspace(0, count[0] - 1, 4).astype(np.intp))
                values = reader.read(reach, *[some] * bool(reader.clock_dim))[0]
                if distance(values[1:], values[:-1]):
                    return False
    return compared
