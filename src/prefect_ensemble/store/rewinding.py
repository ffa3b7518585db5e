"""Taking members back to an earlier state, or to their beginning.

Guarantee: checkpoints go back first, then the statuses, and last the end times. Wherever that is
cut short, every member is either as it was or ready to be computed again, and doing it over again
comes to the same.
"""

import numpy as np

from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.checkpoints import CheckpointIndex
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.store.reader import Mask
from prefect_ensemble.store.status import NO_RESULT, BlockStatus, Statuses, make_pending


def with_companions(place: Place, catalog: Catalog, chosen: Mask) -> Mask:
    """The members of one vectorized instance have one state, so they go back together."""
    chosen = chosen.copy()
    if catalog.piece > 1 and chosen.any():
        checkpoints = CheckpointIndex(place, catalog)
        for block in _blocks_of(catalog, chosen):
            for group in checkpoints.latest(block).groups:
                chosen[list(group.members)] = chosen[list(group.members)].any()
    return chosen


def rewind(writer: Writer, catalog: Catalog, status: Statuses, chosen: Mask) -> None:
    """Make the chosen members pending, in the store and in `status`, at their beginning."""
    blocks = _blocks_of(catalog, chosen)
    checkpoints, kept = CheckpointIndex(writer.place, catalog), np.full(len(chosen), NO_RESULT)
    for block in blocks:
        checkpoint = checkpoints.latest(block)
        checkpoint.groups = [g for g in checkpoint.groups if not chosen[list(g.members)].any()]
        checkpoints.add(writer, block, checkpoint)
    writer.sync()
    make_pending(writer, catalog, status, chosen)
    for block in blocks:
        members, record = catalog.members_of(block), BlockStatus.read(writer.place, catalog, block)
        reached = record.last_steps(catalog.clock)
        for row in np.flatnonzero(chosen[members.start : members.stop]).tolist():
            record.end_at(catalog, row, min(reached[row], kept[members[row]]))
        record.put("end_time", writer, catalog, block)
        # The states that were given up must not serve as ones to fall back on.
        checkpoints.thin(writer, block, 1, None)
    writer.sync()


def _blocks_of(catalog: Catalog, chosen: Mask) -> list[int]:
    return list(map(int, np.unique(np.flatnonzero(chosen) // catalog.block)))
