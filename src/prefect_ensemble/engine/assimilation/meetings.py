"""The owner's side of a large ensemble's meetings: where its blocks stand, and who copies whom."""

import logging
from collections.abc import Iterator

from prefect_ensemble.engine.assimilation.copying import Source
from prefect_ensemble.engine.assimilation.cycles import position_of
from prefect_ensemble.engine.assimilation.exchange import Exchange
from prefect_ensemble.engine.running.messages import Plan
from prefect_ensemble.store.checkpoints import CheckpointIndex, Saved
from prefect_ensemble.store.place import Writer
from prefect_ensemble.store.verify import reset_blocks

logger = logging.getLogger(__name__)


def meetings_left(writer: Writer, plan: Plan) -> list[int]:
    """The steps whose update is still to be worked out. Blocks that are out of step start again."""
    catalog, checkpoints = plan.catalog, CheckpointIndex(writer.place, plan.catalog)
    assert plan.assimilation is not None
    steps, never = plan.assimilation.steps.tolist(), catalog.clock.steps + 1
    stands, heads = {}, {}
    for block in catalog.blocks:
        groups = checkpoints.latest(block).groups
        step, is_closed = position_of(groups, catalog.members_of(block), catalog) or (0, False)
        stands[block], heads[block] = step, plan.assimilation.next_meeting(step + is_closed, never)
    first, last = min(heads.values()), max(heads.values())
    behind = [block for block in catalog.blocks if heads[block] < last]
    if behind and not (
        all(stands[block] == first for block in behind)
        and plan.assimilation.next_meeting(first + 1, never) == last
        and Exchange(writer, first).has_analysis(behind)
    ):
        logger.warning("The members' checkpoints are not of one time, so all members start again.")
        reset_blocks(writer, catalog, catalog.blocks, checkpoints)
        last = 0
    return [step for step in steps if step >= last]


def donors_by_block(
    writer: Writer, plan: Plan, donors: dict[int, int]
) -> Iterator[tuple[int, dict[int, Source]]]:
    """From the checkpoints, which all stand at the meeting. One block's are held at a time."""
    size, checkpoints = plan.catalog.block, CheckpointIndex(writer.place, plan.catalog)
    for block in plan.catalog.blocks:
        wanted = {m: donors[m] for m in plan.catalog.members_of(block) if m in donors}
        saved: dict[int, Saved] = {
            member: group
            for source in {donor // size for donor in wanted.values()}
            for group in checkpoints.latest(source).groups
            for member in group.members
        }
        yield block, {member: (saved[donor], donor) for member, donor in wanted.items()}
