"""Taking members back to an earlier state, or to their beginning.

Guarantee: checkpoints go back first, then the statuses, and last the end times. Wherever that is
cut short, every member is either as it was or ready to be computed again, and doing it over again
comes to the same.
"""

import numpy as np

from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.checkpoints import Checkpoint, CheckpointIndex, Saved
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.store.reader import Mask, read_member_progress
from prefect_ensemble.store.shelf import StoreShelf
from prefect_ensemble.store.status import NO_RESULT, BlockStatus, Statuses, make_pending


def with_companions(place: Place, catalog: Catalog, chosen: Mask) -> Mask:
    """Add the members that share a vectorized instance, and so a state, with a chosen one."""
    chosen = chosen.copy()
    if catalog.piece > 1 and chosen.any():
        checkpoints = CheckpointIndex(place, catalog)
        for block in catalog.blocks_with(chosen):
            for group in checkpoints.latest(block).groups:
                chosen[list(group.members)] = chosen[list(group.members)].any()
    return chosen


def before_rewinding(catalog: Catalog) -> Catalog:
    """Drop all that was worked out from the results. Publish that before any rewinding."""
    return catalog.without_derived().but(nonfinite=None, rewinds=catalog.rewinds + 1)


def beyond(place: Place, catalog: Catalog, step: int) -> Mask:
    """Mark the members whose results or state depend on this step or a later one."""
    found = read_member_progress(place, catalog).last_step > step
    checkpoints = CheckpointIndex(place, catalog)
    for block in catalog.blocks:
        for group in checkpoints.latest(block).groups:
            # A closed state has taken in the observations of its own step.
            found[list(group.members)] |= group.step + group.closed > step
    return found


def rewind(writer: Writer, catalog: Catalog, status: Statuses, chosen: Mask, step: int = 0) -> None:
    """Make the chosen members pending, in the store and in `status`.

    Each is left at its latest kept state that is not after `step`, or else at its beginning.
    """
    blocks = catalog.blocks_with(chosen)
    StoreShelf.of(writer, catalog.id).forget(chosen)
    checkpoints, kept = CheckpointIndex(writer.place, catalog), np.full(len(chosen), NO_RESULT)
    for block in blocks:
        checkpoint = _rewound(checkpoints.latest(block), chosen, step)
        for group in checkpoint.groups:
            kept[list(group.members)] = group.step - 1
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


def _rewound(checkpoint: Checkpoint, chosen: Mask, step: int) -> Checkpoint:
    def is_chosen(group: Saved) -> bool:
        return bool(chosen[list(group.members)].any())

    groups = [each for each in checkpoint.groups if not is_chosen(each)]
    earlier = [each for each in checkpoint.earlier if not is_chosen(each) or each.step <= step]
    placed = {member for group in groups for member in group.members}
    # An instance that was divided has left states both as a whole and in parts.
    for group in sorted(earlier, key=lambda each: (-each.step, len(each.members))):
        if chosen[list(group.members)].all() and placed.isdisjoint(group.members):
            groups.append(group)
            placed.update(group.members)
    return Checkpoint(groups, checkpoint.irregular, earlier)
