"""Where a study's members run."""

from pydantic import Field

from prefect_ensemble.study.notation import Count
from prefect_ensemble.study.section import Section


class Cluster(Section):
    """Worker processes on this machine, or a Dask scheduler that is already running."""

    workers: Count | None = Field(None, ge=1, le=10_000, description="Default: one for each core.")
    address: str | None = Field(None, description="A running scheduler, such as tcp://host:8786.")
