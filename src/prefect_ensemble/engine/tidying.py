"""What the owner does to a store once its batches have ended."""

import logging

from prefect_ensemble.engine.nonfinite import NonfiniteTally
from prefect_ensemble.engine.planning.sizing import packed_blocking
from prefect_ensemble.store.catalog import Catalog, read_catalog
from prefect_ensemble.store.losses import complete_lengths
from prefect_ensemble.store.packing import merge_checkpoints, pack
from prefect_ensemble.store.place import Writer
from prefect_ensemble.store.status import PENDING, read_status
from prefect_ensemble.store.volumes.volume import StorageFullError
from prefect_ensemble.study.experiment import Experiment

logger = logging.getLogger(__name__)


def tidy(writer: Writer, experiment: Experiment, tally: NonfiniteTally, *, packs: bool) -> Catalog:
    """Make any loss of a chunk show from now on, and pack a finished store into few files."""
    catalog = complete_lengths(writer, read_catalog(writer.place))
    blocking = packed_blocking(experiment, catalog) if packs else None
    rule = experiment.study.checkpoint
    try:
        if blocking and (read_status(writer.place, catalog) != PENDING).all():
            # The tally counts by the blocks in which the members ran.
            catalog = pack(writer, tally.record(writer), blocking.block, blocking.spans)
        if catalog.is_packed and rule.keep_last == 1 and not rule.keep_every:
            merge_checkpoints(writer, catalog)
    except StorageFullError as error:
        logger.warning("The results are whole, but could not be packed into fewer files. %s", error)
        return read_catalog(writer.place)
    return catalog
