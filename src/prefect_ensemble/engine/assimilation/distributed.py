"""The owner's side of a distributed filter: where its blocks stand, and their members' states."""

import logging
from collections.abc import Callable

from prefect_ensemble.engine.assimilation.exchange import InStore
from prefect_ensemble.engine.running.legs import position_of
from prefect_ensemble.engine.running.messages import Plan
from prefect_ensemble.store.checkpoints import CheckpointIndex, Saved
from prefect_ensemble.store.place import Writer
from prefect_ensemble.store.verify import reset_blocks

logger = logging.getLogger(__name__)


def analysis_steps_left(writer: Writer, plan: Plan) -> list[int]:
    """List the steps whose update is yet to come. Blocks that are out of step start again."""
    catalog, checkpoints = plan.catalog, CheckpointIndex(writer.place, plan.catalog)
    assert plan.assimilation is not None
    steps, never = plan.assimilation.steps.tolist(), catalog.clock.steps + 1
    stands, heads = {}, {}
    for block in catalog.blocks:
        groups = checkpoints.latest(block).groups
        step, is_closed = position_of(groups, catalog.members_of(block), catalog) or (0, False)
        stands[block], heads[block] = step, plan.assimilation.next_observed(step + is_closed, never)
    first, last = min(heads.values()), max(heads.values())
    behind = [block for block in catalog.blocks if heads[block] < last]
    if behind and not (
        all(stands[block] == first for block in behind)
        and plan.assimilation.next_observed(first + 1, never) == last
        and InStore(writer, first).has_analysis(behind)
    ):
        logger.warning("The members' checkpoints are not of one time, so all members start again.")
        reset_blocks(writer, catalog, catalog.blocks, checkpoints)
        last = 0
    return [step for step in steps if step >= last]


def saved_states(writer: Writer, plan: Plan) -> Callable[[set[int]], dict[int, Saved]]:
    """Make a reader of some members' checkpoints, which all stand at the analysis step."""
    size, checkpoints = plan.catalog.block, CheckpointIndex(writer.place, plan.catalog)
    return lambda members: {
        member: group
        for block in {member // size for member in members}
        for group in checkpoints.latest(block).groups
        for member in group.members
    }
