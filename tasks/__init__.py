"""The Prefect tasks that `run_ensemble` is made of, for use in flows of your own."""

from prefect_ensemble.integration.cache_policy import STORE_CONTENTS
from prefect_ensemble.integration.task_runner import EnsembleTaskRunner
from prefect_ensemble.tasks.batches import run_batch, run_batches
from prefect_ensemble.tasks.export import export_results
from prefect_ensemble.tasks.store import (
    archive_checkpoints,
    create_store,
    finalize_store,
    set_up,
    write_results,
)

__all__ = [
    "STORE_CONTENTS",
    "EnsembleTaskRunner",
    "archive_checkpoints",
    "create_store",
    "export_results",
    "finalize_store",
    "run_batch",
    "run_batches",
    "set_up",
    "write_results",
]
