"""Bringing a store's record of non-finite results up to date, reading as little as possible."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from prefect_ensemble.engine.planning.revision import Revision
from prefect_ensemble.store.catalog import Catalog, read_catalog
from prefect_ensemble.store.nonfinite import find_nonfinite, recorded, with_record
from prefect_ensemble.store.place import Writer
from prefect_ensemble.store.reader import Mask


class NonfiniteTally:
    def __init__(self, revision: Revision, catalog: Catalog, to_run: Mask) -> None:
        known = recorded(revision.before) if revision.before else np.zeros(0, bool)
        self._known = None if known is None else np.pad(known, (0, catalog.members - len(known)))
        counts = np.bincount(np.flatnonzero(to_run) // catalog.block).tolist()
        self._unvouched = Counter(dict(enumerate(counts)))
        # These may lose their bad values, which no worker would notice.
        changing = to_run | revision.rewound()
        mended = np.flatnonzero(changing & (False if self._known is None else self._known))
        self._doubtful = set(np.unique(mended // catalog.block).tolist())

    def vouch(self, finite: Mapping[int, int]) -> None:
        """For each block, how many members a batch ran there and saw only finite values of."""
        self._unvouched.subtract(finite)

    def record(self, writer: Writer) -> Catalog:
        catalog = read_catalog(writer.place)  # scores may have been added
        if recorded(catalog) is None:
            doubtful = self._doubtful | {block for block, left in self._unvouched.items() if left}
            found = find_nonfinite(writer.place, catalog, self._known, sorted(doubtful))
            catalog = with_record(catalog, found)
            catalog.publish(writer)
        return catalog
